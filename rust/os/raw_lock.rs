// SPDX-License-Identifier: GPL-2.0

//! A `raw_spinlock_t` that disables interrupts.
//!
//! perf calls a sink under raw locks, where the `kernel` crate's spinlocks would sleep on
//! `PREEMPT_RT`.

use super::ffi;
use kernel::{
    prelude::*,
    sync::lock::{Backend, Lock},
};

/// A lock that never sleeps and may be taken in any context but NMI.
pub(crate) type RawLock<T> = Lock<T, RawBackend>;

/// Creates a [`RawLock`] initialiser with a lock class of its own.
macro_rules! new_raw_lock {
    ($inner:expr, $name:literal) => {
        $crate::os::raw_lock::RawLock::new($inner, $name, kernel::static_lock_class!())
    };
}
pub(crate) use new_raw_lock;

/// The backend of [`RawLock`].
pub(crate) struct RawBackend;

// SAFETY: A raw spinlock gives mutual exclusion, and the default `relock` takes it anew.
unsafe impl Backend for RawBackend {
    type State = ffi::raw_spinlock_t;
    type GuardState = c_ulong;

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut ffi::lock_class_key) {
        // SAFETY: The caller guarantees that `ptr` is writable, and that the others live for good.
        unsafe { ffi::sluice_raw_spin_lock_init(ptr, name, key) }
    }

    unsafe fn lock(ptr: *mut Self::State) -> Self::GuardState {
        // SAFETY: The caller guarantees that `ptr` is initialised.
        unsafe { ffi::sluice_raw_spin_lock_irqsave(ptr) }
    }

    unsafe fn try_lock(ptr: *mut Self::State) -> Option<Self::GuardState> {
        let mut flags = 0;
        // SAFETY: The caller guarantees that `ptr` is initialised.
        unsafe { ffi::sluice_raw_spin_trylock_irqsave(ptr, &mut flags) }.then_some(flags)
    }

    unsafe fn unlock(ptr: *mut Self::State, flags: &Self::GuardState) {
        // SAFETY: The caller guarantees that it holds the lock, and that locking gave `flags`.
        unsafe { ffi::sluice_raw_spin_unlock_irqrestore(ptr, *flags) }
    }

    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // SAFETY: The caller guarantees that `ptr` is initialised.
        unsafe { ffi::sluice_raw_spin_assert_held(ptr) }
    }
}
