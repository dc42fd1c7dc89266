// SPDX-License-Identifier: GPL-2.0

//! The logic's ports for an ETR and its CTIs, on the kernel.

use crate::{
    logic::port::{EtrPort, ReadRegs, Regs},
    os::{cti::Cti, mmio::Registers, tmc::Tmc},
};
use core::ops::Range;

impl ReadRegs for Registers {
    fn read(&self, offset: usize) -> u32 {
        Registers::read(self, offset)
    }
}

impl ReadRegs for Cti {
    fn read(&self, offset: usize) -> u32 {
        Cti::read(self, offset)
    }
}

impl Regs for Cti {
    fn write(&self, offset: usize, value: u32) {
        Cti::write(self, offset, value);
    }
}

impl ReadRegs for Tmc {
    fn read(&self, offset: usize) -> u32 {
        Tmc::read(self, offset)
    }
}

impl Regs for Tmc {
    fn write(&self, offset: usize, value: u32) {
        Tmc::write(self, offset, value);
    }
}

impl EtrPort for Tmc {
    fn buffer_size(&self) -> usize {
        Tmc::buffer_size(self)
    }

    fn capture(&mut self, rewind: bool) {
        Tmc::capture(self, rewind);
    }

    fn halt(&mut self) {
        Tmc::halt(self);
    }

    fn retire(&mut self) -> Option<usize> {
        Tmc::retire(self)
    }

    fn read_retired(&mut self, range: Range<usize>, reader: impl FnOnce(&[u8])) {
        Tmc::read_retired(self, range, reader);
    }
}
