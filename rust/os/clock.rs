// SPDX-License-Identifier: GPL-2.0

//! A clock that can be read in an NMI, unlike those of the `kernel` crate.

use super::ffi;
use crate::logic::time::{Clock, Nanos};

/// `CLOCK_MONOTONIC`. It can step back by a few nanoseconds while its rate is adjusted.
pub(crate) struct Monotonic;

impl Clock for Monotonic {
    fn now(&self) -> Nanos {
        // SAFETY: The function has no requirement.
        unsafe { ffi::ktime_get_mono_fast_ns() }
    }

    fn relax(&self) {
        kernel::processor::cpu_relax();
    }
}
