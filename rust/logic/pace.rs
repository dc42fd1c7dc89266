// SPDX-License-Identifier: GPL-2.0

//! When the drain timer fires, and when a capture is due.

use super::port::Nanos;

/// The rate, in bytes per microsecond, up to which the timer alone loses nothing. It applies to
/// the sink, since all sources share one trace bus.
pub(crate) const PEAK_RATE: u64 = 2_500;

/// Leaves the traced program some of its CPU between two ticks.
pub(crate) const MIN_PERIOD: Nanos = 5_000;

/// The period while the sink is stuck, and each tick only looks whether it still is.
pub(crate) const RETRY_PERIOD: Nanos = 1_000_000;

/// How long the trace of a slow producer may wait in the sink.
const MAX_AGE: Nanos = 100_000_000;

/// Returns the time until the next tick: the time in which the peak rate fills `headroom` bytes.
///
/// The rate seen so far is no guide, because a quiet program can turn loud between two ticks.
pub(crate) fn period(headroom: usize) -> Nanos {
    ((headroom as u64).saturating_mul(1_000) / PEAK_RATE).max(MIN_PERIOD)
}

/// Returns whether a capture of `fill` bytes that began `age` ago should become a record.
pub(crate) fn is_due(fill: usize, quantum: usize, age: Nanos) -> bool {
    fill >= quantum || (fill > 0 && age >= MAX_AGE)
}
