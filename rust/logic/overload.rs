// SPDX-License-Identifier: GPL-2.0

//! Keeps the driver from taking over a CPU on which everything is slow.
//!
//! Between virtual CPUs that the host keeps preempting, each turn at the sink's lock can take a
//! time slice. A round of ticks then outlasts a capture, each round calls for the next, and no CPU
//! leaves its interrupts again. Such a CPU *rests*: it ignores its timer and its kicks for a while.
//! Its tasks are held meanwhile. If they cannot be, the loss is flagged, as for any late CPU.

use super::port::Nanos;

/// A visit to the driver counts from this length, which no copy or rendezvous reaches.
const LONG_VISIT: Nanos = 2_000_000;

/// The most that one visit counts for, so that one stall of the CPU brings no rest.
const MAX_CHARGE: Nanos = 10_000_000;

/// The debt that brings a rest, and the length of the rest.
const REST: Nanos = 3 * MAX_CHARGE;

/// Time spent elsewhere pays off this many times as much debt.
const REPAYMENT: u64 = 8;

/// How much of one CPU the driver's interrupts have been taking.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    /// When the last visit ended, or when the rest will.
    pub(crate) away_from: Nanos,
    pub(crate) debt: Nanos,
}

impl Load {
    /// Returns what is left of a rest, if there is one.
    pub(crate) fn rest(&self, now: Nanos) -> Option<Nanos> {
        self.away_from.checked_sub(now).filter(|&left| left > 0)
    }

    /// Notes a visit from `start` to `end`.
    pub(crate) fn visit(&mut self, start: Nanos, end: Nanos) {
        let away = start.saturating_sub(self.away_from);
        self.debt = self.debt.saturating_sub(away.saturating_mul(REPAYMENT));
        self.away_from = end;

        let length = end.saturating_sub(start);
        if length >= LONG_VISIT {
            self.debt = self.debt.saturating_add(length.min(MAX_CHARGE));
        }
        if self.debt >= REST {
            self.debt = 0;
            self.away_from = end.saturating_add(REST);
        }
    }
}
