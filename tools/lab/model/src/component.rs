// SPDX-License-Identifier: GPL-2.0

//! The management registers of every CoreSight component: identity, lock and claim tags.

use std::fmt::Display;

use crate::faults::Faults;
use crate::System;

const ITCTRL: u32 = 0xf00;
pub const CLAIMSET: u32 = 0xfa0;
pub const CLAIMCLR: u32 = 0xfa4;
const LAR: u32 = 0xfb0;
const LSR: u32 = 0xfb4;
pub const AUTHSTATUS: u32 = 0xfb8;
pub const DEVARCH: u32 = 0xfbc;
pub const DEVID: u32 = 0xfc8;
const DEVTYPE: u32 = 0xfcc;
const PIDR4: u32 = 0xfd0;
const PIDR0: u32 = 0xfe0;
const CIDR0: u32 = 0xff0;

const UNLOCK_KEY: u32 = 0xc5ac_ce55;
const CORESIGHT_CLASS: u32 = 0xb105_900d;
const ARM_CONTINUATION_CODE: u32 = 4;
const NON_SECURE_DEBUG_ENABLED: u32 = 0xf;
const ALL_TAGS: u32 = 0xf;
const DEBUGGER_TAG: u32 = 1;

#[derive(Clone, Copy)]
pub struct Identity {
    pub pid: u32,
    pub devtype: u32,
    pub devid: u32,
    pub devarch: u32,
}

pub struct Component {
    name: String,
    pub identity: Identity,
    locked: bool,
    tags: u32,
    debugged: bool,
}

impl Component {
    pub fn new(name: String, identity: Identity, faults: &Faults) -> Self {
        let debugged = faults.debugger_claims.contains(&name);
        Self {
            name,
            identity,
            locked: true,
            tags: if debugged { DEBUGGER_TAG } else { 0 },
            debugged,
        }
    }

    /// System registers have no software lock.
    pub fn without_lock(mut self) -> Self {
        self.locked = false;
        self
    }

    /// A debugger would claim it again.
    pub fn lose_power(&mut self) {
        self.locked = true;
        self.tags &= u32::from(self.debugged) * DEBUGGER_TAG;
    }

    pub fn violation(&self, system: &mut impl System, what: impl Display) {
        system.violation(format!("{}: {what}", self.name));
    }

    pub fn reject_write(&self, system: &mut impl System, offset: u32, why: impl Display) {
        self.violation(system, format_args!("write to {offset:#05x} {why}"));
    }

    pub fn reject_unknown(&self, system: &mut impl System, offset: u32) {
        self.reject_write(system, offset, "which is not a writable register");
    }

    pub fn locked(&self) -> bool {
        self.locked
    }

    /// Reads a register that the device itself does not have. Reserved ones read as zero.
    pub fn read(&self, offset: u32) -> u32 {
        let byte_of = |id: u32| (id >> (offset % 16 * 2)) & 0xff;
        match offset {
            CLAIMSET => ALL_TAGS,
            CLAIMCLR => self.tags,
            LSR => 1 | (u32::from(self.locked) << 1),
            AUTHSTATUS => NON_SECURE_DEBUG_ENABLED,
            DEVARCH => self.identity.devarch,
            DEVID => self.identity.devid,
            DEVTYPE => self.identity.devtype,
            PIDR4 => ARM_CONTINUATION_CODE,
            PIDR0..CIDR0 => byte_of(self.identity.pid),
            CIDR0.. => byte_of(CORESIGHT_CLASS),
            _ => 0,
        }
    }

    /// Returns false if the write is allowed and is for the device itself to handle.
    pub fn intercept_write(&mut self, system: &mut impl System, offset: u32, value: u32) -> bool {
        match offset {
            LAR => self.locked = value != UNLOCK_KEY,
            _ if self.locked => self.reject_write(system, offset, "while locked"),
            CLAIMSET => self.tags |= value & ALL_TAGS,
            CLAIMCLR if self.debugged && value & DEBUGGER_TAG != 0 => {
                self.violation(system, "the debugger's claim tag was cleared");
            }
            CLAIMCLR => self.tags &= !value,
            _ if self.debugged => self.reject_write(system, offset, "while a debugger owns it"),
            ITCTRL if value == 0 => {}
            _ => return false,
        }
        true
    }
}
