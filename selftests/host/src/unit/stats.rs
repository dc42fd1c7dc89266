// SPDX-License-Identifier: GPL-2.0

//! Which counters each stat moves.

use crate::logic::{
    chunk::Loss,
    record::Flags,
    stats::{Stat, Stats},
};

/// Lists the counters that are not 0 after `stat` has happened twice.
fn after_two(stat: Stat) -> String {
    let mut stats = Stats::default();
    stats.count(stat);
    stats.count(stat);
    // Through `Debug`, so that a counter added later cannot move unnoticed.
    let text = format!("{stats:?}");
    let fields = text.trim_start_matches("Stats { ").trim_end_matches(" }");
    let moved: Vec<_> = fields.split(", ").filter(|f| !f.ends_with(" 0")).collect();
    moved.join(", ")
}

#[test]
fn a_commit_counts_its_bytes_and_each_flag() {
    let commit = |len, gap, truncated| {
        let flags = Flags { gap, truncated };
        let room = 999;
        after_two(Stat::Commit { len, flags, room })
    };
    assert_eq!(commit(32, false, false), "bytes: 64, records: 2");
    assert_eq!(commit(0, true, false), "records: 2, partial_records: 2");
    let truncated = commit(16, false, true);
    assert_eq!(truncated, "bytes: 32, records: 2, truncated_records: 2");
}

#[test]
fn each_cause_of_loss_has_its_counter() {
    let loss = |cause, bytes| after_two(Stat::Loss { cause, bytes });
    assert_eq!(loss(Loss::RingFull, 48), "lost_bytes: 96");
    assert_eq!(loss(Loss::Wrap, 0), "wraps: 2");
    assert_eq!(loss(Loss::FlushTimeout, 0), "flush_timeouts: 2");
    assert_eq!(loss(Loss::BusError, 0), "bus_errors: 2");
    assert_eq!(loss(Loss::ForcedSwitch, 0), "forced_switches: 2");
    assert_eq!(loss(Loss::PerfThrottle, 0), "perf_throttles: 2");
    assert_eq!(loss(Loss::Diverted, 0), "diversions: 2");
    assert_eq!(loss(Loss::Bug, 0), "internal_errors: 2");
}

#[test]
fn switches_and_throttling_are_no_loss() {
    let (sources, paused) = (3, 70);
    assert_eq!(after_two(Stat::Switch { sources, paused }), "switches: 2");
    let duration = after_two(Stat::Throttle { duration: 70 });
    assert_eq!(duration, "throttled: 140");
    assert_eq!(after_two(Stat::Sleep), "throttles: 2");
    assert_eq!(after_two(Stat::ThrottleTimeout), "throttle_timeouts: 2");
    assert_eq!(after_two(Stat::ThrottleEscape), "throttle_escapes: 2");
}

#[test]
fn a_counter_wraps_without_a_panic() {
    let duration = after_two(Stat::Throttle {
        duration: (1 << 63) + 1,
    });
    assert_eq!(duration, "throttled: 2");
}
