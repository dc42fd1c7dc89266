// SPDX-License-Identifier: GPL-2.0

//! Tells a sink in a CPU when that loses power, which only some kernels' CoreSight core does.
//!
//! The source is saved and restored by a notifier of priority 0, the core's or its driver's. The
//! sink must be saved after it and restored before it, so this has a notifier on either side.

use super::synchronize_rcu;
use crate::os::{ffi, irqs_off::IrqsOff};
use kernel::{container_of, error::to_result, prelude::*, sync::Arc, types::Opaque};

/// The callbacks. Each runs on the CPU in question.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Returns whether the CPU may lose power.
    fn powering_down(&self, irqs_off: &IrqsOff) -> bool;

    /// Also called if it has not lost power after all, with or without the call above.
    fn powered_up(&self, irqs_off: &IrqsOff);
}

struct Notifier<T> {
    block: Opaque<ffi::notifier_block>,
    handler: Arc<T>,
}

/// # Invariants
///
/// The block is registered.
struct Registered<T>(Pin<KBox<Notifier<T>>>);

/// A `T` that is being called.
pub(crate) struct Registration<T> {
    _before: Registered<T>,
    _after: Registered<T>,
}

// SAFETY: The notifiers can be removed on any CPU, and `T` is `Send`.
unsafe impl<T: Handler> Send for Registration<T> {}
// SAFETY: There is no method that takes `&self`.
unsafe impl<T: Handler> Sync for Registration<T> {}

impl<T: Handler> Registration<T> {
    /// Registers `handler`.
    pub(crate) fn new(handler: Arc<T>) -> Result<Self> {
        Ok(Self {
            _before: Self::register(handler.clone(), 1)?,
            _after: Self::register(handler, -1)?,
        })
    }

    fn register(handler: Arc<T>, priority: c_int) -> Result<Registered<T>> {
        let block = Opaque::new(ffi::notifier_block {
            notifier_call: Some(Self::notify),
            priority,
            ..Default::default()
        });
        let notifier = KBox::pin(Notifier { block, handler }, GFP_KERNEL)?;
        // SAFETY: The block stays in place until `drop` has removed it.
        to_result(unsafe { ffi::sluice_cpu_pm_register(notifier.block.get()) })?;
        // INVARIANT: Registered above.
        Ok(Registered(notifier))
    }

    /// # Safety
    ///
    /// Only for the chain to call, with the block of a `Notifier<T>`.
    unsafe extern "C" fn notify(
        block: *mut ffi::notifier_block,
        event: c_ulong,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: The caller guarantees the block. The chain is called with interrupts off.
        let is_allowed = unsafe {
            let this = &*container_of!(Opaque::cast_from(block), Notifier<T>, block);
            let is_before_source = (*block).priority > 0;
            IrqsOff::assume(|irqs_off| match (event, is_before_source) {
                (ffi::SLUICE_CPU_PM_ENTER, false) => this.handler.powering_down(irqs_off),
                (ffi::SLUICE_CPU_PM_EXIT | ffi::SLUICE_CPU_PM_ENTER_FAILED, true) => {
                    this.handler.powered_up(irqs_off);
                    true
                }
                _ => true,
            })
        };
        (if is_allowed {
            ffi::NOTIFY_OK
        } else {
            ffi::NOTIFY_BAD
        }) as c_int
    }
}

impl<T> Drop for Registered<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, it is registered.
        unsafe { ffi::sluice_cpu_pm_unregister(self.0.block.get()) };
        // Not every kernel waits for the CPUs that are walking the chain.
        synchronize_rcu();
    }
}
