// SPDX-License-Identifier: GPL-2.0

//! One CPU's drain timer, and what it learns of the CPU's speed and of the trace's rate.

use super::{budget::Next, primitives::Cpu, time::Nanos};

/// No CPU gets out of an interrupt much sooner.
const MIN_PERIOD: Nanos = 3_000;

/// Lets the estimate of the latency grow from 0.
const LATENCY_STEP: Nanos = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Armed {
    #[default]
    No,
    ToPoll(Nanos),
    ToAgeOut(Nanos),
}

/// The timer of one stream.
#[derive(Debug, Default)]
pub(crate) struct Timer {
    armed: Armed,
    /// The time from the timer's expiry to its handler.
    latency: Nanos,
    /// The same on an idle CPU. That may have to wake first, so it must not set a task's pace.
    idle_latency: Nanos,
    /// When the timer was last set, and how many bytes were pending then.
    last: (Nanos, usize),
    /// The recent rate in MB/s. It outlasts a stop, since the same program often comes back.
    pub(crate) rate: u64,
}

impl Timer {
    /// Notes that a poll began at `now`.
    ///
    /// The estimate falls at once and rises slowly, so a few spells with interrupts off are not
    /// taken for a slow CPU. Returns whether it has caught up.
    pub(crate) fn note_poll(&mut self, now: Nanos, is_idle: bool) -> bool {
        let latency = match is_idle {
            true => &mut self.idle_latency,
            false => &mut self.latency,
        };
        let (Armed::ToPoll(expiry), old) = (self.armed, *latency) else {
            return false;
        };
        now.checked_sub(expiry).is_some_and(|lateness| {
            *latency = lateness.min(old.saturating_add((old / 32).max(LATENCY_STEP)));
            *latency == lateness
        })
    }

    /// Returns the shortest period that lets the interrupted code run. The way out of an interrupt
    /// is about as long as the way in, so this leaves it about half of the CPU.
    pub(crate) fn min_period(&self, is_idle: bool) -> Nanos {
        let latency = match is_idle {
            true => self.idle_latency.max(self.latency),
            false => self.latency,
        };
        latency.saturating_mul(4).max(MIN_PERIOD)
    }

    /// Notes that the chunk has grown to `pending` at `now`. Returns whether a period has ended.
    ///
    /// Only that lowers the rate. A poll that cuts a period short may have come before the program
    /// could run, as when a throttled task wakes.
    pub(crate) fn measure(&mut self, now: Nanos, pending: usize) -> bool {
        let (then, before) = self.last;
        let bytes = pending.saturating_sub(before) as u64;
        let rate = (bytes.saturating_mul(1_000)).checked_div(now.saturating_sub(then));
        let has_ended = matches!(self.armed, Armed::ToPoll(at) | Armed::ToAgeOut(at) if at <= now);
        self.rate = (rate.unwrap_or(0)).max(if has_ended { 0 } else { self.rate });
        has_ended
    }

    /// Sets the timer, for a chunk that had `pending` bytes at `now`.
    pub(crate) fn set(&mut self, cpu: &impl Cpu, now: Nanos, pending: usize, next: Next) {
        self.last = (now, pending);
        let (Next::Poll(delay) | Next::AgeOut(delay)) = next;
        let expiry = now.saturating_add(delay);
        self.armed = match (next, self.armed) {
            // Early does no harm, and costs less than setting it at each context switch.
            (Next::AgeOut(_), Armed::ToAgeOut(old)) if now < old && old <= expiry => return,
            (Next::AgeOut(_), _) => Armed::ToAgeOut(expiry),
            (Next::Poll(_), _) => Armed::ToPoll(expiry),
        };
        cpu.start_timer(expiry);
    }

    /// Cancels the timer of a stream that has stopped, unless the next one can use it.
    pub(crate) fn stop(&mut self, cpu: &impl Cpu) {
        if matches!(self.armed, Armed::ToPoll(_)) {
            self.armed = Armed::No;
            cpu.cancel_timer();
        }
    }
}
