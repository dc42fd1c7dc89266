// SPDX-License-Identifier: GPL-2.0

//! A cross trigger interface that is bound to this module.

use super::{
    amba::{self, DeviceId},
    helper::{Helpers, Kind, Reservation},
    mmio::{Powered, Registers},
};
use crate::logic::hw::port::{ReadRegs, Regs};
use kernel::{c_str, prelude::*, sync::Arc};

/// What firmware calls a CTI.
pub(crate) const COMPATIBLE: &CStr = c_str!("arm,coresight-cti");

/// A CTI. The fields are dropped in order.
///
/// # Invariants
///
/// The registers are those of a CTI.
pub(crate) struct Cti {
    registers: Arc<Registers>,
    _reservation: Reservation<Self>,
}

impl Kind for Cti {
    const DRIVER: &'static CStr = c_str!("coresight-sluice-cti");

    /// Those of SoC-400, Cortex-A53, Cortex-A73, Cortex-A35 and SoC-600.
    const IDS: &'static [DeviceId] = &[
        DeviceId::new(0x000b_b906),
        DeviceId::new(0x000b_b9a8),
        DeviceId::new(0x000b_b9aa),
        DeviceId::new(0x000b_b9da),
        DeviceId::new(0x000b_b9ed),
        DeviceId::END,
    ];
}

impl Cti {
    /// Reserves `device`. Fails with `EBUSY` if it has a driver.
    pub(crate) fn reserve(
        helpers: &Arc<Helpers>,
        device: &amba::Device,
    ) -> Result<Reservation<Self>> {
        match device.is_compatible(COMPATIBLE) {
            true => Reservation::new(helpers, &device.0),
            false => Err(ENODEV),
        }
    }

    /// Fails with `EAGAIN` if the device is not ready.
    pub(crate) fn new(reservation: Reservation<Self>) -> Result<Arc<Self>> {
        // INVARIANT: `reserve` makes no reservation for anything else.
        let cti = Self {
            registers: reservation.registers().ok_or(EAGAIN)?.clone(),
            _reservation: reservation,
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
