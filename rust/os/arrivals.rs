// SPDX-License-Identifier: GPL-2.0

//! Sees every task that arrives on a CPU, through the scheduler's exit tracepoint.
//!
//! perf does not: between two tasks of one recording it swaps their contexts and calls no driver.

use super::ffi;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

/// The callback.
pub(crate) trait Observer: Send + Sync + 'static {
    /// Called whenever a task comes out of the scheduler, in that task and with preemption off.
    fn task_arrived(&self);

    /// While this is 0, there are no calls.
    fn interest(&self) -> &Atomic<i32>;
}

/// The probe of an [`Observer`].
///
/// Registering one takes the CPU hotplug lock, so it cannot be done while a ring is being mapped.
///
/// # Invariants
///
/// The probe is registered with the address of the observer.
pub(crate) struct Probe<T: Observer>(Arc<T>);

impl<T: Observer> Probe<T> {
    /// Starts calling `observer`.
    pub(crate) fn new(observer: Arc<T>) -> Result<Self> {
        // SAFETY: The data is the `T` that `call` expects, and `drop` keeps it until no probe can
        // be running.
        to_result(unsafe {
            ffi::sluice_register_sched_exit(Some(Self::call), Self::data(&observer))
        })?;
        // INVARIANT: Registered above.
        Ok(Self(observer))
    }

    fn data(observer: &Arc<T>) -> *mut c_void {
        Arc::as_ptr(observer).cast_mut().cast()
    }

    /// # Safety
    ///
    /// Only as the probe that [`Probe::new`] registers.
    unsafe extern "C" fn call(data: *mut c_void, _is_switch: bool) {
        // SAFETY: By the type invariant, `data` is a live `T`.
        let observer = unsafe { &*data.cast::<T>() };
        // This runs at every task switch in the system, where `Atomic::load` would be a call to C.
        // SAFETY: The counter is live. To the kernel's memory model this is a relaxed load.
        if unsafe { observer.interest().as_ptr().read_volatile() } != 0 {
            observer.task_arrived();
        }
    }
}

impl<T: Observer> Drop for Probe<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the probe is registered with this data.
        unsafe {
            ffi::sluice_unregister_sched_exit(Some(Self::call), Self::data(&self.0));
            ffi::sluice_tracepoint_synchronize_unregister();
        }
    }
}
