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

/// Returns the children of the devices on the AMBA and platform buses whose driver is one of
/// `drivers`.
pub(crate) fn children_of_devices_bound_to(drivers: &[&CStr]) -> Result<KVec<ARef<Device>>> {
    let mut found = KVec::<ARef<Device>>::new();
    for bus in [
        &raw const ffi::amba_bustype,
        &raw const ffi::platform_bus_type,
    ] {
        // SAFETY: Both buses are built in, and registered early.
        for device in unsafe { devices(bus) }? {
            // SAFETY: The device is live, and its lock keeps its driver bound. The data is the
            // vector that `visit` expects.
            to_result(unsafe {
                ffi::sluice_device_lock(raw(&device));
                let driver = (*raw(&device)).driver.as_ref();
                let name = driver.map(|driver| CStr::from_char_ptr(driver.name));
                let status = if name.is_some_and(|name| drivers.contains(&name)) {
                    ffi::device_for_each_child(raw(&device), (&raw mut found).cast(), Some(visit))
                } else {
                    0
                };
                ffi::sluice_device_unlock(raw(&device));
                status
            })?;
        }
    }
    Ok(found)
}

/// # Safety
///
/// Only as the callback of the walks in this file.
unsafe extern "C" fn visit(device: *mut ffi::device, found: *mut c_void) -> c_int {
    // SAFETY: The bus keeps the device alive during the call, and the walk passes its vector.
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
