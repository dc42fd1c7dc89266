// SPDX-License-Identifier: GPL-2.0

//! A programmable replicator.

use crate::component::{Component, Identity};
use crate::faults::Faults;
use crate::System;

const IDFILTER0: u32 = 0x000;
const IDFILTER1: u32 = 0x004;

pub struct Replicator {
    component: Component,
    filters: [u8; 2],
}

impl Replicator {
    pub fn new(name: String, faults: &Faults) -> Self {
        let identity = Identity {
            pid: 0x000b_b909,
            devtype: 0x22,
            devid: 2,
            devarch: 0,
        };
        Self {
            component: Component::new(name, identity, faults),
            filters: [0; 2],
        }
    }

    /// Whether `output` carries this ID. Each filter bit discards sixteen IDs.
    pub fn passes(&self, output: usize, id: u8) -> bool {
        (self.filters[output] >> (id / 16)) & 1 == 0
    }

    pub fn read(&self, offset: u32) -> u32 {
        match offset {
            IDFILTER0 | IDFILTER1 => self.filters[offset as usize / 4].into(),
            _ => self.component.read(offset),
        }
    }

    pub fn write(&mut self, system: &mut impl System, offset: u32, value: u32) {
        if self.component.intercept_write(system, offset, value) {
            return;
        }
        match offset {
            IDFILTER0 | IDFILTER1 => self.filters[offset as usize / 4] = value as u8,
            _ => self.component.reject_unknown(system, offset),
        }
    }
}
