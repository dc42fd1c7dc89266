// SPDX-License-Identifier: GPL-2.0

//! Wakes the held task that watches for room as soon as the reader has gone to sleep.
//!
//! Nothing signals that the reader has freed space, so the lookout polls, and the CPU would idle
//! for the rest of a nap. This only shortens naps: it serves one recording at a time, and a
//! wake-up that comes just before the nap is lost.

use crate::os::{
    raw_lock::{new_raw_lock, RawLock},
    task::Process,
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
    },
    task::Task,
};

#[pin_data]
pub(super) struct Alarm {
    /// The [`Process::key`] of the reader that `lookout` waits for, or 0. It spares the scheduler
    /// the lock.
    reader: Atomic<usize>,
    #[pin]
    lookout: RawLock<Option<ARef<Task>>>,
}

impl Alarm {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            reader: Atomic::new(0),
            lookout <- new_raw_lock!(None, c"sluice_alarm"),
        })
    }

    /// Runs `nap`, which is woken if `reader` leaves its CPU idle meanwhile.
    pub(super) fn watch(&self, reader: &Process, nap: impl FnOnce()) {
        let mut lookout = self.lookout.lock();
        if lookout.is_some() {
            drop(lookout);
            return nap();
        }
        *lookout = Some(ARef::from(&**current!()));
        self.reader.store(reader.key(), Relaxed);
        drop(lookout);

        nap();

        let mut lookout = self.lookout.lock();
        self.reader.store(0, Relaxed);
        let own = lookout.take();
        drop(lookout);
        drop(own);
    }

    /// Called when a thread of the process with `key` has left its CPU idle.
    pub(super) fn left_idle(&self, key: usize) {
        if key != 0 && key == self.reader.load(Relaxed) {
            self.lookout.lock().as_deref().map(Task::wake_up);
        }
    }
}
