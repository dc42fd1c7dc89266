// SPDX-License-Identifier: GPL-2.0

//! What happens in a sink, and the counters under `stats/` in sysfs that follow from it.

use super::{port::Nanos, record::Flags};

/// Why trace was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    /// The buffer filled before it was switched.
    Wrap,
    /// The sink did not finish its flush or its stop in time.
    FlushTimeout,
    /// The sink could not write to memory.
    BusError,
    /// The ring had no room for the whole capture.
    RingFull,
    /// The buffers were switched while a source was running.
    UnpausedSource,
    /// perf stopped the event under a running program.
    PerfThrottle,
}

/// Something that is counted and traced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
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
    /// A task was held for `held`.
    Throttle { held: Nanos },
    /// The reader freed nothing for the whole throttle timeout.
    ThrottleTimeout,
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
    pub(crate) throttles: u64,
    pub(crate) throttled: Nanos,
    pub(crate) throttle_timeouts: u64,
}

fn add(counter: &mut u64, amount: u64) {
    *counter = counter.wrapping_add(amount);
}

impl Stats {
    /// Counts `event`.
    pub(crate) fn count(&mut self, event: Event) {
        match event {
            Event::Switch { .. } => add(&mut self.switches, 1),
            Event::Commit { len, flags, .. } => {
                add(&mut self.bytes, len as u64);
                add(&mut self.records, 1);
                add(&mut self.partial_records, flags.gap.into());
                add(&mut self.truncated_records, flags.truncated.into());
            }
            Event::Sleep => add(&mut self.throttles, 1),
            Event::Throttle { held } => add(&mut self.throttled, held),
            Event::ThrottleTimeout => add(&mut self.throttle_timeouts, 1),
            Event::Loss { cause, bytes } => {
                add(&mut self.lost_bytes, bytes as u64);
                match cause {
                    Loss::Wrap => add(&mut self.wraps, 1),
                    Loss::FlushTimeout => add(&mut self.flush_timeouts, 1),
                    Loss::BusError => add(&mut self.bus_errors, 1),
                    Loss::UnpausedSource => add(&mut self.forced_switches, 1),
                    Loss::PerfThrottle => add(&mut self.perf_throttles, 1),
                    Loss::RingFull => {}
                }
            }
        }
    }
}
