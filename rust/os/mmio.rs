// SPDX-License-Identifier: GPL-2.0

//! The registers of a CoreSight component.

use super::{amba, ffi};
use kernel::{
    error::to_result,
    io::{Io, Mmio, MmioRaw, Region},
    prelude::*,
};

/// Every CoreSight component has this much register space.
const SIZE: usize = 0x1000;

/// A device's registers, reserved and mapped.
///
/// Safe code can only read them. A write can aim a device at memory, so each kind of device has
/// its own wrapper for that.
///
/// # Invariants
///
/// `base` is a mapping of [`SIZE`] bytes of the region of `device`, which we have reserved.
pub(crate) struct Registers {
    device: amba::Device,
    base: *mut c_void,
}

// SAFETY: The mapping can be used and removed on any CPU.
unsafe impl Send for Registers {}
// SAFETY: Concurrent register accesses are no data race.
unsafe impl Sync for Registers {}

impl Registers {
    /// Reserves and maps the registers of `device`.
    pub(crate) fn map(device: &amba::Device) -> Result<Self> {
        let raw = device.raw_amba();
        // SAFETY: The device is live, and its resource does not change.
        let (start, end) = unsafe { ((*raw).res.start, (*raw).res.end) };
        if end.saturating_sub(start) < SIZE as u64 - 1 {
            return Err(EINVAL);
        }
        // SAFETY: The device is live and has a driver, whose name labels the region.
        to_result(unsafe { ffi::amba_request_regions(raw, core::ptr::null()) })?;
        // SAFETY: The range is device memory that we have reserved.
        let base = unsafe { ffi::ioremap(start, SIZE) };
        if base.is_null() {
            // SAFETY: The region was reserved above.
            unsafe { ffi::amba_release_regions(raw) };
            return Err(ENOMEM);
        }
        // INVARIANT: Reserved and mapped above.
        Ok(Self {
            device: device.clone(),
            base,
        })
    }

    /// Reads the register at `offset`, or 0 if there is no such offset. Later reads of memory are
    /// ordered after it.
    pub(crate) fn read(&self, offset: usize) -> u32 {
        self.io().and_then(|io| io.try_read32(offset)).unwrap_or(0)
    }

    /// Writes the register at `offset`, if there is such an offset, after all earlier writes to
    /// memory.
    ///
    /// # Safety
    ///
    /// The write must not let the device access memory that it does not own.
    pub(super) unsafe fn write(&self, offset: usize, value: u32) {
        let _ = self.io().and_then(|io| io.try_write32(value, offset));
    }

    pub(super) fn device(&self) -> &amba::Device {
        &self.device
    }

    /// Describes the registers to the CoreSight core. The result must not outlive `self`.
    pub(super) fn access(&self) -> ffi::csdev_access {
        // SAFETY: All zeroes is a valid `csdev_access`.
        let mut access: ffi::csdev_access = unsafe { core::mem::zeroed() };
        access.io_mem = true;
        access.__bindgen_anon_1.base = self.base;
        access
    }

    fn io(&self) -> Result<Mmio<'_, Region<SIZE>>> {
        let raw = MmioRaw::new_region(self.base.addr(), SIZE)?;
        // SAFETY: By the type invariant, the range stays mapped for as long as `self` is borrowed.
        Ok(unsafe { Mmio::from_raw(raw) })
    }
}

impl Drop for Registers {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the mapping and the reservation are ours.
        unsafe {
            ffi::iounmap(self.base);
            ffi::amba_release_regions(self.device.raw_amba());
        }
    }
}
