// SPDX-License-Identifier: GPL-2.0

//! Qualcomm's TMC Control Unit, which lets only chosen trace IDs into each of two ETRs.
//!
//! It has no public manual. This follows what Linux's `coresight-ctcu` and its binding say of it.

use crate::component::{Component, Identity};
use crate::faults::Faults;
use crate::System;

/// Four words for the first ETR, with a bit for each trace ID, and then four for the second.
pub const ATID: u32 = 0x0f8;
const ATID_END: u32 = ATID + 2 * 16;

pub(crate) struct Ctcu {
    component: Component,
    ids: [u32; 8],
}

impl Ctcu {
    pub fn new(name: String, faults: &Faults) -> Self {
        let identity = Identity {
            pid: 0,
            devtype: 0,
            devid: 0,
            devarch: 0,
        };
        Self {
            component: Component::new(name, identity, faults),
            ids: [0; 8],
        }
    }

    pub fn passes(&self, etr: usize, id: u8) -> bool {
        (self.ids[4 * etr + usize::from(id) / 32] >> (id % 32)) & 1 != 0
    }

    pub fn read(&self, offset: u32) -> u32 {
        match offset {
            ATID..ATID_END => self.ids[(offset - ATID) as usize / 4],
            _ => self.component.read(offset),
        }
    }

    pub fn write(&mut self, system: &mut impl System, offset: u32, value: u32) {
        if self.component.intercept_write(system, offset, value) {
            return;
        }
        match offset {
            ATID..ATID_END => self.ids[(offset - ATID) as usize / 4] = value,
            _ => self.component.reject_unknown(system, offset),
        }
    }
}
