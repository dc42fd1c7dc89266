// SPDX-License-Identifier: GPL-2.0

//! The logic's state of an ETR, on the kernel's types.

use crate::{
    logic::etr::{self, Member},
    os::{irqs_off::IrqsOff, sync::Linux, tmc::Tmc},
};
use kernel::prelude::*;

pub(super) type Etr = etr::Etr<Linux, Tmc, KVec<Option<Member>>>;

impl Etr {
    /// Runs `f` with the ETR locked, from a context that may sleep.
    pub(super) fn with<R>(
        &self,
        f: impl FnOnce(&mut etr::State<Tmc, KVec<Option<Member>>>) -> R,
    ) -> R {
        IrqsOff::with(|irqs_off| self.state().with(irqs_off, f))
    }
}
