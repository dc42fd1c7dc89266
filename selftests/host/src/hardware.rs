// SPDX-License-Identifier: GPL-2.0

//! The lab's ETR with two buffers, behind the logic's port. It panics at any violation.

use std::{cell::RefCell, ops::Range, rc::Rc};

use coresight_model::{
    faults::Faults,
    tmc::{regs::*, Kind, Tmc},
    BusError, System,
};

use crate::{
    cost,
    logic::{
        hw::{
            port::{ReadRegs, Regs, TmcBuffer, TmcPort},
            tmc::{self, Caps, Generation},
        },
        time::Nanos,
    },
};

/// Above 4 GiB, so that both halves of an address matter.
const BASE: u64 = 0x8_8000_0000;

/// A flush that takes this long may have left trace behind.
const FLUSH_TIMEOUT: Nanos = 1_000_000;

/// Memory of which the ETR may write to one range only.
#[derive(Default)]
struct Memory {
    now: Nanos,
    /// Each grows as it is written, since clearing a whole one takes longer than a short test.
    buffers: [Vec<u8>; 2],
    active: usize,
    granted: Range<u64>,
}

impl Memory {
    fn bytes(&mut self, buffer: usize, range: Range<usize>) -> &mut [u8] {
        let buffer = &mut self.buffers[buffer];
        buffer.resize(buffer.len().max(range.end), 0);
        &mut buffer[range]
    }
}

impl System for Memory {
    fn now(&self) -> u64 {
        self.now
    }

    fn read_memory(&mut self, address: u64, _: &mut [u8]) -> Result<(), BusError> {
        panic!("the ETR read memory at {address:#x}");
    }

    fn write_memory(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        assert!(
            self.granted.start <= address && address + data.len() as u64 <= self.granted.end,
            "the ETR wrote outside the active buffer, at {address:#x}"
        );
        let offset = (address - self.granted.start) as usize;
        (self.bytes(self.active, offset..offset + data.len())).copy_from_slice(data);
        Ok(())
    }

    fn violation(&mut self, message: String) {
        panic!("{message}");
    }
}

/// A point in the life of a capture, as the hardware knows it.
pub enum Milestone {
    Started,
    /// It was told to flush, and to run on.
    Flushed,
    Halted,
    /// The hardware gave the driver reason to think that trace is missing.
    Faulted,
    /// The buffer was retired with this many bytes in it.
    Retired(usize),
}

pub struct Hardware {
    tmc: Tmc,
    generation: Generation,
    memory: Memory,
    buffer_size: usize,
    overflowed: bool,
    flush_began: Nanos,
    /// `STS.TMCReady` reads as 0 until then, as when memory does not answer a write.
    pub wedged_until: Nanos,
}

impl Hardware {
    pub fn new(kind: Kind, buffer_size: usize, faults: &Faults) -> Self {
        Self {
            tmc: Tmc::new("etr".into(), kind, faults),
            generation: match kind {
                Kind::Etr600 => Generation::Soc600,
                Kind::Etr400 | Kind::Etf => Generation::Soc400,
            },
            memory: Memory::default(),
            buffer_size,
            overflowed: false,
            flush_began: 0,
            wedged_until: 0,
        }
    }

    pub fn now(&self) -> Nanos {
        self.memory.now()
    }

    pub fn pass(&mut self, time: Nanos) {
        self.memory.now += time;
        self.tmc.advance(&mut self.memory, true);
    }

    /// Returns how long it is until the ETR changes state by itself, if it will.
    pub fn next_change(&self) -> Option<Nanos> {
        (self.tmc.deadline()?.checked_sub(self.now())).filter(|&time| time > 0)
    }

    /// Offers trace, and returns how much of it was not stalled.
    pub fn feed(&mut self, id: u8, bytes: &[u8]) -> usize {
        self.tmc.accept(&mut self.memory, id, bytes)
    }

    /// Returns the level of the FULL output.
    pub fn full(&self) -> bool {
        self.tmc.full()
    }

    pub fn read(&mut self, offset: u32) -> u32 {
        let value = self.tmc.read(&mut self.memory, offset);
        if offset == STS && self.is_wedged() {
            value & !STS_READY
        } else {
            value
        }
    }

    pub fn write(&mut self, offset: u32, value: u32) {
        self.tmc.write(&mut self.memory, offset, value);
        self.pass(0);
    }

    fn is_wedged(&self) -> bool {
        self.now() < self.wedged_until
    }

    fn address(&self, buffer: usize) -> u64 {
        BASE + (buffer * self.buffer_size) as u64
    }

    fn aim(&mut self, (low, high): (u32, u32)) {
        let address = self.address(self.memory.active);
        self.write(low, address as u32);
        self.write(high, (address >> 32) as u32);
    }

    /// Notes how the capture ended, and returns whether it is whole.
    fn inspect(&mut self) -> bool {
        self.overflowed = if self.read(MODE) == MODE_CIRCULAR {
            self.full()
        } else {
            self.read(CBUFLEVEL) as usize * 4 == self.buffer_size
        };
        !self.overflowed && self.read(STS) & (STS_READY | STS_MEM_ERR) == STS_READY
    }
}

/// Whatever owns the [`Hardware`].
pub trait Owner {
    fn hardware(&mut self) -> &mut Hardware;

    fn observe(&mut self, _: Milestone) {}

