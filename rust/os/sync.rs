// SPDX-License-Identifier: GPL-2.0

//! The lock and the atomic word that the logic shares between CPUs.
//!
//! perf calls a sink under raw locks, where the `kernel` crate's spinlocks would sleep on
//! `PREEMPT_RT`.

use super::{ffi, irqs_off::IrqsOff};
use crate::logic::primitives::{self, Kernel};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full},
        lock::{Backend, Lock},
        LockClassKey,
    },
};

/// A `raw_spinlock_t`, which never sleeps and may be taken in any context.
pub(crate) struct RawLock<T>(Pin<KBox<Lock<T, RawBackend>>>);

/// Allocates a [`RawLock`] with a lock class of its own.
macro_rules! new_raw_lock {
    ($inner:expr, $name:literal) => {
        $crate::os::sync::RawLock::new($inner, $name, kernel::static_lock_class!())
    };
}
pub(crate) use new_raw_lock;

impl<T> RawLock<T> {
    /// Use [`new_raw_lock`].
    pub(crate) fn new(
        inner: T,
        name: &'static CStr,
        key: Pin<&'static LockClassKey>,
    ) -> Result<Self> {
        KBox::pin_init(Lock::new(inner, name, key), GFP_KERNEL).map(Self)
    }

    /// Runs `f` with the lock held.
    pub(crate) fn with<R>(&self, _irqs_off: &IrqsOff, f: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: Nothing pins a `T` in here: `new` moves it in, and only this function reaches it.
        f(unsafe { self.0.lock().as_mut().get_unchecked_mut() })
    }
}

struct RawBackend;

// SAFETY: A raw spinlock gives mutual exclusion, and the default `relock` takes it anew.
unsafe impl Backend for RawBackend {
    type State = ffi::raw_spinlock_t;
    type GuardState = ();

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut ffi::lock_class_key) {
        // SAFETY: The caller guarantees that `ptr` is writable, and that the others live for good.
        unsafe { ffi::sluice_raw_spin_lock_init(ptr, name, key) }
    }

    unsafe fn lock(ptr: *mut Self::State) {
        // SAFETY: The caller guarantees that `ptr` is initialised.
        unsafe { ffi::sluice_raw_spin_lock(ptr) }
    }

    unsafe fn try_lock(_ptr: *mut Self::State) -> Option<()> {
        None
    }

    unsafe fn unlock(ptr: *mut Self::State, (): &()) {
        // SAFETY: The caller guarantees that it holds the lock.
        unsafe { ffi::sluice_raw_spin_unlock(ptr) }
    }

    unsafe fn assert_is_held(_ptr: *mut Self::State) {}
}

/// The real kernel.
pub(crate) struct Linux;

impl Kernel for Linux {
    type Lock<T> = RawLock<T>;
    type Atomic = Atomic<u64>;
}

impl primitives::Atomic for Atomic<u64> {
    fn zero() -> Self {
        Self::new(0)
    }

    fn get(&self) -> u64 {
        self.load(Acquire)
    }

    fn swap(&self, value: u64) -> u64 {
        self.xchg(value, Full)
    }
}
