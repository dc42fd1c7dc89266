// SPDX-License-Identifier: GPL-2.0

//! What all the module's devices share.

use super::session::SessionData;
use crate::os::{helper::Helpers, sched_hook::SchedulerHook};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Atomic, Arc, Mutex},
};

#[pin_data]
pub(crate) struct Shared {
    pub(crate) helpers: Arc<Helpers>,
    pub(super) hook: Arc<SchedulerHook>,
    /// One process can have a session on each of many ETRs.
    #[pin]
    pub(super) sessions: Mutex<KVec<Arc<SessionData>>>,
    /// How many of the TMCs that were offered to us are ETRs, and how many are not.
    pub(super) etrs: Atomic<u32>,
    pub(super) other_tmcs: Atomic<u32>,
}

/// Has the workers done by the time that it is dropped, which must be after the drivers.
pub(crate) struct Owner(pub(crate) Arc<Shared>);

impl Owner {
    pub(crate) fn new() -> Result<Self> {
        let (helpers, hook) = (Helpers::new()?, SchedulerHook::new()?);
        let shared = pin_init!(Shared {
            helpers,
            hook,
            sessions <- new_mutex!(KVec::new()),
            etrs: Atomic::new(0),
            other_tmcs: Atomic::new(0),
        });
        Arc::pin_init(shared, GFP_KERNEL).map(Self)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.helpers.finish();
        self.0.hook.finish();
    }
}