    /// Notes accesses that would take a Cortex-A53 this long.
    fn accessed(&mut self, _: Nanos) {}
}

impl Owner for Hardware {
    fn hardware(&mut self) -> &mut Hardware {
        self
    }
}

pub struct Port<O>(pub Rc<RefCell<O>>);

impl<O: Owner> Port<O> {
    /// Probes the ETR, and hands it to the logic with its spare buffer.
    pub fn probe(self) -> (tmc::Tmc<Self>, Buffer<O>) {
        let generation = self.with(|hardware| hardware.generation);
        let caps = Caps::probe(&self, generation, None).unwrap();
        let spare = Buffer(Port(self.0.clone()), 1);
        (tmc::Tmc::new(self, caps), spare)
    }

    fn with<R>(&self, f: impl FnOnce(&mut Hardware) -> R) -> R {
        f(self.0.borrow_mut().hardware())
    }

    fn observe(&self, milestone: Milestone) {
        self.0.borrow_mut().observe(milestone);
    }

    fn accessed(&self, time: Nanos) {
        self.0.borrow_mut().accessed(time);
    }
}

impl<O: Owner> ReadRegs for Port<O> {
    fn read(&self, offset: usize) -> u32 {
        if self.with(|hardware| hardware.is_wedged()) {
            self.observe(Milestone::Faulted);
        }
        self.accessed(cost::MMIO_READ);
        let value = self.with(|hardware| hardware.read(offset as u32));
        if offset as u32 == FFCR && value & FFCR_FLUSH_MANUALLY != 0 {
            let since = self.with(|hardware| hardware.now() - hardware.flush_began);
            if since >= FLUSH_TIMEOUT {
                self.observe(Milestone::Faulted);
            }
        }
        value
    }
}

impl<O: Owner> Regs for Port<O> {
    fn write(&self, offset: usize, value: u32) {
        let offset = offset as u32;
        assert!(
            ![RSZ, RRP, RRPHI, RWP, RWPHI, CTL, DBALO, DBAHI].contains(&offset),
            "the kernel's port would ignore a write to {offset:#x}"
        );
        self.accessed(cost::MMIO_WRITE);
        self.with(|hardware| hardware.write(offset, value));
        if offset == FFCR
            && value & (FFCR_FLUSH_MANUALLY | FFCR_STOP_ON_FLUSH) == FFCR_FLUSH_MANUALLY
        {
            self.with(|hardware| hardware.flush_began = hardware.now());
            self.observe(Milestone::Flushed);
        }
    }
}

impl<O: Owner> TmcPort for Port<O> {
    type Buffer = Buffer<O>;

    fn buffer_size(&self) -> usize {
        self.with(|hardware| hardware.buffer_size)
    }

    fn enable(&mut self, rewind: bool) {
        self.with(|hardware| {
            let active = hardware.memory.active;
            hardware.memory.granted = hardware.address(active)..hardware.address(active + 1);
            hardware.write(RSZ, (hardware.buffer_size / 4) as u32);
            hardware.aim((DBALO, DBAHI));
            if rewind {
                hardware.aim((RRP, RRPHI));
                hardware.aim((RWP, RWPHI));
            }
            hardware.write(CTL, 1);
        });
        self.accessed(cost::BARRIER + cost::MMIO_WRITE * if rewind { 8 } else { 4 });
        self.observe(Milestone::Started);
    }

    fn disable(&mut self) {
        self.observe(Milestone::Halted);
        if !self.with(Hardware::inspect) {
            self.observe(Milestone::Faulted);
        }
        self.accessed(cost::MMIO_WRITE);
        self.with(|hardware| hardware.write(CTL, 0));
    }

    fn release(&mut self) -> Option<usize> {
        let end = self.with(|hardware| {
            let idle = hardware.read(CTL) == 0 && hardware.read(STS) & STS_READY != 0;
            assert!(idle, "retired a buffer that the ETR may still write to");
            let start = hardware.address(hardware.memory.active);
            hardware.memory.granted = 0..0;
            let pointer = (u64::from(hardware.read(RWPHI)) << 32) | u64::from(hardware.read(RWP));
            Some(pointer.checked_sub(start)? as usize).filter(|&end| end <= hardware.buffer_size)
        });
        self.accessed(cost::BARRIER + 2 * cost::MMIO_READ);
        let whole = self.with(|hardware| hardware.overflowed.then_some(hardware.buffer_size));
        self.observe(whole.or(end).map_or(Milestone::Faulted, Milestone::Retired));
        end
    }

    fn exchange(&mut self, other: &mut Buffer<O>) -> bool {
        self.with(|hardware| {
            assert!(
                hardware.memory.granted.is_empty(),
                "took a buffer that is in use"
            );
            std::mem::swap(&mut hardware.memory.active, &mut other.1);
        });
        true
    }
}

/// The buffer with this number, which the ETR does not have.
pub struct Buffer<O>(Port<O>, usize);

impl<O: Owner> TmcBuffer for Buffer<O> {
    fn read(&self, range: Range<usize>, reader: impl FnOnce(&[u8])) {
        // A copy, because the reader comes back to the owner.
        let bytes = self.0.with(|hardware| {
            assert!(range.end <= hardware.buffer_size, "read past the buffer");
            hardware.memory.bytes(self.1, range).to_vec()
        });
        reader(&bytes);
    }
}
