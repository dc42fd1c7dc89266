// SPDX-License-Identifier: GPL-2.0

//! A cross trigger interface that is bound to this module.
//!
//! Which CTIs are needed is known only once an ETR has been identified. So the CTI driver matches
//! no device, and the ETR's probe attaches it to those on its route. The binding keeps
//! `coresight-cti` off them, and has the bus look after their clocks and power domains.

use super::{
    amba::{self, IdTable},
    ffi, firmware,
    mmio::{Powered, Registers},
};
use crate::logic::hw::port::{ReadRegs, Regs};
use kernel::{error::to_result, prelude::*, sync::Arc};

/// The name to register [`CtiDriver`] under.
pub(crate) const DRIVER_NAME: &CStr = c"coresight-sluice-cti";

/// The driver of the CTIs that [`Cti::attach`] takes. It must outlive them.
pub(crate) struct CtiDriver;

impl amba::Driver for CtiDriver {
    const IDS: &'static IdTable = &IdTable::<[_; 1]>::new(&[]);

    fn probe(_device: amba::Probing<'_>) -> Result<Self> {
        Ok(Self)
    }
}

/// Returns whether firmware describes `device` as a CTI.
pub(crate) fn is_cti(device: &amba::Device) -> bool {
    (device.node()).is_some_and(|node| firmware::is_compatible(node, c"arm,coresight-cti"))
}

/// # Invariants
///
/// The device is bound to [`CtiDriver`].
struct Binding(amba::Device);

impl Drop for Binding {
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
    _binding: Binding,
}

impl Cti {
    /// Binds `device`. Fails with `EBUSY` if it has a driver.
    pub(crate) fn attach(device: &amba::Device) -> Result<Arc<Self>> {
        if !is_cti(device) {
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
        let binding = Binding(device.clone());
        // INVARIANT: Checked above.
        let registers = device.map()?;
        Ok(Arc::new(
            Self {
                registers,
                _binding: binding,
            },
            GFP_KERNEL,
        )?)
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
