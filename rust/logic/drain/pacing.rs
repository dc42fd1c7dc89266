// SPDX-License-Identifier: GPL-2.0

//! Sets the timers.

use super::{Drain, Slots};
use crate::logic::{
    collector::{Collector, Level},
    pace,
    port::{Cpu, Nanos},
};

impl<C: Collector, S: Slots> Drain<C, S> {
    /// Returns the time within which the fill level must be looked at again.
    pub(super) fn period(&self, level: Level) -> Nanos {
        match (self.flow.drain_period(), level) {
            (Some(period), _) => period,
            (None, Level::Stuck) => pace::RETRY_PERIOD,
            (None, _) => {
                let fill = self.fill(level);
                let safe = pace::period(self.fill_limit().saturating_sub(fill));
                if C::IN_PLACE || self.interrupt.connected || self.sources.any_absent() {
                    safe
                } else {
                    safe.min(self.loudness.period(fill))
                }
            }
        }
    }

    /// Sets this CPU's next tick, and has the others set theirs anew if they are now too late.
    pub(super) fn keep_pace(&mut self, cpu: &mut impl Cpu, level: Level) {
        if self.rendezvous.is_open() {
            return cpu.kick(cpu.id());
        }
        let limit = self.fill_limit();
        if limit < core::mem::replace(&mut self.paced_for, limit) {
            self.kick_others(cpu);
        }
        self.arm(cpu, self.period(level));
    }

    /// The same outside a tick, where the timer that this replaces may have been about to fire.
    pub(super) fn rejoin_pace(&mut self, cpu: &mut impl Cpu, level: Level) {
        self.keep_pace(cpu, level);
        let is_late = level != Level::Stuck && self.is_due(cpu, level);
        if is_late || self.interrupt.needs_unmasking() {
            cpu.kick(cpu.id());
        }
    }

    pub(super) fn arm(&mut self, cpu: &mut impl Cpu, period: Nanos) {
        if let Some(source) = self.sources.get_mut(cpu.id()) {
            cpu.arm(source.ticker.delay(cpu.now(), period));
        }
    }

    /// Returns the fill level at which the capture is due, if there is a source.
    pub(super) fn due_level(&self) -> Option<usize> {
        if C::IN_PLACE {
            let own = self.sources.iter().next()?;
            Some(own.ring.quantum_in_place(self.collector.buffer_size()))
        } else {
            self.sources.quantum()
        }
    }

    /// Returns the fill level that the capture must not exceed.
    fn fill_limit(&self) -> usize {
        // A short ring is beyond saving by a timer, but another may take its trace.
        (self.sources.iter())
            .filter(|source| !source.is_short())
            .min_by_key(|source| source.room)
            .or_else(|| self.sources.roomiest())
            .map_or(0, |source| {
                let in_buffer = self
                    .collector
                    .buffer_size()
                    .saturating_sub(source.ring.quantum());
                source.ring.fill_limit(source.room).min(in_buffer)
            })
    }
}
