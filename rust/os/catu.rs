// SPDX-License-Identifier: GPL-2.0

//! A CoreSight Address Translation Unit, through which an ETR reaches memory.
//!
//! It is on only while its ETR may write, and then maps that one buffer.

use super::{
    amba::DeviceId,
    bus, dma,
    dma::DmaTable,
    ffi,
    helper::{Helpers, Kind, Reservation},
    log,
    mmio::{Powered, Registers},
};
use crate::logic::hw::{
    claim,
    port::{ReadRegs, Regs},
};
use kernel::{
    c_str,
    device::{property::FwNode, Device},
    prelude::*,
    sync::{aref::ARef, Arc},
};

const PART: u32 = 0x000b_b9ee;

const CONTROL: usize = 0x000;
const MODE: usize = 0x004;
const MODE_TRANSLATE: u32 = 1;
const AXICTRL: usize = 0x008;
/// It reads its tables as non-secure, write-back memory.
const AXICTRL_TABLES: u32 = (0x7 << 4) | 0x2;
const IRQEN: usize = 0x00c;
const SLADDRLO: usize = 0x020;
const SLADDRHI: usize = 0x024;
const INADDRLO: usize = 0x028;
const INADDRHI: usize = 0x02c;
const STATUS: usize = 0x100;
const STATUS_READY: u32 = 1 << 8;
const DEVID: usize = 0xfc8;
const DEVID_ADDRESS_BITS: u32 = 0x3f;

/// How often its status is read for it to finish the reads that it had begun.
const READY_ATTEMPTS: usize = 300;

/// Where the ETR sees the buffer. Each table maps one MiB, and this must be aligned to that.
pub(super) const INPUT_ADDRESS: u32 = 1 << 20;

/// The size of a table, and of what an entry maps.
pub(super) const PAGE: usize = 4096;
const SLOTS_PER_TABLE: usize = PAGE / size_of::<u64>();
/// The first half of a table maps pages, and its last two slots link to its neighbours.
const PAGES_PER_TABLE: usize = SLOTS_PER_TABLE / 2;
const VALID: u64 = 1;

/// A CATU. The fields are dropped in order.
///
/// # Invariants
///
/// The registers are those of a CATU.
pub(crate) struct Catu {
    registers: Arc<Registers>,
    _reservation: Reservation<Self>,
}

impl Kind for Catu {
    const DRIVER: &'static CStr = c_str!("coresight-sluice-catu");
    const IDS: &'static [DeviceId] = &[DeviceId::END];
}

impl Catu {
    /// Returns the device that firmware describes with `node`, if that is a CATU.
    pub(crate) fn find(node: &FwNode) -> Result<Option<ARef<Device>>> {
        let (compatible, hid) = (c_str!("arm,coresight-catu"), c_str!("ARMHC9CA"));
        let is_it = |device: &ARef<Device>| {
            device.fwnode().is_some_and(|own| core::ptr::eq(own, node))
                // SAFETY: The device is live, and the names are terminated.
                && unsafe {
                    ffi::sluice_device_is(bus::raw(device), compatible.as_char_ptr(), hid.as_char_ptr())
                }
        };
        let buses = [bus::amba_devices()?, bus::platform_devices()?];
        Ok(buses.into_iter().flatten().find(is_it))
    }

    /// Binds `device`. Fails with `EBUSY` if it has a driver, and `EPROBE_DEFER` if it is not ready.
    pub(crate) fn bind(helpers: &Arc<Helpers>, device: &Device) -> Result<Self> {
        let reservation = Reservation::new(helpers, device)?;
        let registers = reservation.registers().ok_or(EPROBE_DEFER)?.clone();
        let _powered = registers.power_up()?;
        if registers.read_part() != PART {
            return Err(ENODEV);
        }
        let bits = match registers.read(DEVID) & DEVID_ADDRESS_BITS {
            // The field is too narrow for 64, and an ETR has 40 at least.
            0..32 => 40,
            bits => bits,
        };
        dma::set_address_bits(&registers, bits)?;
        // INVARIANT: Checked above.
        Ok(Self {
            registers,
            _reservation: reservation,
        })
    }

    /// Keeps it powered, which any access needs.
    pub(crate) fn power_up(&self) -> Result<Powered> {
        self.registers.power_up()
    }

    /// Returns the device whose addresses the tables hold.
    pub(super) fn device(&self) -> &Device {
        self.registers.device()
    }

    /// Makes the tables that map these `count` pages.
    #[allow(clippy::disallowed_methods, reason = "with constant arguments")]
    pub(super) fn tables(
        &self,
        count: usize,
        mut pages: impl Iterator<Item = u64>,
    ) -> Result<DmaTable<u64>> {
        let last = count.saturating_sub(1) / PAGES_PER_TABLE;
        let slots = last.saturating_add(1).saturating_mul(SLOTS_PER_TABLE);
        let mut tables = DmaTable::new(self.device(), slots)?;
        let mut address = tables.address;
        for (index, table) in tables.entries().chunks_mut(SLOTS_PER_TABLE).enumerate() {
            for (slot, page) in table.iter_mut().take(PAGES_PER_TABLE).zip(&mut pages) {
                *slot = page | VALID;
            }
            let link = |is_there: bool, to: u64| if is_there { to | VALID } else { 0 };
            if let [.., previous, next] = table {
                *previous = link(index > 0, address.wrapping_sub(PAGE as u64));
                address = address.wrapping_add(PAGE as u64);
                *next = link(index < last, address);
            }
        }
        Ok(tables)
    }

    /// Turns it on with `tables`. Returns false, and leaves it off, if it is still busy.
    ///
    /// # Safety
    ///
    /// Its ETR must be disabled, and may write to all that `tables` map until it is again.
    pub(super) unsafe fn translate(&self, tables: &DmaTable<u64>) -> bool {
        claim::unlock(self);
        self.turn_off();
        if !(0..READY_ATTEMPTS).any(|_| self.read(STATUS) & STATUS_READY != 0) {
            return false;
        }
        for (offset, value) in [
            (AXICTRL, AXICTRL_TABLES),
            (SLADDRLO, tables.address as u32),
            (SLADDRHI, (tables.address >> 32) as u32),
            (INADDRLO, INPUT_ADDRESS),
            (INADDRHI, 0),
            (IRQEN, 0),
            (MODE, MODE_TRANSLATE),
            (CONTROL, 1),
        ] {
            // SAFETY: The caller guarantees the tables.
            unsafe { self.registers.write(offset, value) };
        }
        // The writes must have arrived before the ETR, which is another device, starts.
        self.read(CONTROL);
        true
    }

    /// Has it refuse every write. It must be unlocked.
    pub(super) fn turn_off(&self) {
        // SAFETY: This can only end writes.
        unsafe { self.registers.write(CONTROL, 0) }
    }
}

impl ReadRegs for Catu {
    fn read(&self, offset: usize) -> u32 {
        self.registers.read(offset)
    }
}

impl Regs for Catu {
    /// Writes a register for claiming it.
    fn write(&self, offset: usize, value: u32) {
        match claim::REGISTERS.contains(&offset) {
            // SAFETY: None of these has a say in where trace goes.
            true => unsafe { self.registers.write(offset, value) },
            false => log::warn_once("a write to a CATU was refused"),
        }
    }
}
