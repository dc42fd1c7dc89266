// SPDX-License-Identifier: GPL-2.0

//! The registers of a CoreSight component.

use super::{bus, ffi};
use crate::logic::hw::port::ReadRegs;
use kernel::{
    c_str,
    device::Device,
    error::{from_err_ptr, to_result},
    io::{
        resource::{self, Flags},
        Resource,
    },
    prelude::*,
    sync::{aref::ARef, Arc},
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
    trace_clock: Arc<Clock>,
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
        let trace_clock = Arc::new(Clock::get(device, c_str!("atclk"))?, GFP_KERNEL)?;
        // SAFETY: The range is device memory.
        let base = unsafe { ffi::ioremap(region.start(), SIZE) };
        if base.is_null() {
            return Err(ENOMEM);
        }
        // INVARIANT: Reserved and mapped above.
        let mut registers = Self {
            device: device.into(),
            trace_clock,
            part: 0,
            base,
            _region: region,
        };
        registers.part = part.unwrap_or_else(|| registers.read_part());
        Ok(registers)
    }

    pub(super) fn read_part(&self) -> u32 {
        let byte = |offset| self.read(offset) as u8;
        u32::from_le_bytes([byte(PIDR0), byte(PIDR0 + 4), byte(PIDR0 + 8), 0]) & PART_MASK
    }

    /// Returns the rate of the trace bus's clock in Hz, or 0 if firmware describes none.
    pub(crate) fn trace_clock_rate(&self) -> u64 {
        // SAFETY: By its type invariant, the clock is null or live.
        unsafe { ffi::sluice_clk_get_rate(self.trace_clock.0) as u64 }
    }

    /// Returns the designer and part number.
    pub(crate) fn part(&self) -> u32 {
        self.part
    }

    /// Keeps the device powered, and its trace clock running.
    pub(crate) fn power_up(&self) -> Result<Powered> {
        let mut powered = Powered::new(&self.device)?;
        // SAFETY: By its type invariant, the clock is null or live.
        to_result(unsafe { ffi::sluice_clk_prepare_enable(self.trace_clock.0) })?;
        // INVARIANT: Enabled above.
        powered.clock = Some(self.trace_clock.clone());
        Ok(powered)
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

/// A clock that firmware need not describe. That of the `kernel` crate is not `Send` in every series.
///
/// # Invariants
///
/// The pointer is null, or a counted reference.
struct Clock(*mut ffi::clk);

// SAFETY: A clock locks itself.
unsafe impl Send for Clock {}
// SAFETY: As above.
unsafe impl Sync for Clock {}

impl Clock {
    fn get(device: &Device, name: &CStr) -> Result<Self> {
        // SAFETY: The device is live, and the name is terminated.
        let clock = unsafe { ffi::sluice_clk_get_optional(bus::raw(device), name.as_char_ptr()) };
        from_err_ptr(clock).map(Self)
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, it is null or ours.
        unsafe { ffi::clk_put(self.0) }
    }
}

/// Keeps a device powered.
///
/// # Invariants
///
/// It holds one runtime PM reference, and has enabled `clock` once.
pub(crate) struct Powered {
    device: ARef<Device>,
    clock: Option<Arc<Clock>>,
}

impl Powered {
    pub(super) fn new(device: &Device) -> Result<Self> {
        // SAFETY: The device is live, and the reference is taken before it is adopted.
        unsafe {
            to_result(ffi::sluice_pm_runtime_resume_and_get(bus::raw(device)))?;
            Ok(Self::adopt(device))
        }
    }

    /// # Safety
    ///
    /// The caller must give up a runtime PM reference to `device`.
    pub(super) unsafe fn adopt(device: &Device) -> Self {
        let (device, clock) = (device.into(), None);
        Self { device, clock }
    }
}

impl Drop for Powered {
    fn drop(&mut self) {
        // SAFETY: The device is live, and by the type invariant both references are ours.
        unsafe {
            (self.clock.iter()).for_each(|clock| ffi::sluice_clk_disable_unprepare(clock.0));
            ffi::sluice_pm_runtime_put(bus::raw(&self.device))
        }
    }
}
