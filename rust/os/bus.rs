// SPDX-License-Identifier: GPL-2.0

//! Lists the devices on a bus.

use super::ffi;
use kernel::{device::Device, error::to_result, prelude::*, sync::aref::ARef};

/// Returns a reference to each device on `bus`.
///
/// # Safety
///
/// `bus` must be a registered bus.
pub(super) unsafe fn devices(bus: *const ffi::bus_type) -> Result<KVec<ARef<Device>>> {
    let mut found = KVec::new();
    // SAFETY: The bus is registered, and the data is the vector that `visit` expects.
    to_result(unsafe {
        ffi::bus_for_each_dev(
            bus,
            core::ptr::null_mut(),
            (&raw mut found).cast(),
            Some(visit),
        )
    })?;
    Ok(found)
}

/// # Safety
///
/// Only as the callback of the walk in [`devices`].
unsafe extern "C" fn visit(device: *mut ffi::device, found: *mut c_void) -> c_int {
    // SAFETY: The bus keeps the device alive during the call, and `devices` passes its vector.
    let (device, found) = unsafe {
        (
            Device::get_device(device),
            &mut *found.cast::<KVec<ARef<Device>>>(),
        )
    };
    found
        .push(device, GFP_KERNEL)
        .map_or(ENOMEM.to_errno(), |()| 0)
}

/// Returns the `struct device` behind `device`.
pub(super) fn raw(device: &Device) -> *mut ffi::device {
    core::ptr::from_ref(device).cast_mut().cast()
}
