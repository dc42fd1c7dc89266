// SPDX-License-Identifier: GPL-2.0

//! Takes a sink through a CPU's power-down, which only some kernels' CoreSight core does.
//!
//! The source is saved and restored by a notifier of priority 0, the core's or its driver's. The
//! sink must be saved after it and restored before it, so this has a notifier on either side.
//!
//! Before 7.1 a source is saved only if firmware asks for that. One that has not been would come
//! back without its settings. So its event is stopped and started instead, as a CPU's PMU does.

use super::synchronize_rcu;
use crate::os::{cpu_call::Calls, event::Events, ffi, irqs_off::IrqsOff, percpu::PerCpu};
use kernel::{container_of, error::to_result, prelude::*, sync::Arc, types::Opaque};

/// The sinks of all CPUs. Each callback runs on the CPU in question.
pub(crate) trait Handler: Send + Sync + 'static {
    /// What the driver keeps for each ring.
    type Data;

    /// Returns their events.
    fn events(&self) -> &Events<Self::Data>;

    /// Returns their timers.
    fn timers(&self) -> &Calls;

    /// Called before the source is saved.
    fn enter(&self, _irqs_off: &IrqsOff) {}

    /// Called if the sink has an event, whose source has been saved.
    fn save(&self, _irqs_off: &IrqsOff) {}

    /// Called whether or not it was saved, and whether or not the CPU has lost power.
    fn restore(&self, _irqs_off: &IrqsOff) {}

    /// Called if the power-down has failed, perhaps before the source is restored.
    fn abort(&self, _irqs_off: &IrqsOff) {}

    /// Called once the source has been restored. That may be left out after [`Handler::abort`].
    fn exit(&self, _irqs_off: &IrqsOff) {}
}

/// An event that is stopped for a power-down.
struct Stopped(*mut ffi::perf_event);

// SAFETY: It is gone by the time that its CPU takes an interrupt.
unsafe impl Send for Stopped {}

struct Notifier<T> {
    block: Opaque<ffi::notifier_block>,
    is_before_source: bool,
    handler: Arc<T>,
    stopped: PerCpu<Option<Stopped>>,
}

impl<T: Handler> Notifier<T> {
    /// # Safety
    ///
    /// Only for the chain to call, with the block of a `Self`.
    unsafe extern "C" fn notify(
        block: *mut ffi::notifier_block,
        action: c_ulong,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: The caller guarantees the block. Interrupts stay off from the call before a
        // power-down to the one after it, which comes even if the power-down fails.
        unsafe {
            let this = &*container_of!(Opaque::cast_from(block), Self, block);
            let act = |irqs_off: &IrqsOff| match (action, this.is_before_source) {
                (ffi::SLUICE_CPU_PM_ENTER, true) => this.handler.enter(irqs_off),
                (ffi::SLUICE_CPU_PM_ENTER, false) => this.save_or_stop(irqs_off),
                (ffi::SLUICE_CPU_PM_EXIT | ffi::SLUICE_CPU_PM_ENTER_FAILED, true) => {
                    this.handler.restore(irqs_off);
                    if action == ffi::SLUICE_CPU_PM_ENTER_FAILED {
                        this.handler.abort(irqs_off);
                    }
                }
                (ffi::SLUICE_CPU_PM_EXIT | ffi::SLUICE_CPU_PM_ENTER_FAILED, false) => {
                    if let Some(Stopped(event)) =
                        this.stopped.with(irqs_off, Option::take).flatten()
                    {
                        ffi::sluice_event_start(event);
                    }
                    this.handler.exit(irqs_off);
                }
                _ => {}
            };
            let timers = this.handler.timers();
            IrqsOff::assume(|irqs_off| timers.with_timer_deferred(irqs_off, || act(irqs_off)));
        }
        ffi::NOTIFY_OK as c_int
    }

    fn save_or_stop(&self, irqs_off: &IrqsOff) {
        let running = self.handler.events().0.with(irqs_off, |slot| {
            (slot.as_ref()).map(|event| (event.event, event.is_source_saved()))
        });
        match running.flatten() {
            Some((_, true)) => self.handler.save(irqs_off),
            Some((event, false)) => {
                // SAFETY: By the invariant of `Event`, it is active on this CPU.
                unsafe { ffi::sluice_event_stop(event) };
                self.stopped
                    .with(irqs_off, |slot| *slot = Some(Stopped(event)));
            }
            None => {}
        }
    }
}

/// # Invariants
///
/// The block is registered.
struct Registered<T>(Pin<KBox<Notifier<T>>>);

impl<T: Handler> Registered<T> {
    fn new(handler: Arc<T>, is_before_source: bool) -> Result<Self> {
        let block = Opaque::new(ffi::notifier_block {
            notifier_call: Some(Notifier::<T>::notify),
            priority: if is_before_source { 1 } else { -1 },
            ..Default::default()
        });
        let notifier = Notifier {
            block,
            is_before_source,
            handler,
            stopped: PerCpu::new(|_| Ok(None))?,
        };
        let notifier = KBox::pin(notifier, GFP_KERNEL)?;
        // SAFETY: The block stays in place until `drop` has removed it.
        to_result(unsafe { ffi::sluice_cpu_pm_register(notifier.block.get()) })?;
        // INVARIANT: Registered above.
        Ok(Self(notifier))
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
            _before: Registered::new(handler.clone(), true)?,
            _after: Registered::new(handler, false)?,
        })
    }
}
