// SPDX-License-Identifier: GPL-2.0

//! A programmable funnel with eight inputs.

use crate::component::{Component, Identity};
use crate::faults::Faults;
use crate::System;

pub const PORTS: usize = 8;

const CONTROL: u32 = 0x000;
const PRIORITY: u32 = 0x004;

pub struct Funnel {
    component: Component,
    control: u32,
    priority: u32,
}

impl Funnel {
    pub fn new(name: String, faults: &Faults) -> Self {
        let identity = Identity {
            pid: 0x000b_b908,
            devtype: 0x12,
            devid: 0x30 | PORTS as u32,
            devarch: 0,
        };
        Self {
            component: Component::new(name, identity, faults),
            control: 0x300,
            priority: 0,
        }
    }

    /// A disabled port discards its input, and passes no flush to its source.
    pub fn passes(&self, port: usize) -> bool {
        (self.control >> port) & 1 != 0
    }

    pub fn read(&self, offset: u32) -> u32 {
        match offset {
            CONTROL => self.control,
            PRIORITY => self.priority,
            _ => self.component.read(offset),
        }
    }

    pub fn write(&mut self, system: &mut impl System, offset: u32, value: u32) {
        if self.component.intercept_write(system, offset, value) {
            return;
        }
        match offset {
            CONTROL => self.control = value & 0xfff,
            PRIORITY => self.priority = value & 0xff_ffff,
            _ => self.component.reject_unknown(system, offset),
        }
    }
}
