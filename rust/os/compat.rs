// SPDX-License-Identifier: GPL-2.0

//! All that differs between the kernels that Sluice builds for.
//!
//! Where the C interfaces differ, `compat/probes.mk` looks at the kernel's headers and
//! `compat/shims.c` offers one form. The `kernel` crate changes with every series, and a headers
//! package has no source to probe. So the module uses only the part that every series has, such
//! as `c_str!` for a string, and this supplies the rest.

pub(crate) mod cpu_pm;

use super::ffi;
use core::mem::transmute_copy;
use kernel::{
    prelude::*,
    sync::{
        atomic::{ordering, Atomic},
        LockClassKey,
    },
};

// SAFETY: It is a value of the C enum, which the bindings make an integer or a Rust enum.
pub(super) const IRQ_HANDLED: ffi::irqreturn_t =
    unsafe { transmute_copy(&ffi::SLUICE_IRQ_HANDLED) };
// SAFETY: As above.
pub(super) const HRTIMER_NORESTART: ffi::hrtimer_restart =
    unsafe { transmute_copy(&ffi::SLUICE_HRTIMER_NORESTART) };

/// Returns `EOPNOTSUPP`.
pub(crate) fn eopnotsupp() -> Error {
    Error::from_errno((ffi::EOPNOTSUPP as c_int).wrapping_neg())
}

/// An atomic boolean.
pub(crate) struct AtomicFlag(Atomic<u32>);

impl AtomicFlag {
    /// Creates one.
    pub(crate) fn new(value: bool) -> Self {
        Self(Atomic::new(value.into()))
    }

    /// Returns its value.
    pub(crate) fn load(&self, order: impl ordering::AcquireOrRelaxed) -> bool {
        self.0.load(order) != 0
    }

    /// Sets it.
    pub(crate) fn store(&self, value: bool, order: impl ordering::ReleaseOrRelaxed) {
        self.0.store(value.into(), order);
    }

    /// Sets it, and returns what it was.
    pub(crate) fn xchg(&self, value: bool, order: impl ordering::Ordering) -> bool {
        self.0.xchg(value.into(), order) != 0
    }
}

/// Returns the `struct lock_class_key` behind `key`.
pub(super) fn lock_class(key: Pin<&'static LockClassKey>) -> *mut ffi::lock_class_key {
    core::ptr::from_ref(key.get_ref()).cast_mut().cast()
}

/// Waits for a grace period.
pub(super) fn synchronize_rcu() {
    // SAFETY: The function has no requirement.
    unsafe { ffi::synchronize_rcu() }
}

/// Keeps this module loaded. Before 7.3, an open misc device of the `kernel` crate does not.
///
/// What follows its drop must not sleep before it leaves the module: the module's exit then waits
/// for it, in the drop of [`Operations`](super::task_work::Operations).
pub(super) struct ModuleRef(());

impl ModuleRef {
    pub(super) fn get() -> Option<Self> {
        // SAFETY: The module is live while its code runs.
        unsafe { ffi::try_module_get(this_module()) }.then(|| Self(()))
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { ffi::module_put(this_module()) }
    }
}

/// Returns whether all drivers take the numbers in their devices' names from one list.
pub(crate) fn has_shared_device_names() -> bool {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_has_shared_device_names() }
}

/// Returns this module.
pub(super) fn this_module() -> *mut ffi::module {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_this_module() }
}
