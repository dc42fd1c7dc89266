// SPDX-License-Identifier: GPL-2.0

//! What a CATU or an SMMU makes of the addresses of the ETR in front of it.

use std::sync::Arc;

use crate::{BusError, System};

pub(crate) const CATU_PAGE: u64 = 4096;
pub(crate) const VALID: u64 = 1;

/// Above the last level, a descriptor without this bit maps a block.
const TABLE_OR_PAGE: u64 = 1 << 1;
const READ_ONLY: u64 = 1 << 7;
const ACCESSED: u64 = 1 << 10;
const ADDRESS: u64 = (1 << 48) - 1;

#[derive(Clone)]
pub(crate) enum Mapping {
    Blocked,
    Direct,
    /// The CATU's table entry for each page from `base` on.
    Pages {
        base: u64,
        entries: Arc<[u64]>,
    },
    Tables(Tables),
}

/// AArch64 stage 1 translation tables, which are walked afresh for each access.
#[derive(Clone, Copy)]
pub(crate) struct Tables {
    pub root: u64,
    pub input_bits: u32,
    pub page_bits: u32,
}

impl Tables {
    fn walk(self, system: &mut impl System, address: u64, write: bool) -> Result<u64, BusError> {
        if self.input_bits <= self.page_bits || address >> self.input_bits != 0 {
            return Err(BusError);
        }
        let stride = self.page_bits - 3;
        let mut shift = self.page_bits + (self.input_bits - self.page_bits - 1) / stride * stride;
        let mut table = self.root & ADDRESS;
        loop {
            let mut bytes = [0; 8];
            system.read_memory(table + (address >> shift) % (1 << stride) * 8, &mut bytes)?;
            let descriptor = u64::from_le_bytes(bytes);
            let (is_last, is_block) = (shift == self.page_bits, descriptor & TABLE_OR_PAGE == 0);
            if descriptor & VALID == 0 || (is_last && is_block) {
                return Err(BusError);
            }
            if is_last || is_block {
                if descriptor & ACCESSED == 0 || (write && descriptor & READ_ONLY != 0) {
                    return Err(BusError);
                }
                return Ok(((descriptor & ADDRESS) >> shift << shift) + address % (1 << shift));
            }
            table = (descriptor & ADDRESS) >> self.page_bits << self.page_bits;
            shift -= stride;
        }
    }
}

impl Mapping {
    /// The world as the ETR sees it.
    pub fn over<S: System>(self, system: &mut S) -> Mapped<'_, S> {
        Mapped {
            mapping: self,
            system,
        }
    }
}

/// No access may cross a 4 KiB boundary.
pub(crate) struct Mapped<'a, S> {
    mapping: Mapping,
    system: &'a mut S,
}

impl<S: System> Mapped<'_, S> {
    fn translate(&mut self, address: u64, write: bool) -> Result<u64, BusError> {
        match &self.mapping {
            Mapping::Blocked => Err(BusError),
            Mapping::Direct => Ok(address),
            Mapping::Pages { base, entries } => {
                let page = address.checked_sub(*base).ok_or(BusError)? / CATU_PAGE;
                let entry = entries.get(page as usize).filter(|&e| e & VALID != 0);
                Ok(entry.ok_or(BusError)? / CATU_PAGE * CATU_PAGE + address % CATU_PAGE)
            }
            Mapping::Tables(tables) => tables.walk(self.system, address, write),
        }
    }
}

impl<S: System> System for Mapped<'_, S> {
    fn now(&self) -> u64 {
        self.system.now()
    }

    fn read_memory(&mut self, address: u64, data: &mut [u8]) -> Result<(), BusError> {
        let address = self.translate(address, false)?;
        self.system.read_memory(address, data)
    }

    fn write_memory(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        let address = self.translate(address, true)?;
        self.system.write_memory(address, data)
    }

    fn violation(&mut self, message: String) {
        self.system.violation(message);
    }
}
