// SPDX-License-Identifier: GPL-2.0

//! The part of an ETR that can corrupt memory: its buffer, and the registers that aim it at that.

use super::{
    catu::Catu,
    dma,
    etr_buf::{EtrBuf, Memory},
    log,
    mmio::Registers,
};
use crate::logic::hw::port::{ReadRegs, Regs, TmcPort};
use crate::logic::hw::tmc::regs::*;
use core::mem::ManuallyDrop;
use kernel::{prelude::*, sync::Arc};

// The registers that aim it at memory, which the logic does not know.
const RSZ: usize = 0x004;
const RRP: usize = 0x014;
const RWP: usize = 0x018;
const RRPHI: usize = 0x038;
const RWPHI: usize = 0x03c;
/// Makes the ETR take the buffer for a table of further addresses.
const AXICTL_SCATTER_GATHER: u32 = 1 << 7;
const DBALO: usize = 0x118;
const DBAHI: usize = 0x11c;

const DEVTYPE: usize = 0xfcc;

/// The part number of the SoC-400 TMC, which alone rewinds its pointers when it is enabled.
pub(crate) const SOC400: u32 = 0x000b_b961;

/// An ETR and its buffer.
///
/// # Invariants
///
/// The registers are those of an ETR, and this is its only port. It is disabled unless `may_write` is
/// set, and writes only to `buffer`. That takes for granted that no debugger leaves it enabled.
pub(crate) struct EtrPort {
    memory: Memory,
    buffer: ManuallyDrop<EtrBuf>,
    may_write: bool,
}

impl EtrPort {
    /// Takes a disabled ETR that has `address_bits`, and its CATU. Its buffer is empty.
    pub(crate) fn new(registers: Registers, catu: Option<Catu>, address_bits: u32) -> Result<Self> {
        // A trace sink of the kind "buffer", in the configuration "ETR".
        if registers.read(DEVTYPE) != 0x21 || registers.read(DEVID) & DEVID_TYPE != DEVID_TYPE_ETR {
            return Err(ENODEV);
        }
        if registers.read(CTL) & CTL_CAPTURE != 0 {
            return Err(EBUSY);
        }
        dma::set_address_bits(&registers, address_bits)?;
        let memory = Memory {
            etr: Arc::new(registers, GFP_KERNEL)?,
            catu: catu.map(|catu| Arc::new(catu, GFP_KERNEL)).transpose()?,
        };
        // INVARIANT: Checked above. No other port can have either device, since both came by value.
        Ok(Self {
            memory,
            buffer: ManuallyDrop::default(),
            may_write: false,
        })
    }

    /// Returns the ETR's way to memory.
    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }
}

impl TmcPort for EtrPort {
    type Buffer = EtrBuf;

    fn buffer_size(&self) -> usize {
        self.buffer.size()
    }

    fn exchange(&mut self, other: &mut EtrBuf) -> bool {
        let is_safe = !self.may_write && other.is_for(&self.memory);
        if is_safe {
            core::mem::swap(&mut *self.buffer, other);
        }
        is_safe
    }

    fn enable(&mut self, rewind: bool) {
        if self.may_write {
            return log::warn_once("a running ETR was to be enabled");
        }
        let registers = &*self.memory.etr;
        let (base, first) = (self.buffer.base(), self.buffer.first_byte());
        let translation = self.memory.catu.as_ref().zip(self.buffer.catu_tables());
        // SAFETY: By the type invariant the ETR is disabled. The tables map only the one buffer.
        let is_mapped = translation.is_none_or(|(catu, tables)| unsafe { catu.translate(tables) });
        if !is_mapped || self.buffer.size() == 0 {
            // To the logic, that is an ETR that has stopped by itself.
            return;
        }
        self.may_write = true;
        // SAFETY: Every address is that of the one buffer, and the size is its size in words. The
        // ETR is told whether the base is that of a table; `release` takes that back.
        unsafe {
            if self.buffer.is_scattered() {
                registers.write(AXICTL, registers.read(AXICTL) | AXICTL_SCATTER_GATHER);
            }
            registers.write(RSZ, (self.buffer.size() / WORD) as u32);
            registers.write(DBALO, base as u32);
            registers.write(DBAHI, (base >> 32) as u32);
            if rewind || registers.part() != SOC400 {
                for (low, high) in [(RRP, RRPHI), (RWP, RWPHI)] {
                    registers.write(low, first as u32);
                    registers.write(high, (first >> 32) as u32);
                }
            }
            registers.write(CTL, CTL_CAPTURE);
        }
        // The write must have arrived before a source, which is another device, starts.
        registers.read(CTL);
    }

    fn disable(&mut self) {
        // SAFETY: This can only end the ETR's writes.
        unsafe { self.memory.etr.write(CTL, 0) }
    }

    fn release(&mut self) -> Option<usize> {
        let read = |offset| self.memory.etr.read(offset);
        if read(CTL) & CTL_CAPTURE != 0 || read(STS) & STS_READY == 0 {
            return None;
        }
        let pointer = (u64::from(read(RWPHI)) << 32) | u64::from(read(RWP));
        // INVARIANT: A disabled and ready ETR has no write in flight, and only `enable`, which aims
        // it anew, starts it again.
        if core::mem::take(&mut self.may_write) {
            self.memory.catu.iter().for_each(|catu| catu.turn_off());
        }
        if self.buffer.is_scattered() {
            self.write(AXICTL, self.memory.etr.read(AXICTL));
        }
        self.buffer.offset_of(pointer)
    }
}

impl ReadRegs for EtrPort {
    fn read(&self, offset: usize) -> u32 {
        self.memory.etr.read(offset)
    }
}

impl Regs for EtrPort {
    /// Writes a register that has no say in where the ETR writes.
    fn write(&self, offset: usize, value: u32) {
        let value = match offset {
            STS | TRG | MODE | BUFWM | FFCR | LAR => value,
            AXICTL if !self.may_write => value & !AXICTL_SCATTER_GATHER,
            _ => return log::warn_once("a write to the ETR was refused"),
        };
        // SAFETY: None of these starts the ETR or changes the range that it writes to.
        unsafe { self.memory.etr.write(offset, value) }
    }
}

impl Drop for EtrPort {
    fn drop(&mut self) {
        if self.may_write {
            let device = self.memory.etr.device();
            dev_warn!(device, "the ETR never stopped: leaking its buffer\n");
        } else {
            // SAFETY: The ETR does not write to it, and the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.buffer) };
        }
    }
}
