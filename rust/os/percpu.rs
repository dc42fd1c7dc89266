// SPDX-License-Identifier: GPL-2.0

//! A variable for each CPU.

use super::{irqs_off::IrqsOff, log, try_collect};
use core::cell::RefCell;
use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    prelude::*,
};

/// No two CPUs share a cache line.
#[repr(align(128))]
struct Slot<T>(RefCell<T>);

/// A `T` for each possible CPU, which only that CPU can reach.
pub(crate) struct PerCpu<T>(KVec<Slot<T>>);

// SAFETY: Each CPU reaches only its own element, and nothing interrupts it meanwhile.
unsafe impl<T: Send> Sync for PerCpu<T> {}

impl<T> PerCpu<T> {
    /// Calls `make` with the number of each CPU.
    pub(crate) fn new(mut make: impl FnMut(u32) -> Result<T>) -> Result<Self> {
        let slot = |cpu| Ok(Slot(RefCell::new(make(cpu)?)));
        try_collect((0..nr_cpu_ids()).map(slot)).map(Self)
    }

    fn own(&self) -> Option<&RefCell<T>> {
        let slot = self.0.get(CpuId::current().as_u32() as usize)?;
        Some(&slot.0)
    }

    /// Returns whether this is a call from within [`PerCpu::with`].
    pub(crate) fn is_on_loan(&self, _irqs_off: &IrqsOff) -> bool {
        self.own().is_some_and(|own| own.try_borrow().is_err())
    }

    /// Lends `f` the element of this CPU. If that is on loan already, this warns.
    pub(crate) fn with<R>(&self, _irqs_off: &IrqsOff, f: impl FnOnce(&mut T) -> R) -> Option<R> {
        let Some(mut own) = self.own().and_then(|own| own.try_borrow_mut().ok()) else {
            log::warn_once("per-CPU state was entered twice");
            return None;
        };
        Some(f(&mut own))
    }
}
