// SPDX-License-Identifier: GPL-2.0

//! Wakes the held task that watches for room as soon as the reader has gone to sleep.
//!
//! Nothing signals that the reader has freed space, so the lookout polls, and the CPU would idle
//! for the rest of a nap. This only shortens naps: it serves one recording at a time, watches only
//! the reader's first thread, and loses a wake-up that comes just before the nap.

use crate::os::{
    raw_lock::{new_raw_lock, RawLock},
    task::Process,
};
use kernel::{prelude::*, sync::aref::ARef, task::Task};

struct Watch {
    lookout: ARef<Task>,
    reader: Process,
    /// How often the reader had slept when the nap began.
    sleeps: usize,
}

#[pin_data]
pub(super) struct Alarm {
    #[pin]
    watch: RawLock<Option<Watch>>,
}

impl Alarm {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            watch <- new_raw_lock!(None, c"sluice_alarm"),
        })
    }

    /// Runs `nap`, which [`Alarm::check`] ends once `reader` has gone to sleep.
    pub(super) fn watch(&self, reader: &Process, nap: impl FnOnce()) {
        let mut watch = self.watch.lock();
        if watch.is_some() {
            drop(watch);
            return nap();
        }
        *watch = Some(Watch {
            lookout: ARef::from(&**current!()),
            reader: reader.clone(),
            sleeps: reader.sleeps(),
        });
        drop(watch);

        nap();

        let own = self.watch.lock().take();
        drop(own);
    }

    /// Called by a CPU that is about to idle.
    pub(super) fn check(&self) {
        let watch = self.watch.lock();
        if let Some(watch) = (watch.as_ref()).filter(|watch| watch.reader.sleeps() != watch.sleeps)
        {
            watch.lookout.wake_up();
        }
    }
}
