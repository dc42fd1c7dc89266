// SPDX-License-Identifier: GPL-2.0

//! What the CPUs of one session share. None of it needs a lock.

use super::{
    primitives::{Advice, Atomic, Kernel},
    time::Nanos,
};

/// A flag that any CPU can read without a lock.
pub(crate) struct Flag<K: Kernel>(K::Atomic);

impl<K: Kernel> Flag<K> {
    fn new() -> Self {
        Self(K::Atomic::zero())
    }

    /// Returns whether it is set.
    pub(crate) fn is_set(&self) -> bool {
        self.0.get() != 0
    }

    /// Sets it, and returns whether it was clear.
    pub(crate) fn set(&self) -> bool {
        !self.is_set() && self.0.swap(1) == 0
    }

    /// Clears it, and returns whether it was set.
    pub(crate) fn take(&self) -> bool {
        self.is_set() && self.0.swap(0) != 0
    }
}

/// One process's recording.
pub(crate) struct Session<K: Kernel> {
    /// The reader has freed nothing since a timeout.
    pub(crate) timed_out: Flag<K>,
    /// That timeout is in no sink's counters yet.
    pub(super) timeout_uncounted: Flag<K>,
    /// A task that slept has found room since the watcher's last tick.
    pub(crate) task_found_room: Flag<K>,
    /// A look at the settings that began before this time is out of date.
    settings_changed: K::Atomic,
    /// The watermark interrupt has let a chunk overflow.
    pub(crate) irq_was_late: Flag<K>,
    /// A bus error has stopped the sink, and raised no interrupt.
    pub(crate) stopped_silently: Flag<K>,
    /// The log says that one of those has happened.
    pub(crate) irq_failure_logged: Flag<K>,
    /// The log says that the timer may be too slow.
    pub(crate) pace_logged: Flag<K>,
    /// An ETF has kept trace that was meant for the sink.
    pub(crate) was_diverted: Flag<K>,
    /// The log says so.
    pub(crate) diversion_logged: Flag<K>,
}

impl<K: Kernel> Session<K> {
    /// Begins a session.
    pub(crate) fn new() -> Self {
        Self {
            timed_out: Flag::new(),
            timeout_uncounted: Flag::new(),
            task_found_room: Flag::new(),
            settings_changed: K::Atomic::zero(),
            irq_was_late: Flag::new(),
            stopped_silently: Flag::new(),
            irq_failure_logged: Flag::new(),
            pace_logged: Flag::new(),
            was_diverted: Flag::new(),
            diversion_logged: Flag::new(),
        }
    }

    /// Returns why the timer has taken over from the interrupt, if it has.
    pub(crate) fn irq_failure(&self) -> Option<Advice> {
        let is_late = self.irq_was_late.is_set().then_some(Advice::LateIrq);
        is_late.or(self.stopped_silently.is_set().then_some(Advice::BusError))
    }

    /// Has the sleeping tasks look at the settings, which have just changed.
    pub(crate) fn note_settings(&self, now: Nanos) {
        self.settings_changed.swap(now.saturating_add(1));
    }

    /// Returns whether a task that was throttled at `time` might not be now, whatever its ring holds.
    pub(super) fn has_changed_since(&self, time: Nanos) -> bool {
        self.timed_out.is_set() || time < self.settings_changed.get()
    }
}
