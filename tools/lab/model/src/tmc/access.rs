// SPDX-License-Identifier: GPL-2.0

//! What software may read and write in each state of the TMC.

use super::regs::*;
use super::{Kind, State, Tmc};
use crate::formatter::FRAME;
use crate::System;

const FFCR_WRITABLE: u32 = 0x3773;
const RURP_MAX: u32 = 0x10_0000;

fn flag(bit: u32, set: bool) -> u32 {
    u32::from(set) * bit
}

impl Tmc {
    pub fn read(&mut self, system: &mut impl System, offset: u32) -> u32 {
        match offset {
            CTL => self.enabled().into(),
            STS => self.status(),
            RRD => self.read_data(system),
            CBUFLEVEL if self.stale_level && self.state == State::Running => 0,
            CBUFLEVEL => self.level_in_words(self.level()),
            LBUFLEVEL => {
                let peak = self.peak_level;
                self.peak_level = self.level();
                self.level_in_words(peak)
            }
            FFSR => flag(FFSR_FLUSHING, self.flush.is_some()) | flag(FFSR_STOPPED, self.drained()),
            FFCR => {
                let manual = self.flush.is_some_and(|flush| flush.manual)
                    || self.queued_flush_is_manual == Some(true);
                self.ffcr | flag(FFCR_FLUSH_MANUALLY, manual)
            }
            _ => {
                // Pointers are undefined during a circular capture. Stale ones look most valid.
                let circular = self.settings.mode() == MODE_CIRCULAR;
                if self.state == State::Stopped || self.enabled() && !circular {
                    self.publish_pointers();
                }
                self.settings
                    .read(offset)
                    .unwrap_or_else(|| self.component.read(offset))
            }
        }
    }

    pub fn write(&mut self, system: &mut impl System, offset: u32, value: u32) {
        if self.component.intercept_write(system, offset, value) {
            return;
        }
        let stopped_etf = self.kind == Kind::Etf && self.state == State::Stopped;
        match offset {
            CTL if value & 1 == 0 => self.disable(system),
            CTL if self.enabled() => {}
            CTL if self.state == State::Disabled => self.enable(system),
            STS if self.state == State::Disabled => self.write_status(value),
            STS if self.state == State::Stopped && value & STS_MEM_ERR != 0 => {
                self.memory_error = false;
            }
            FFCR => self.write_ffcr(system, value),
            RURP if self.kind == Kind::Etr600 => self.release(system, value),
            // Linux skips an ETF's oldest trace this way, on real boards too.
            RRP if stopped_etf => self.ring.seek(u64::from(value) & !(FRAME as u64 - 1)),
            RRPHI if stopped_etf => {}
            CTL | STS => self.reject_in_this_state(system, offset),
            _ if self.settings.read(offset).is_none() => {
                self.component.reject_unknown(system, offset);
            }
            _ if self.state == State::Disabled => self.settings.write(offset, value),
            _ => self.reject_in_this_state(system, offset),
        }
    }

    fn reject_in_this_state(&self, system: &mut impl System, offset: u32) {
        let why = format!("while {}", self.state.name());
        self.component.reject_write(system, offset, why);
    }

    fn status(&self) -> u32 {
        flag(STS_FULL, self.full)
            | flag(STS_TRIGGERED, self.triggered)
            | flag(
                STS_READY,
                matches!(self.state, State::Disabled | State::Stopped),
            )
            | flag(STS_FT_EMPTY, self.drained())
            | flag(STS_EMPTY, self.enabled() && self.level() == 0)
            | flag(STS_MEM_ERR, self.memory_error)
    }

    fn write_status(&mut self, value: u32) {
        self.memory_error &= value & STS_MEM_ERR == 0;
        if self.kind == Kind::Etr600 {
            self.full = value & STS_FULL != 0;
        }
    }

    fn level_in_words(&self, bytes: u64) -> u32 {
        if self.enabled() && !self.settings.scattered() {
            (bytes / 4) as u32
        } else {
            0
        }
    }

    fn write_ffcr(&mut self, system: &mut impl System, value: u32) {
        let new = value & FFCR_WRITABLE & !FFCR_FLUSH_MANUALLY;
        let changed = new ^ self.ffcr;
        let frozen = match self.state {
            State::Disabled => 0,
            State::Running => !FFCR_STOP_ON_FLUSH,
            _ => FFCR_FORMAT | FFCR_INSERT_TRIGGERS,
        };
        if changed & frozen != 0 {
            return self.reject_in_this_state(system, FFCR);
        }
        self.ffcr = new;
        if value & FFCR_FLUSH_MANUALLY != 0 && self.state == State::Running {
            if changed & new & FFCR_STOP_ON_FLUSH != 0 {
                self.component
                    .violation(system, "StopOnFl and FlushMan were set by one write");
            }
            self.request_flush(system, true);
        }
    }

    fn read_data(&mut self, system: &mut impl System) -> u32 {
        let allowed = match self.settings.mode() {
            MODE_CIRCULAR => self.state == State::Stopped,
            MODE_SOFTWARE_FIFO_1 => self.enabled(),
            _ => false,
        };
        self.land(system);
        if !allowed || self.memory_error {
            let what = format!(
                "read of RRD while {} in mode {}, with MemErr {}",
                self.state.name(),
                self.settings.mode(),
                u8::from(self.memory_error)
            );
            self.component.violation(system, what);
            return RRD_EMPTY;
        }
        if self.ring.level() == 0 {
            return RRD_EMPTY;
        }
        let Ok(word) = self.ring.oldest_word(system) else {
            self.stray_access(system, self.ring.read_pointer());
            return RRD_EMPTY;
        };
        self.ring.consume(4);
        self.level_changed();
        word
    }

    fn release(&mut self, system: &mut impl System, bytes: u32) {
        if !self.enabled() || self.settings.mode() != MODE_SOFTWARE_FIFO_2 {
            return;
        }
        let level = self.ring.level();
        if !(1..=RURP_MAX).contains(&bytes) || bytes % FRAME as u32 != 0 || level < bytes.into() {
            let what = format!("RURP cannot release {bytes} bytes of {level}");
            return self.component.violation(system, what);
        }
        self.ring.consume(bytes.into());
        self.level_changed();
    }
}
