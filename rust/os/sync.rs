// SPDX-License-Identifier: GPL-2.0

//! The lock and the atomic word that the logic shares between CPUs.
//!
//! perf calls a sink under raw locks, where the `kernel` crate's spinlocks would sleep on
//! `PREEMPT_RT`.

use super::{compat::lock_class, ffi, irqs_off::IrqsOff};
use crate::logic::primitives::{self, Kernel};
use core::cell::UnsafeCell;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        LockClassKey,
    },
    types::Opaque,
};

/// A `raw_spinlock_t`, which never sleeps and may be taken in any context.
///
/// # Invariants
///
/// The lock is initialised, and guards the value.
pub(crate) struct RawLock<T>(Pin<KBox<(Opaque<ffi::raw_spinlock_t>, UnsafeCell<T>)>>);

// SAFETY: The lock can be freed on any CPU, and `T` is `Send`.
unsafe impl<T: Send> Send for RawLock<T> {}
// SAFETY: One CPU at a time reaches the value.
unsafe impl<T: Send> Sync for RawLock<T> {}

/// Allocates a [`RawLock`] with a lock class of its own.
macro_rules! new_raw_lock {
    ($inner:expr, $name:literal) => {
        $crate::os::sync::RawLock::new($inner, kernel::c_str!($name), kernel::static_lock_class!())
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
        let pair = KBox::pin((Opaque::uninit(), UnsafeCell::new(inner)), GFP_KERNEL)?;
        // SAFETY: The lock is at its final address, and the name and the key are static.
        unsafe {
            ffi::sluice_raw_spin_lock_init(pair.0.get(), name.as_char_ptr(), lock_class(key))
        };
        // INVARIANT: Initialised above.
        Ok(Self(pair))
    }

    /// Runs `f` with the lock held.
    pub(crate) fn with<R>(&self, _irqs_off: &IrqsOff, f: impl FnOnce(&mut T) -> R) -> R {
        let (lock, value) = &*self.0;
        // SAFETY: By the type invariant, the value is ours while the lock is held.
        unsafe {
            ffi::sluice_raw_spin_lock(lock.get());
            let result = f(&mut *value.get());
            ffi::sluice_raw_spin_unlock(lock.get());
            result
        }
    }
}

/// A value that is set at most once, and read without a lock. Not every `kernel` crate has one.
///
/// # Invariants
///
/// Only who takes `state` from `UNSET` writes the value, and nobody does once it is `SET`.
pub(crate) struct SetOnce<T> {
    state: Atomic<u32>,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: One CPU sets the value, and then any can share it.
unsafe impl<T: Send + Sync> Sync for SetOnce<T> {}

impl<T> SetOnce<T> {
    const UNSET: u32 = 0;
    const SETTING: u32 = 1;
    const SET: u32 = 2;

    /// Creates one that is not set.
    pub(crate) fn new() -> Self {
        Self {
            state: Atomic::new(Self::UNSET),
            value: UnsafeCell::new(None),
        }
    }

    /// Sets it, unless it has been.
    pub(crate) fn set(&self, value: T) {
        if self.state.cmpxchg(Self::UNSET, Self::SETTING, Full).is_ok() {
            // SAFETY: By the type invariant, nobody else writes it, and nobody reads it yet.
            unsafe { *self.value.get() = Some(value) };
            self.state.store(Self::SET, Release);
        }
    }

    /// Returns the value, if it has been set.
    pub(crate) fn get(&self) -> Option<&T> {
        // SAFETY: By the type invariant, it no longer changes.
        (self.state.load(Acquire) == Self::SET).then(|| unsafe { &*self.value.get() }.as_ref())?
    }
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
