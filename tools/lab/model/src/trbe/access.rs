// SPDX-License-Identifier: GPL-2.0

//! Reads and writes of the TRBE's registers, and the rules for them.

use super::regs::*;
use super::{Trbe, LINE};
use crate::System;

const LIMITR_FIELDS: u64 = PAGE_MASK | PHYSICAL | TRIGGER_MODE | FILL_MODE | ENABLE;
const SR_FIELDS: u64 =
    SR_CAUSE | SR_IRQ | SR_TRIGGERED | SR_WRAPPED | SR_EXTERNAL_ABORT | SR_STOPPED;

/// A write that no ISB or exception has followed yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unsynchronised {
    Disable,
    Setting,
}

impl Trbe {
    pub fn read(&mut self, system: &mut impl System, register: u32) -> u64 {
        if register == IDR {
            let owner = u64::from(self.build.owned_elsewhere) * IDR_OWNED_ELSEWHERE;
            return u64::from(LINE.ilog2()) | IDR_UPDATES_FLAGS | owner;
        }
        if self.traps(system, register) {
            return 0;
        }
        let idle = !self.enabled();
        match register {
            LIMITR => self.limitr,
            PTR if self.build.stale_pointer && !idle => self.pointer.written,
            PTR => self.pointer.read(idle),
            BASER => self.base,
            SR => self.status,
            MAR => self.attributes,
            TRG => self.count.read(idle),
            _ => 0,
        }
    }

    pub fn write(&mut self, system: &mut impl System, register: u32, value: u64) {
        if self.traps(system, register) {
            return;
        }
        if register == LIMITR {
            return self.write_limit(system, value & LIMITR_FIELDS);
        }
        let name = name(register);
        if self.enabled() {
            return self.violation(system, format_args!("write to {name} while enabled"));
        }
        if self.unsynchronised.replace(Unsynchronised::Setting) == Some(Unsynchronised::Disable) {
            self.violation(
                system,
                format_args!("write to {name} with no ISB since the disable"),
            );
        }
        match register {
            PTR => self.pointer.write(value),
            BASER => self.base = value & PAGE_MASK,
            SR => self.status = value & SR_FIELDS,
            MAR => self.attributes = value & 0x3ff,
            TRG => self.count.write(value & u64::from(u32::MAX)),
            _ => self.violation(system, format_args!("write to {name}, which is read-only")),
        }
    }

    /// The core has run an ISB, or taken or left an exception.
    pub fn synchronise(&mut self) {
        self.unsynchronised = None;
    }

    /// Whether the unit needs to hear of the next [`Self::synchronise`].
    pub fn awaits_synchronisation(&self) -> bool {
        self.unsynchronised.is_some()
    }

    fn traps(&self, system: &mut impl System, register: u32) -> bool {
        if self.build.owned_elsewhere {
            let name = name(register);
            self.violation(
                system,
                format_args!("access to {name}, which a higher level owns"),
            );
        }
        self.build.owned_elsewhere
    }

    fn write_limit(&mut self, system: &mut impl System, value: u64) {
        match (self.enabled(), value & ENABLE != 0) {
            (true, true) if value != self.limitr => {
                self.violation(system, "write to TRBLIMITR while enabled");
            }
            (true, false) => {
                self.limitr = value;
                self.unsynchronised = Some(Unsynchronised::Disable);
                self.forget_trace();
            }
            (false, true) => {
                self.limitr = value;
                self.check_start(system);
            }
            _ => self.limitr = value,
        }
    }

    fn check_start(&mut self, system: &mut impl System) {
        if self.unsynchronised == Some(Unsynchronised::Setting) {
            self.violation(
                system,
                "enabled with no ISB since its registers were written",
            );
        }
        if self.stopped() {
            return;
        }
        if let Some(flaw) = self.flaw() {
            let (base, pointer, limitr) = (self.base, self.pointer.value, self.limitr);
            let count = self.count.value;
            self.violation(
                system,
                format_args!(
                    "enabled with {flaw}: TRBBASER {base:#x}, TRBPTR {pointer:#x}, \
                     TRBLIMITR {limitr:#x}, TRBTRG {count:#x}"
                ),
            );
            // Hardware could write anywhere. The run has failed; keep the guest alive to say so.
            self.status |= SR_STOPPED;
        }
    }

    fn flaw(&self) -> Option<&'static str> {
        let (fill, trigger) = (self.limitr & FILL_MODE, self.limitr & TRIGGER_MODE);
        if !(self.base..self.limit()).contains(&self.pointer.value)
            || (self.base ^ self.limit()) >> 56 != 0
        {
            Some("its pointer out of range")
        } else if self.pointer.unusable {
            Some("a pointer that is misaligned or left by an external abort")
        } else if self.count.unusable && trigger != IGNORE_TRIGGER {
            Some("a misaligned trigger count")
        } else if !matches!(fill, FILL | WRAP | CIRCULAR)
            || !matches!(trigger, STOP_ON_TRIGGER | IRQ_ON_TRIGGER | IGNORE_TRIGGER)
        {
            Some("a reserved mode")
        } else {
            None
        }
    }
}
