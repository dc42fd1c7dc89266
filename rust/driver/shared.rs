// SPDX-License-Identifier: GPL-2.0

//! The kernel's locks and atomics, for the logic.

use crate::{
    logic::primitives::{self, Kernel},
    os::raw_lock::RawLock,
};
use kernel::sync::atomic::{Acquire, Atomic, Full};

/// The real kernel.
pub(super) struct Linux;

impl Kernel for Linux {
    type Lock<T> = RawLock<T>;
    type Atomic = Atomic<u64>;
}

impl primitives::Atomic for Atomic<u64> {
    fn zero() -> Self {
        Self::new(0)
    }

    fn get(&self) -> u64 {
        self.load(Acquire)
    }

    fn swap(&self, value: u64) -> u64 {
        self.xchg(value, Full)
    }
}
