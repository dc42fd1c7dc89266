// SPDX-License-Identifier: GPL-2.0

//! An ETE's system registers, which are the memory-mapped ones under other names.

use super::regs::{ACVR, OSLAR, PDCR, PDSR};
use super::Etm;
use crate::component::{AUTHSTATUS, CLAIMCLR, CLAIMSET, DEVARCH, DEVID};
use crate::{sysreg, System};

const WIDE: std::ops::Range<u32> = ACVR..0x680;
const TRACE_REGISTERS_END: u32 = 0x690;

/// The system register for a memory-mapped offset.
pub const fn at(offset: u32) -> u32 {
    sysreg::number(2, 1, offset >> 9, (offset >> 2) & 0xf, (offset >> 6) & 7)
}

/// The inverse of [`at`].
pub fn offset_of(number: u32) -> Option<u32> {
    let (crn, crm, op2) = ((number >> 7) & 7, (number >> 3) & 0xf, number & 7);
    let offset = (crn << 9) | (op2 << 6) | (crm << 2);
    (at(offset) == number).then_some(offset)
}

pub fn all() -> impl Iterator<Item = u32> {
    (0..TRACE_REGISTERS_END)
        .step_by(4)
        .filter(|offset| !matches!(*offset, OSLAR | PDCR | PDSR))
        .filter(|offset| !WIDE.contains(offset) || offset % 8 == 0)
        .chain([CLAIMSET, CLAIMCLR, AUTHSTATUS, DEVARCH, DEVID])
        .map(at)
}

impl Etm {
    /// Reads all of a register that may have 64 bits.
    pub fn read_whole(&self, offset: u32) -> u64 {
        let high = WIDE.contains(&offset).then(|| self.read(offset + 4));
        (u64::from(high.unwrap_or(0)) << 32) | u64::from(self.read(offset))
    }

    pub fn write_whole(&mut self, system: &mut impl System, offset: u32, value: u64) {
        self.write(system, offset, value as u32);
        if WIDE.contains(&offset) {
            self.write(system, offset + 4, (value >> 32) as u32);
        }
    }
}
