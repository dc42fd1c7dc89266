// SPDX-License-Identifier: GPL-2.0

//! What all the module's devices share.

use super::session::Sessions;
use crate::os::helper::Helpers;
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

pub(crate) struct Shared {
    pub(crate) helpers: Arc<Helpers>,
    pub(super) sessions: Arc<Sessions>,
    /// How many of the TMCs that were offered to us are ETRs, and how many are not.
    pub(super) etrs: Atomic<u32>,
    pub(super) other_tmcs: Atomic<u32>,
}

/// Has the workers done by the time that it is dropped, which must be after the drivers.
pub(crate) struct Owner(pub(crate) Arc<Shared>);

impl Owner {
    pub(crate) fn new() -> Result<Self> {
        let shared = Shared {
            helpers: Helpers::new()?,
            sessions: Sessions::new()?,
            etrs: Atomic::new(0),
            other_tmcs: Atomic::new(0),
        };
        Ok(Self(Arc::new(shared, GFP_KERNEL)?))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.helpers.finish();
        self.0.sessions.hook.finish();
    }
}
