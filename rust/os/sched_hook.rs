// SPDX-License-Identifier: GPL-2.0

//! The module's one probe in the scheduler, which is there only while a session needs it.
//!
//! Adding or removing a probe takes the CPU hotplug lock, which comes before `mmap_lock`. So a
//! worker does that, and a new session waits for it, but not for ever.

use super::{
    cpu_call, ffi,
    irqs_off::IrqsOff,
    sync::{new_raw_lock, RawLock},
};
use kernel::{
    impl_has_work, new_work,
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
    workqueue::{self, Work, WorkItem},
};

/// A session looks for the probe this often, and this many times.
const PAUSE: Delta = Delta::from_micros(100);
const ATTEMPTS: usize = 30_000;

#[derive(Default)]
struct State {
    users: usize,
    /// The probe is registered, and the worker has not decided to remove it.
    is_in: bool,
}

/// The probe.
#[pin_data]
pub(crate) struct SchedulerHook {
    state: RawLock<State>,
    #[pin]
    work: Work<Self>,
}

impl_has_work! {
    impl HasWork<Self> for SchedulerHook { self.work }
}

impl WorkItem for SchedulerHook {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let (was_in, is_wanted) = this.with(|state| {
            let before = (state.is_in, state.users > 0);
            state.is_in &= state.users > 0;
            before
        });
        if is_wanted && !was_in {
            // SAFETY: The probe has no data, and `finish` waits for it before the module goes.
            let errno = unsafe { ffi::sluice_register_sched_exit(Some(cpu_call::scheduled)) };
            this.with(|state| state.is_in = errno == 0);
        } else if was_in && !is_wanted {
            // SAFETY: It is registered. A work item does not run beside itself.
            unsafe { ffi::sluice_unregister_sched_exit(Some(cpu_call::scheduled)) };
        }
    }
}

impl SchedulerHook {
    /// Creates it, with no probe. Call [`SchedulerHook::finish`] before the module goes.
    pub(crate) fn new() -> Result<Arc<Self>> {
        let state = new_raw_lock!(State::default(), "sluice_sched_hook")?;
        let hook = pin_init!(Self {
            state,
            work <- new_work!("sluice_sched_hook"),
        });
        Arc::pin_init(hook, GFP_KERNEL)
    }

    /// Keeps the probe registered until the result is dropped.
    pub(crate) fn get(this: &Arc<Self>) -> Result<Hooked> {
        let hooked = Hooked(this.clone());
        Self::count(this, 1);
        for _ in 0..ATTEMPTS {
            if this.with(|state| state.is_in) {
                return Ok(hooked);
            }
            fsleep(PAUSE);
        }
        Err(EBUSY)
    }

    /// Waits until the probe is gone, once it has no user.
    pub(crate) fn finish(&self) {
        // SAFETY: The work item is initialised.
        unsafe {
            ffi::flush_work(Work::raw_get(&self.work));
            ffi::sluice_tracepoint_synchronize();
        }
    }

    fn count(this: &Arc<Self>, change: isize) {
        this.with(|state| state.users = state.users.wrapping_add_signed(change));
        let _already_queued = workqueue::system_highpri().enqueue(this.clone());
    }

    fn with<R>(&self, f: impl FnOnce(&mut State) -> R) -> R {
        IrqsOff::with(|irqs_off| self.state.with(irqs_off, f))
    }
}

/// One user of the probe.
pub(crate) struct Hooked(Arc<SchedulerHook>);

impl Drop for Hooked {
    fn drop(&mut self) {
        SchedulerHook::count(&self.0, -1);
    }
}
