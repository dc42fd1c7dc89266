// SPDX-License-Identifier: GPL-2.0

//! The watermark interrupt.
//!
//! It is a level that only a switch lowers, and the switch may be for another CPU to make. So the
//! handler masks the line, and a tick unmasks it once the level has fallen.

use super::{Drain, Slots};
use crate::logic::{
    collector::{Collector, Level},
    port::Cpu,
};

/// A line that is stuck high costs this many interrupts per capture, and no storm. More than one,
/// because the interrupt of a capture may arrive after the timer has ended it.
const MAX_UNMASKINGS: u8 = 4;

#[derive(Debug, Default)]
pub(super) struct Interrupt {
    /// Whether the watermark reaches the line during this recording.
    pub(super) connected: bool,
    masked: bool,
}

impl Interrupt {
    pub(super) fn needs_unmasking(&self) -> bool {
        self.connected && self.masked
    }
}

impl<C: Collector, S: Slots> Drain<C, S> {
    /// Handles the watermark interrupt, which the caller has masked. It may arrive on any CPU and
    /// at any time, so this touches no register.
    pub(crate) fn interrupted(&mut self, cpu: &mut impl Cpu) {
        self.interrupt.masked = true;
        self.kick_all(cpu);
    }

    /// Returns whether the capture has passed its watermark with the line masked.
    pub(super) fn has_missed_watermark(&self) -> bool {
        self.interrupt.needs_unmasking()
            && !self.collector.is_below_watermark()
            && self.collector.level() != Level::Stuck
    }

    /// Returns whether the caller is to unmask the line.
    pub(super) fn take_unmasking(&mut self) -> bool {
        let unmask = self.interrupt.needs_unmasking()
            && self.capture.unmaskings < MAX_UNMASKINGS
            && self.collector.is_below_watermark();
        if unmask {
            self.interrupt.masked = false;
            self.capture.unmaskings = self.capture.unmaskings.saturating_add(1);
        }
        unmask
    }
}
