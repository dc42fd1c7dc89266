// SPDX-License-Identifier: GPL-2.0

//! The CoreSight Address Translation Unit, which sits between an ETR and memory.

use crate::component::{Component, Identity};
use crate::faults::Faults;
use crate::mapping::{Mapping, CATU_PAGE as PAGE, VALID};
use crate::System;

pub const CONTROL: u32 = 0x000;
pub const MODE: u32 = 0x004;
const AXICTRL: u32 = 0x008;
const IRQEN: u32 = 0x00c;
pub const SLADDRLO: u32 = 0x020;
const SLADDRHI: u32 = 0x024;
pub const INADDRLO: u32 = 0x028;
const INADDRHI: u32 = 0x02c;
const STATUS: u32 = 0x100;
const STATUS_READY: u32 = 1 << 8;

const PAGES_PER_TABLE: usize = 256;
const NEXT_TABLE: usize = 511;
/// Enough for the largest buffer that an ETR can address.
const MOST_TABLES: usize = 4096;

pub(crate) struct Catu {
    component: Component,
    registers: [u32; INADDRHI as usize / 4 + 1],
    mapping: Mapping,
}

impl Catu {
    pub fn new(name: String, faults: &Faults) -> Self {
        let identity = Identity {
            pid: 0x000b_b9ee,
            devtype: 0,
            // The width of an address.
            devid: 40,
            devarch: 0,
        };
        Self {
            component: Component::new(name, identity, faults),
            registers: Default::default(),
            mapping: Mapping::Blocked,
        }
    }

    pub fn mapping(&self) -> Mapping {
        self.mapping.clone()
    }

    fn enabled(&self) -> bool {
        self.read(CONTROL) & 1 != 0
    }

    pub fn read(&self, offset: u32) -> u32 {
        match offset {
            CONTROL..=INADDRHI => self.registers[offset as usize / 4],
            STATUS => u32::from(!self.enabled()) * STATUS_READY,
            _ => self.component.read(offset),
        }
    }

    pub fn write(&mut self, system: &mut impl System, offset: u32, value: u32) {
        if self.component.intercept_write(system, offset, value) {
            return;
        }
        match offset {
            CONTROL => {
                self.registers[0] = value & 1;
                self.mapping = match (self.enabled(), self.read(MODE) & 1) {
                    (false, _) => Mapping::Blocked,
                    (true, 0) => Mapping::Direct,
                    (true, _) => self.fetch_tables(system),
                };
            }
            MODE | AXICTRL | IRQEN | SLADDRLO | SLADDRHI | INADDRLO | INADDRHI => {
                match self.enabled() {
                    true => self.component.reject_write(system, offset, "while enabled"),
                    false => self.registers[offset as usize / 4] = value,
                }
            }
            _ => self.component.reject_unknown(system, offset),
        }
    }

    /// Hardware caches and prefetches entries, so here no edit after the enable takes effect.
    fn fetch_tables(&self, system: &mut impl System) -> Mapping {
        let pair = |low| (u64::from(self.read(low + 4)) << 32) | u64::from(self.read(low));
        let (mut entries, mut link) = (Vec::new(), pair(SLADDRLO) | VALID);
        while link & VALID != 0 && entries.len() < MOST_TABLES * PAGES_PER_TABLE {
            let mut table = [0; PAGE as usize];
            if system.read_memory(link / PAGE * PAGE, &mut table).is_err() {
                let what = format!("the table at {link:#x} is not in memory");
                self.component.violation(system, what);
                return Mapping::Blocked;
            }
            let entry = |n: usize| u64::from_le_bytes(std::array::from_fn(|i| table[8 * n + i]));
            entries.extend((0..PAGES_PER_TABLE).map(entry));
            link = entry(NEXT_TABLE);
        }
        Mapping::Pages {
            base: pair(INADDRLO),
            entries: entries.into(),
        }
    }
}
