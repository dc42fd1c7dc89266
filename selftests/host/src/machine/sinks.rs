// SPDX-License-Identifier: GPL-2.0

//! The driver's state for each sink of a board.

use std::cell::RefCell;

use super::device::Driver;
use crate::logic::{
    drain::{Drain, Source},
    stats::Stats,
};

pub type Sink<D> = Drain<D, Vec<Option<Source>>>;

/// Sinks of either kind.
pub trait Counters {
    /// Returns the sum of their counters. None may be locked.
    fn total(&self) -> Stats;
}

impl<D: Driver> Counters for Vec<RefCell<Sink<D>>> {
    fn total(&self) -> Stats {
        let each = self.iter().map(|sink| sink.borrow().stats());
        each.reduce(sum).unwrap_or_default()
    }
}

pub fn sum(a: Stats, b: Stats) -> Stats {
    Stats {
        bytes: a.bytes + b.bytes,
        records: a.records + b.records,
        switches: a.switches + b.switches,
        partial_records: a.partial_records + b.partial_records,
        truncated_records: a.truncated_records + b.truncated_records,
        lost_bytes: a.lost_bytes + b.lost_bytes,
        wraps: a.wraps + b.wraps,
        flush_timeouts: a.flush_timeouts + b.flush_timeouts,
        bus_errors: a.bus_errors + b.bus_errors,
        forced_switches: a.forced_switches + b.forced_switches,
        perf_throttles: a.perf_throttles + b.perf_throttles,
        throttles: a.throttles + b.throttles,
        throttled: a.throttled + b.throttled,
        throttle_timeouts: a.throttle_timeouts + b.throttle_timeouts,
    }
}
