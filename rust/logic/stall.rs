// SPDX-License-Identifier: GPL-2.0

//! Whom to hold, for how long, and when to give up on the reader.

use super::port::Nanos;
use core::ops::RangeInclusive;

/// The bounds of the first sleep of a held task.
const FIRST_NAP: RangeInclusive<Nanos> = 100_000..=2_000_000;

/// About the rate, in bytes per microsecond, at which a woken reader drains a ring.
const READING_RATE: u64 = 1_400;

/// The longest sleep of the task that watches for room.
const MAX_NAP: Nanos = 100_000_000;

/// The sleep of the other tasks. It only matters if the watching task is frozen.
const BACKSTOP_NAP: Nanos = 1_000_000_000;

/// For how long into a hold the reader's going to sleep ends a nap.
const MAX_WATCH: Nanos = 20_000_000;

/// Whether the task on a CPU can run user code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hold {
    /// It can, and its ring has room or nobody is to be held.
    Free,
    /// It must first pass through the scheduler, where it will be held or escape.
    Requested,
    /// It cannot.
    Held,
    /// It can, although its ring is short.
    Escaped,
}

/// What a task is doing, as far as that bears on holding it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Task {
    /// It is exiting, so it has no user instruction left.
    pub(crate) exiting: bool,
    /// A fatal signal is pending.
    pub(crate) killed: bool,
    /// A freezer is waiting for it.
    pub(crate) freezing: bool,
    /// It is a kernel thread, or a worker that stays in the kernel.
    pub(crate) kernel_thread: bool,
    /// It has a real-time or deadline priority, and must not wait on an ordinary reader.
    pub(crate) real_time: bool,
    /// It belongs to the process that mapped the ring, and would wait for itself.
    pub(crate) reader: bool,
}

impl Task {
    /// Returns whether it can ever run another user instruction.
    pub(crate) fn has_user_code_left(&self) -> bool {
        !(self.exiting || self.killed || self.kernel_thread)
    }

    /// Returns the state of a CPU that lets this task go on, or `None` if the task must sleep.
    pub(crate) fn exemption(&self) -> Option<Hold> {
        if !self.has_user_code_left() {
            Some(Hold::Held)
        } else if self.freezing || self.real_time || self.reader {
            Some(Hold::Escaped)
        } else {
            None
        }
    }
}

/// The reader's progress through one ring.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The furthest tail seen. A reader that moves its tail back and forth frees nothing.
    tail: usize,
    /// Since when the ring has been short with that tail.
    stalled_since: Option<Nanos>,
    /// The value of [`Patience::timeouts`] when the ring was last seen.
    timeouts: u32,
}

/// The outcome of a look at a ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// There is room, or waiting for it is futile.
    Run,
    /// The reader has freed nothing for this long.
    Wait(Nanos),
    /// The timeout has just expired.
    GiveUp,
}

/// Whether the reader of a recording is still worth waiting for.
#[derive(Debug, Default)]
pub(crate) struct Patience {
    exhausted: bool,
    timeouts: u32,
}

impl Patience {
    /// Returns whether the reader has done nothing since a timeout.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    /// Looks at a ring whose reader has reached `tail`. Returns whether its tasks are to wait.
    pub(crate) fn glance(&mut self, ring: &mut Progress, tail: usize, short: bool) -> bool {
        if (tail.wrapping_sub(ring.tail) as isize) > 0 {
            // A ring that was not seen since the timeout may have been read before it.
            self.exhausted &= ring.timeouts != self.timeouts;
            ring.tail = tail;
            ring.stalled_since = None;
        }
        ring.timeouts = self.timeouts;

        let must_wait = short && !self.exhausted;
        ring.stalled_since = ring.stalled_since.filter(|_| must_wait);
        must_wait
    }

    /// The same for a task that is waiting. Only that times the reader, since only that wakes it.
    pub(crate) fn observe(
        &mut self,
        ring: &mut Progress,
        tail: usize,
        short: bool,
        now: Nanos,
        timeout: Nanos,
    ) -> Verdict {
        if !self.glance(ring, tail, short) {
            return Verdict::Run;
        }
        let waited = now.saturating_sub(*ring.stalled_since.get_or_insert(now));
        if waited < timeout {
            return Verdict::Wait(waited);
        }
        self.exhausted = true;
        self.timeouts = self.timeouts.wrapping_add(1);
        ring.timeouts = self.timeouts;
        ring.stalled_since = None;
        Verdict::GiveUp
    }
}

/// Returns how long a held task sleeps before it looks at its ring again.
///
/// Nothing signals that the reader has freed space, so someone has to poll. Each look writes
/// switch records to perf's data ring, which the reader is not draining either. Hence the back-off,
/// and hence only one task, the `lookout`, polls; it wakes the others. perf frees nothing until it
/// has copied all that it found, so a look before it can have read the `unread` bytes would only
/// take its CPU.
pub(crate) fn nap(unread: usize, waited: Nanos, timeout: Nanos, lookout: bool) -> Nanos {
    let wanted = if lookout {
        let reading = (unread as u64).saturating_mul(1_000) / READING_RATE;
        let first = reading.max(*FIRST_NAP.start()).min(*FIRST_NAP.end());
        (waited / 2).max(first).min(MAX_NAP)
    } else {
        BACKSTOP_NAP
    };
    wanted.min(timeout.saturating_sub(waited))
}

/// Returns whether a lookout that has been `held` this long also looks when the reader goes to
/// sleep. That must end, since a reader can sleep often and drain neither ring.
pub(crate) fn watches_reader(held: Nanos) -> bool {
    held < MAX_WATCH
}
