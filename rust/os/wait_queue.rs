// SPDX-License-Identifier: GPL-2.0

//! A queue of sleeping tasks, which a hard interrupt can wake even on `PREEMPT_RT`.

use super::{
    compat::{lock_class, AtomicFlag},
    ffi, task,
};
use kernel::{
    c_str,
    prelude::*,
    sync::atomic::{Full, Relaxed},
    types::Opaque,
};

/// A simple wait queue. The `kernel` crate's `CondVar` takes a lock that may sleep.
#[pin_data]
pub(crate) struct WaitQueue {
    #[pin]
    head: Opaque<ffi::swait_queue_head>,
    is_closed: AtomicFlag,
}

// SAFETY: A wait queue can be used on any CPU.
unsafe impl Send for WaitQueue {}
// SAFETY: A wait queue locks itself.
unsafe impl Sync for WaitQueue {}

impl WaitQueue {
    /// Creates an empty one.
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            head <- Opaque::ffi_init(|slot| {
                let (name, key) = (c_str!("sluice_sleepers").as_char_ptr(), kernel::static_lock_class!());
                // SAFETY: `slot` is writable, and the name and the key are static.
                unsafe { ffi::__init_swait_queue_head(slot, name, lock_class(key)) }
            }),
            is_closed: AtomicFlag::new(false),
        })
    }

    /// Joins the queue, calls `joined`, and sleeps unless the queue is closed. A signal that needs
    /// no handler ends the sleep. One that does ends it only as it arrives.
    pub(crate) fn sleep(&self, joined: impl FnOnce()) {
        let _hidden = task::hide_handled_signals();
        let (head, entry) = (self.head.get(), Opaque::<ffi::swait_queue>::uninit());
        // SAFETY: `entry` is initialised first, and stays in place until `finish_swait` has taken
        // it off the queue.
        unsafe {
            ffi::sluice_init_list_head(&raw mut (*entry.get()).task_list);
            ffi::prepare_to_swait_exclusive(head, entry.get(), ffi::TASK_INTERRUPTIBLE as c_int);
            if !self.is_closed.load(Relaxed) {
                joined();
                ffi::schedule();
            }
            ffi::finish_swait(head, entry.get());
        }
    }

    /// Returns whether it has any task. This sees one whose `joined` has dropped a lock that the
    /// caller now holds.
    pub(crate) fn has_sleepers(&self) -> bool {
        // SAFETY: The queue is initialised.
        unsafe { ffi::sluice_swait_active(self.head.get()) }
    }

    /// Wakes the first task. Not under the scheduler's locks.
    pub(crate) fn wake_one(&self) {
        // SAFETY: The queue is initialised.
        unsafe { ffi::swake_up_one(self.head.get()) }
    }

    /// Ends every sleep, now and later. Interrupts must be on.
    pub(crate) fn close(&self) {
        self.is_closed.xchg(true, Full);
        // SAFETY: The queue is initialised.
        unsafe { ffi::swake_up_all(self.head.get()) }
    }
}
