// SPDX-License-Identifier: GPL-2.0

//! Keeps CPU-wide events out of a system suspend.
//!
//! No stock CoreSight driver restores its device after one, so a path must be enabled afresh. That
//! happens by itself for a task's event, since the task is frozen.

use super::{
    event::{Event, Events},
    ffi,
    irqs_off::IrqsOff,
};
use kernel::{cpu::nr_cpu_ids, prelude::*};

/// Returns whether the suspend that has begun leaves the CPUs online. perf ends a CPU's events when
/// that goes offline.
pub(crate) fn keeps_cpus() -> bool {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_is_suspending_to_idle() }
}

/// An event that is enabled again when this is dropped.
///
/// # Invariants
///
/// It holds a reference to `file`, which keeps `event` alive.
pub(crate) struct Disabled {
    event: *mut ffi::perf_event,
    file: *mut ffi::file,
}

// SAFETY: Any task can enable the event and put the file.
unsafe impl Send for Disabled {}

impl Drop for Disabled {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, both are live and the reference is ours.
        unsafe {
            ffi::perf_event_enable(self.event);
            ffi::fput(self.file);
        }
    }
}

/// The argument of [`look`], and its result.
struct Visit<'a, D> {
    events: &'a Events<D>,
    found: Option<Disabled>,
}

/// # Safety
///
/// Only as a cross-CPU call that is waited for, with the address of a [`Visit`].
unsafe extern "C" fn look<D>(visit: *mut c_void) {
    // SAFETY: The caller lends us the visit. Such a call runs with interrupts off.
    let Visit { events, found } = unsafe { &mut *visit.cast::<Visit<'_, D>>() };
    let hold = |irqs_off: &IrqsOff| {
        events.0.with(irqs_off, |slot| {
            let event = slot.as_ref().filter(|event| !event.ring.task_bound)?;
            let (owner, mut file) = event.buffer.owner;
            if owner != event.event || file.is_null() {
                return None;
            }
            // SAFETY: This is the event's file. That is freed only after its release has taken the
            // event off this CPU, and the function fails if the release has begun.
            let file = unsafe { ffi::get_file_active(&mut file) };
            // INVARIANT: Counted above.
            (!file.is_null()).then(|| Disabled { event: owner, file })
        })?
    };
    // SAFETY: As above.
    *found = unsafe { IrqsOff::assume(hold) };
}

/// # Safety
///
/// Only as a cross-CPU call that is waited for, with the address of an [`Events`].
unsafe extern "C" fn restart<D>(events: *mut c_void) {
    // SAFETY: The caller lends us the table. Such a call runs with interrupts off, so an event that
    // is in this CPU's slot stays active.
    unsafe {
        IrqsOff::assume(|irqs_off| {
            let running = |slot: &mut Option<Event<D>>| slot.as_ref().map(|event| event.event);
            if let Some(Some(event)) = (*events.cast::<Events<D>>()).0.with(irqs_off, running) {
                ffi::sluice_event_stop(event);
                ffi::sluice_event_start(event);
            }
        });
    }
}

impl<D> Events<D> {
    /// Stops and starts each event that is running, so that the sink can refuse it.
    pub(crate) fn restart_all(&self) {
        let events = core::ptr::from_ref(self).cast_mut().cast();
        for cpu in 0..nr_cpu_ids() {
            // SAFETY: The argument is what `restart` expects. An offline CPU is left out.
            unsafe { ffi::sluice_call_on_cpu(cpu, Some(restart::<D>), events) };
        }
    }

    /// Disables each CPU-wide event that is running, if its file is known.
    pub(crate) fn disable_cpu_wide(&self) -> Result<KVec<Disabled>> {
        let mut all = KVec::with_capacity(nr_cpu_ids() as usize, GFP_KERNEL)?;
        for cpu in 0..nr_cpu_ids() {
            let mut visit = Visit {
                events: self,
                found: None,
            };
            // SAFETY: The argument is what `look` expects. An offline CPU is left out.
            unsafe { ffi::sluice_call_on_cpu(cpu, Some(look::<D>), (&raw mut visit).cast()) };
            if let Some(disabled) = visit.found {
                // SAFETY: By the type invariant, the event is live.
                unsafe { ffi::perf_event_disable(disabled.event) };
                all.push(disabled, GFP_KERNEL)?;
            }
        }
        Ok(all)
    }
}
