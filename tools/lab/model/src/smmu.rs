// SPDX-License-Identifier: GPL-2.0

//! The smallest SMMUv2: one stream, one stage 1 context bank, no TLB, and no record of faults.

use std::collections::BTreeMap;

use crate::mapping::{Mapping, Tables};

/// Two 4 KiB pages of global registers, and as many for context banks.
pub const PAGES: usize = 4;

pub const CR0: u32 = 0x0000;
const CR0_CLIENT_PORT_OFF: u32 = 1 << 0;
const IDR0: u32 = 0x0020;
const IDR1: u32 = 0x0024;
const IDR2: u32 = 0x0028;
const GFSR: u32 = 0x0048;
const S2CR: u32 = 0x0c00;
pub const SCTLR: u32 = 0x2000;
const SCTLR_TRANSLATE: u32 = 1 << 0;
pub const TTBR0: u32 = 0x2020;
pub const TCR: u32 = 0x2030;
const FSR: u32 = 0x2058;

/// Stage 1, no look-ups by software, no AArch32 formats, one context interrupt, coherent walks.
const FEATURES: u32 = (1 << 30) | (1 << 26) | (1 << 25) | (1 << 16) | (1 << 14);
/// All three granules, and 48 bits of address.
const SIZES: u32 = 0x7555;

/// Registers that do not steer a translation only keep their value.
pub(crate) struct Smmu(BTreeMap<u32, u32>);

impl Smmu {
    pub fn new() -> Self {
        Self([(CR0, CR0_CLIENT_PORT_OFF)].into())
    }

    pub fn read(&self, offset: u32) -> u32 {
        match offset {
            IDR0 => FEATURES,
            IDR1 => 1,
            IDR2 => SIZES,
            GFSR | FSR => 0,
            _ => self.0.get(&offset).copied().unwrap_or(0),
        }
    }

    pub fn write(&mut self, offset: u32, value: u32) {
        self.0.insert(offset, value);
    }

    pub fn mapping(&self) -> Mapping {
        if self.read(CR0) & CR0_CLIENT_PORT_OFF != 0 {
            return Mapping::Direct;
        }
        let translates = self.read(SCTLR) & SCTLR_TRANSLATE != 0;
        match (self.read(S2CR) >> 16) & 3 {
            0 if translates => self.tables().map_or(Mapping::Blocked, Mapping::Tables),
            0 | 1 => Mapping::Direct,
            _ => Mapping::Blocked,
        }
    }

    fn tables(&self) -> Option<Tables> {
        let tcr = self.read(TCR);
        Some(Tables {
            root: (u64::from(self.read(TTBR0 + 4)) << 32) | u64::from(self.read(TTBR0)),
            input_bits: Some(64 - (tcr & 0x3f)).filter(|&bits| bits <= 48)?,
            page_bits: *[12, 16, 14].get((tcr as usize >> 14) & 3)?,
        })
    }
}
