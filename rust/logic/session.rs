// SPDX-License-Identifier: GPL-2.0

//! What the CPUs of one session share: whether its reader is still worth waiting for.
//!
//! A CPU takes the lock only if its ring is low or the reader has timed out.

use super::{
    primitives::{Advice, Atomic, Kernel, Locker},
    time::Nanos,
};

/// A flag that any CPU can read without a lock.
pub(crate) struct Flag<K: Kernel>(K::Atomic);

impl<K: Kernel> Flag<K> {
    fn new() -> Self {
        Self(K::Atomic::zero())
    }

    /// Returns whether it is set.
    fn is_set(&self) -> bool {
        self.0.get() != 0
    }

    /// Sets it, and returns whether it was clear.
    pub(crate) fn set(&self) -> bool {
        !self.is_set() && self.0.swap(1) == 0
    }
}

/// The reader's progress through one ring. It changes only under its session's lock.
pub(crate) struct Progress<K: Kernel> {
    /// The furthest tail seen. A reader that moves its tail back and forth frees nothing.
    tail: K::Atomic,
    /// The session's count of timeouts when the ring was last seen.
    timeouts: K::Atomic,
}

impl<K: Kernel> Progress<K> {
    /// Describes a ring of which nothing has been read.
    pub(crate) fn new() -> Self {
        Self {
            tail: K::Atomic::zero(),
            timeouts: K::Atomic::zero(),
        }
    }
}

/// The part of a [`Session`] that is under its lock.
#[derive(Debug, Default)]
pub(crate) struct Waiters {
    /// Whether some throttled task is polling for room on behalf of all.
    has_poller: bool,
    /// Since when tasks have waited without seeing the reader free anything.
    stalled_since: Option<Nanos>,
    timeouts: u64,
    /// How long the last poller slept in all.
    last_wait: Nanos,
}

/// What a task that is waiting for the reader learns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReaderState {
    /// The reader has freed nothing for this long.
    Stalled(Nanos),
    /// That is now too long.
    TimedOut,
    /// Another task has found that first.
    TimedOutEarlier,
}

/// One process's recording.
pub(crate) struct Session<K: Kernel> {
    waiters: K::Lock<Waiters>,
    /// The reader has freed nothing since a timeout.
    timed_out: Flag<K>,
    /// The watermark interrupt has let a chunk overflow.
    pub(crate) irq_was_late: Flag<K>,
    /// A bus error has stopped the sink, and raised no interrupt.
    pub(crate) stopped_silently: Flag<K>,
    /// The log says that one of those has happened.
    pub(crate) irq_failure_logged: Flag<K>,
    /// The log says that the timer may be too slow.
    pub(crate) pace_logged: Flag<K>,
}

impl<K: Kernel> Session<K> {
    /// Begins a session.
    pub(crate) fn new(waiters: K::Lock<Waiters>) -> Self {
        Self {
            waiters,
            timed_out: Flag::new(),
            irq_was_late: Flag::new(),
            stopped_silently: Flag::new(),
            irq_failure_logged: Flag::new(),
            pace_logged: Flag::new(),
        }
    }

    /// Returns why the timer has taken over from the interrupt, if it has.
    pub(crate) fn irq_failure(&self) -> Option<Advice> {
        let is_late = self.irq_was_late.is_set().then_some(Advice::LateIrq);
        is_late.or(self.stopped_silently.is_set().then_some(Advice::BusError))
    }

    /// Returns whether the reader has freed nothing since a timeout.
    pub(crate) fn has_timed_out(&self) -> bool {
        self.timed_out.is_set()
    }

    /// Notes that the reader of `ring` has reached `tail`. After a timeout that must be `is_fresh`,
    /// since an old handle hides earlier reads that would later pass for new ones.
    pub(crate) fn note_tail(
        &self,
        cpu: &impl Locker<Kernel = K>,
        ring: &Progress<K>,
        tail: usize,
        is_fresh: bool,
    ) {
        cpu.locked(&self.waiters, |waiters| {
            if self.has_timed_out() && !is_fresh {
                return;
            }
            // A ring that was not seen since the timeout may have been read before it.
            let was_seen = ring.timeouts.swap(waiters.timeouts) == waiters.timeouts;
            if (tail as u64).wrapping_sub(ring.tail.get()) as i64 > 0 {
                ring.tail.swap(tail as u64);
                waiters.stalled_since = None;
                if was_seen {
                    self.timed_out.0.swap(0);
                }
            }
        });
    }

    /// Times the reader, for a task that is waiting for room.
    pub(crate) fn time_reader(&self, cpu: &impl Locker<Kernel = K>, timeout: Nanos) -> ReaderState {
        cpu.locked(&self.waiters, |waiters| {
            if self.has_timed_out() {
                return ReaderState::TimedOutEarlier;
            }
            let now = cpu.now();
            let stalled = now.saturating_sub(*waiters.stalled_since.get_or_insert(now));
            if stalled < timeout {
                return ReaderState::Stalled(stalled);
            }
            self.timed_out.set();
            waiters.stalled_since = None;
            waiters.timeouts = waiters.timeouts.wrapping_add(1);
            ReaderState::TimedOut
        })
    }

    /// Makes the current task the one that polls, unless there is one. If it did, returns how
    /// long the last one slept.
    pub(crate) fn start_polling(&self, cpu: &impl Locker<Kernel = K>) -> Option<Nanos> {
        cpu.locked(&self.waiters, |waiters| {
            (!core::mem::replace(&mut waiters.has_poller, true)).then_some(waiters.last_wait)
        })
    }

    /// Ends that. The caller must then wake the other tasks, so that one of them takes over.
    pub(crate) fn stop_polling(&self, cpu: &impl Locker<Kernel = K>, slept: Nanos) {
        cpu.locked(&self.waiters, |waiters| {
            (waiters.has_poller, waiters.last_wait) = (false, slept);
            waiters.stalled_since = None;
        });
    }
}
