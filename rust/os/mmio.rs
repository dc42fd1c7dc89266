// SPDX-License-Identifier: GPL-2.0

//! The registers of a CoreSight component.

use super::{bus, ffi};
use crate::logic::hw::port::ReadRegs;
use kernel::{
    c_str,
    device::Device,
    error::to_result,
    io::{
        resource::{self, Flags},
        Resource,
    },
    prelude::*,
    sync::aref::ARef,
};

/// Every CoreSight component has this much register space.
const SIZE: usize = 0x1000;

/// The first of the peripheral ID registers, which hold one byte each.
const PIDR0: usize = 0xfe0;

/// The bits of a peripheral ID that name the designer and the part.
pub(super) const PART_MASK: u32 = 0x000f_ffff;

/// A device's registers, reserved and mapped.
///
/// Safe code can only read them. A write can aim a device at memory, so each kind of device has
/// its own wrapper for that.
///
/// # Invariants
///
/// `base` is a mapping of [`SIZE`] bytes of `_region`, which belongs to `device`.
pub(crate) struct Registers {
    // Dropped first, because it points into the device's resource.
    _region: resource::Region,
    device: ARef<Device>,
    part: u32,
    base: *mut c_void,
}

// SAFETY: The mapping can be used and removed on any CPU.
unsafe impl Send for Registers {}
// SAFETY: Concurrent register accesses are no data race.
unsafe impl Sync for Registers {}

impl Registers {
    /// Reserves and maps the registers of the powered `device`. `part` is what its bus knows it as.
    ///
    /// # Safety
    ///
    /// `memory` must be the memory resource of `device`.
    pub(super) unsafe fn map(
        device: &Device,
        memory: &Resource,
        part: Option<u32>,
    ) -> Result<Self> {
        if memory.size() < SIZE as u64 {
            return Err(EINVAL);
        }
        let (name, flags) = (
            c_str!("coresight_sluice").to_cstring()?,
            Flags::IORESOURCE_MEM,
        );
        let region = memory.request_region(memory.start(), SIZE as u64, name, flags);
        let region = region.ok_or(EBUSY)?;
        // SAFETY: The range is device memory.
        let base = unsafe { ffi::ioremap(region.start(), SIZE) };
        if base.is_null() {
            return Err(ENOMEM);
        }
        // INVARIANT: Reserved and mapped above.
        let mut registers = Self {
            device: device.into(),
            part: 0,
            base,
            _region: region,
        };
        registers.part = part.unwrap_or_else(|| {
            let byte = |offset| registers.read(offset) as u8;
            u32::from_le_bytes([byte(PIDR0), byte(PIDR0 + 4), byte(PIDR0 + 8), 0]) & PART_MASK
        });
        Ok(registers)
    }

    /// Returns the designer and part number.
    pub(crate) fn part(&self) -> u32 {
        self.part
    }

    /// Keeps the device powered.
    pub(crate) fn power_up(&self) -> Result<Powered> {
        Powered::new(&self.device)
    }

    /// Writes the register at `offset`, if there is such an offset, after all earlier writes to
    /// memory.
    ///
    /// # Safety
    ///
    /// The write must not let the device access memory that it does not own.
    pub(super) unsafe fn write(&self, offset: usize, value: u32) {
        if let Some(address) = self.address(offset) {
            // SAFETY: The register is mapped, and the caller guarantees the rest.
            unsafe { ffi::writel(value, address) }
        }
    }

    /// Returns the device.
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn raw_device(&self) -> *mut ffi::device {
        bus::raw(&self.device)
    }

    /// Describes the registers to the CoreSight core. The result must not outlive `self`.
    pub(super) fn access(&self) -> ffi::csdev_access {
        ffi::csdev_access {
            io_mem: true,
            __bindgen_anon_1: ffi::csdev_access__bindgen_ty_1 { base: self.base },
        }
    }

    fn address(&self, offset: usize) -> Option<*mut c_void> {
        (offset < SIZE && offset % 4 == 0).then(|| self.base.wrapping_byte_add(offset))
    }
}

impl ReadRegs for Registers {
    /// Reads the register at `offset`, or 0 if there is no such offset. Later reads of memory are
    /// ordered after it.
    fn read(&self, offset: usize) -> u32 {
        // SAFETY: By the type invariant, the register is mapped.
        (self.address(offset)).map_or(0, |address| unsafe { ffi::readl(address) })
    }
}

impl Drop for Registers {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the mapping is ours.
        unsafe { ffi::iounmap(self.base) }
    }
}

/// Keeps a device powered.
///
/// # Invariants
///
/// It holds one runtime PM reference.
pub(crate) struct Powered(pub(super) ARef<Device>);

impl Powered {
    pub(super) fn new(device: &Device) -> Result<Self> {
        // SAFETY: The device is live.
        to_result(unsafe { ffi::sluice_pm_runtime_resume_and_get(bus::raw(device)) })?;
        // INVARIANT: Taken above.
        Ok(Self(device.into()))
    }
}

impl Drop for Powered {
    fn drop(&mut self) {
        // SAFETY: The device is live, and by the type invariant the reference is ours.
        unsafe { ffi::sluice_pm_runtime_put(bus::raw(&self.0)) }
    }
}
