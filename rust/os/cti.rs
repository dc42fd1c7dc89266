// SPDX-License-Identifier: GPL-2.0

//! A cross trigger interface that is bound to this module.
//!
//! Which CTIs are needed is known only once an ETR has been identified. So the CTI driver matches
//! no device, and the ETR's probe attaches it to those on its route. The binding keeps
//! `coresight-cti` off them, and has the bus look after their clocks and power domains.

use super::{
    amba, ffi,
    irq::Line,
    mmio::{Powered, Registers},
};
use crate::logic::hw::port::{ReadRegs, Regs};
use kernel::{c_str, error::to_result, prelude::*, sync::Arc};

/// The name to register [`CtiDriver`] under.
pub(crate) const DRIVER_NAME: &CStr = c_str!("coresight-sluice-cti");

/// What firmware calls a CTI.
pub(crate) const COMPATIBLE: &CStr = c_str!("arm,coresight-cti");

/// The driver of the CTIs that [`Cti::attach`] takes. It must outlive them.
pub(crate) struct CtiDriver;

impl amba::Driver for CtiDriver {
    const IDS: &'static [amba::DeviceId] = &[amba::DeviceId::END];

    fn probe(_: Registers, _: Option<Line>) -> Result<Self> {
        Ok(Self)
    }
}

/// # Invariants
///
/// The device is bound to [`CtiDriver`].
struct Attached(amba::Device);

impl Drop for Attached {
    fn drop(&mut self) {
        // SAFETY: The device is live, and the binding is ours.
        unsafe { ffi::device_release_driver(self.0.raw()) }
    }
}

/// A CTI. The fields are dropped in order.
///
/// # Invariants
///
/// The registers are those of a CTI.
pub(crate) struct Cti {
    registers: Registers,
    _attached: Attached,
}

impl Cti {
    /// Binds `device`. Fails with `EBUSY` if it has a driver.
    pub(crate) fn attach(device: &amba::Device) -> Result<Arc<Self>> {
        if !device.is_compatible(COMPATIBLE) {
            return Err(ENODEV);
        }
        // SAFETY: The name is terminated and the bus is static. The driver belongs to this module,
        // which registers it before the ETR driver and unregisters it after.
        unsafe {
            let driver = ffi::driver_find(DRIVER_NAME.as_char_ptr(), &raw const ffi::amba_bustype);
            if driver.is_null() {
                return Err(ENODEV);
            }
            to_result(ffi::device_driver_attach(driver, device.raw()))?;
        }
        // INVARIANT: Bound above.
        let _attached = Attached(device.clone());
        let registers = device.map()?;
        // INVARIANT: Checked above.
        let cti = Self {
            registers,
            _attached,
        };
        Ok(Arc::new(cti, GFP_KERNEL)?)
    }

    /// Keeps it powered, which any access needs.
    pub(crate) fn power_up(&self) -> Result<Powered> {
        self.registers.power_up()
    }
}

impl ReadRegs for Cti {
    fn read(&self, offset: usize) -> u32 {
        self.registers.read(offset)
    }
}

impl Regs for Cti {
    fn write(&self, offset: usize, value: u32) {
        // SAFETY: By the type invariant this is a CTI, which has no access to memory.
        unsafe { self.registers.write(offset, value) }
    }
}
