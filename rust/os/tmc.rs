// SPDX-License-Identifier: GPL-2.0

//! The part of an ETR that can corrupt memory: its buffers, and the registers that aim it at them.

use super::{capture_buf::CaptureBuf, dma::EtrBuf, ffi, mmio::Registers};
use core::{mem::ManuallyDrop, ops::Range};
use kernel::{error::to_result, prelude::*, sync::Arc};

const RSZ: usize = 0x004;
const STS: usize = 0x00c;
const STS_READY: u32 = 1 << 2;
const RRP: usize = 0x014;
const RWP: usize = 0x018;
const TRG: usize = 0x01c;
const CTL: usize = 0x020;
const CTL_CAPTURE: u32 = 1 << 0;
const MODE: usize = 0x028;
const BUFWM: usize = 0x034;
const RRPHI: usize = 0x038;
const RWPHI: usize = 0x03c;
const AXICTL: usize = 0x110;
/// Makes the ETR take the buffer for a table of further addresses.
const AXICTL_SCATTER_GATHER: u32 = 1 << 7;
const DBALO: usize = 0x118;
const DBAHI: usize = 0x11c;
const FFCR: usize = 0x304;
const LAR: usize = 0xfb0;

/// The part number of the SoC-400 TMC, which alone rewinds its pointers when it is enabled.
pub(crate) const SOC400: u32 = 0x000b_b961;

/// An ETR and its two buffers.
///
/// # Invariants
///
/// The ETR never writes to `retired`. It writes only while `may_write` is set: to `guest` if there
/// is one, and otherwise to `active`.
pub(crate) struct Tmc {
    registers: Arc<Registers>,
    active: ManuallyDrop<EtrBuf>,
    retired: ManuallyDrop<EtrBuf>,
    guest: Option<CaptureBuf>,
    may_write: bool,
}

impl Tmc {
    /// Allocates two buffers of `size` bytes that an ETR with `address_bits` can reach.
    pub(crate) fn new(registers: Arc<Registers>, address_bits: u32, size: usize) -> Result<Self> {
        let device = registers.device();
        let mask = u64::MAX.checked_shr(u64::BITS.saturating_sub(address_bits));
        // SAFETY: The device is live and has no DMA mapping yet.
        to_result(unsafe {
            ffi::sluice_dma_set_mask_and_coherent(registers.raw_device(), mask.unwrap_or(0))
        })?;
        let (active, retired) = (EtrBuf::new(device, size)?, EtrBuf::new(device, size)?);
        // INVARIANT: The ETR knows neither address.
        Ok(Self {
            registers,
            active: ManuallyDrop::new(active),
            retired: ManuallyDrop::new(retired),
            guest: None,
            may_write: false,
        })
    }

    /// Returns the size of the buffer that the next capture goes to.
    pub(crate) fn buffer_size(&self) -> usize {
        self.guest
            .as_ref()
            .map_or(self.active.size(), CaptureBuf::size)
    }

    /// Returns whether captures go to a buffer from [`Tmc::swap_guest`].
    pub(crate) fn has_guest(&self) -> bool {
        self.guest.is_some()
    }

    /// Exchanges the buffer that captures go to in place of the two, unless the ETR may be writing.
    /// Returns whether it did.
    pub(crate) fn swap_guest(&mut self, guest: &mut Option<CaptureBuf>) -> bool {
        if !self.may_write {
            core::mem::swap(&mut self.guest, guest);
        }
        !self.may_write
    }

    /// Reads a register.
    pub(crate) fn read(&self, offset: usize) -> u32 {
        self.registers.read(offset)
    }

    /// Writes a register, if it is one that has no say in where the ETR writes.
    pub(crate) fn write(&self, offset: usize, value: u32) {
        let value = match offset {
            STS | TRG | MODE | BUFWM | FFCR | LAR => value,
            AXICTL if !self.may_write => value & !AXICTL_SCATTER_GATHER,
            _ => return,
        };
        // SAFETY: None of these starts the ETR or changes the range that it writes to.
        unsafe { self.registers.write(offset, value) }
    }

    /// Aims the disabled ETR at the active buffer and enables it. With `rewind`, also sets the
    /// read and write pointers, as it does regardless for an ETR that might keep its old ones.
    pub(crate) fn capture(&mut self, rewind: bool) {
        let own = self.active.address();
        let (base, first) = self
            .guest
            .as_ref()
            .map_or((own, own), |guest| (guest.base(), guest.first_byte()));
        let scatters = self.guest.as_ref().is_some_and(CaptureBuf::is_scattered);
        self.may_write = true;
        // SAFETY: Every address is that of the one buffer, and the size is its size in words. The
        // ETR is told whether the base is that of a table; `retire` takes that back.
        unsafe {
            if scatters {
                self.registers
                    .write(AXICTL, self.read(AXICTL) | AXICTL_SCATTER_GATHER);
            }
            self.registers.write(RSZ, (self.buffer_size() / 4) as u32);
            self.registers.write(DBALO, base as u32);
            self.registers.write(DBAHI, (base >> 32) as u32);
            if rewind || self.registers.part() != SOC400 {
                for (low, high) in [(RRP, RRPHI), (RWP, RWPHI)] {
                    self.registers.write(low, first as u32);
                    self.registers.write(high, (first >> 32) as u32);
                }
            }
            self.registers.write(CTL, CTL_CAPTURE);
        }
        // The write must have arrived before a source, which is another device, starts.
        self.read(CTL);
    }

    /// Clears `CTL.TraceCaptEn`.
    pub(crate) fn halt(&mut self) {
        // SAFETY: This can only end the ETR's writes.
        unsafe { self.registers.write(CTL, 0) }
    }

    /// Exchanges the buffers, and returns the offset of the write pointer in the one now retired.
    /// Returns `None` if the ETR is not disabled, or if the pointer is not in that buffer. A guest
    /// stays in place.
    pub(crate) fn retire(&mut self) -> Option<usize> {
        if self.read(CTL) & CTL_CAPTURE != 0 || self.read(STS) & STS_READY == 0 {
            return None;
        }
        // INVARIANT: A disabled and ready ETR has no write in flight, and only `capture`, which
        // aims it anew, starts it again.
        self.may_write = false;
        let pointer = (u64::from(self.read(RWPHI)) << 32) | u64::from(self.read(RWP));
        if let Some(guest) = &self.guest {
            self.write(AXICTL, self.read(AXICTL));
            return guest.offset_of(pointer);
        }
        core::mem::swap(&mut self.active, &mut self.retired);
        let offset = usize::try_from(pointer.checked_sub(self.retired.address())?).ok()?;
        (offset <= self.retired.size()).then_some(offset)
    }

    /// Lends `range` of the retired buffer to `reader`.
    pub(crate) fn read_retired(&mut self, range: Range<usize>, reader: impl FnOnce(&[u8])) {
        if self.has_guest() {
            // It holds the trace of some earlier capture.
            return;
        }
        // SAFETY: By the type invariant, the ETR does not write to `retired`.
        unsafe { self.retired.read(range, reader) }
    }
}

impl Drop for Tmc {
    fn drop(&mut self) {
        // SAFETY: The ETR does not write to `retired`, and the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.retired) };
        if self.may_write {
            core::mem::forget(self.guest.take());
            let device = self.registers.device();
            dev_warn!(device, "the ETR never stopped: leaking its buffer\n");
        } else {
            // SAFETY: Nor does it write to `active`, and the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.active) };
        }
    }
}
