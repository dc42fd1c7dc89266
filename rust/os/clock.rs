// SPDX-License-Identifier: GPL-2.0

//! A clock that can be read in an NMI, unlike those of the `kernel` crate.

use super::ffi;

/// Returns `CLOCK_MONOTONIC` in nanoseconds. It can step back by a few while its rate is adjusted.
pub(crate) fn now() -> u64 {
    // SAFETY: The function has no requirement.
    unsafe { ffi::ktime_get_mono_fast_ns() }
}
