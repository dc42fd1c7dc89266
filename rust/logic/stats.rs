// SPDX-License-Identifier: GPL-2.0

//! What happens in a sink, and the counters under `stats/` in sysfs that follow from it.

use super::{chunk::Loss, record::Flags, time::Nanos};

/// Something that is counted and traced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stat {
    /// The buffers were switched under `sources` live sources, which were paused for `paused`.
    Switch { sources: usize, paused: Nanos },
    /// A record of `len` bytes went to a ring that is left with `room`.
    Commit {
        len: usize,
        flags: Flags,
        room: usize,
    },
    /// A task is going to sleep for want of room.
    Sleep,
    /// A task was throttled for `duration`.
    Throttle { duration: Nanos },
    /// The reader freed nothing for the whole throttle timeout.
    ThrottleTimeout,
    /// A task should sleep, and runs on.
    ThrottleEscape,
    /// Trace was lost, of which `bytes` had reached a buffer and could be counted.
    Loss { cause: Loss, bytes: usize },
}

/// The counters of one sink. They only grow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stats {
    pub(crate) bytes: u64,
    pub(crate) records: u64,
    pub(crate) switches: u64,
    pub(crate) partial_records: u64,
    pub(crate) truncated_records: u64,
    pub(crate) lost_bytes: u64,
    pub(crate) wraps: u64,
    pub(crate) flush_timeouts: u64,
    pub(crate) bus_errors: u64,
    pub(crate) forced_switches: u64,
    pub(crate) perf_throttles: u64,
    pub(crate) suspends: u64,
    pub(crate) diversions: u64,
    pub(crate) internal_errors: u64,
    pub(crate) throttles: u64,
    pub(crate) throttled: Nanos,
    pub(crate) throttle_timeouts: u64,
    pub(crate) throttle_escapes: u64,
}

impl Stats {
    /// Counts `stat`.
    pub(crate) fn count(&mut self, stat: Stat) {
        let add = |counter: &mut u64, amount| *counter = counter.wrapping_add(amount);
        match stat {
            Stat::Switch { .. } => add(&mut self.switches, 1),
            Stat::Commit { len, flags, .. } => {
                add(&mut self.bytes, len as u64);
                add(&mut self.records, 1);
                add(&mut self.partial_records, flags.gap.into());
                add(&mut self.truncated_records, flags.truncated.into());
            }
            Stat::Sleep => add(&mut self.throttles, 1),
            Stat::Throttle { duration } => add(&mut self.throttled, duration),
            Stat::ThrottleTimeout => add(&mut self.throttle_timeouts, 1),
            Stat::ThrottleEscape => add(&mut self.throttle_escapes, 1),
            Stat::Loss { cause, bytes } => {
                add(&mut self.lost_bytes, bytes as u64);
                match cause {
                    Loss::Wrap => add(&mut self.wraps, 1),
                    Loss::FlushTimeout => add(&mut self.flush_timeouts, 1),
                    Loss::BusError => add(&mut self.bus_errors, 1),
                    Loss::ForcedSwitch => add(&mut self.forced_switches, 1),
                    Loss::PerfThrottle => add(&mut self.perf_throttles, 1),
                    Loss::Suspend => add(&mut self.suspends, 1),
                    Loss::Diverted => add(&mut self.diversions, 1),
                    Loss::Bug => add(&mut self.internal_errors, 1),
                    Loss::RingFull => {}
                }
            }
        }
    }
}
