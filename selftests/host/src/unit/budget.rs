// SPDX-License-Identifier: GPL-2.0

//! Properties of the plan, for any ring, level and pace.

use proptest::prelude::*;

use crate::{
    logic::{
        budget::{self, plan, Level, Next, Pace, MAX_AGE},
        chunk::Fill,
        ring::Ring,
    },
    KIB, MIB, MICROSECOND,
};

#[derive(Clone, Copy, Debug)]
struct Case {
    ring: Ring,
    level: Level,
    pace: Pace,
    now: u64,
}

prop_compose! {
    /// Sizes are drawn in 4096ths of the ring.
    fn case()(
        size in (16..28u32).prop_map(|order| 1usize << order),
        (pending, room, capacity, wanted) in (0..4096usize, 0..4096usize, 0..8192usize, 0..4096usize),
        irq_at in prop::option::of(0..4096usize),
        (max_rate, recent_rate) in (1..10_000u64, 0..3_000u64),
        now in 0..2 * MAX_AGE,
        is_blocked: bool,
    ) -> Case {
        let bytes = |parts| size / 4096 * parts;
        let ring = Ring { size, aux_watermark: 0, overwrite: false, task_bound: true, traces_kernel: false, no_throttle: false, per_cpu: true };
        let level = Level {
            fill: Fill::Bytes(bytes(pending * pending / 4096)),
            started: 0,
            capacity: bytes(capacity),
            room: bytes(room),
            wanted: bytes(wanted),
            has_watermark: irq_at.is_some(),
            irq_at: irq_at.map(bytes),
            must_switch: false,
            may_miss_switch: false,
            is_blocked,
            polls_at_rest: true,
            copier_room: None,
            has_work: false,
            is_producing: true,
        };
        Case { ring, level, pace: Pace { max_rate, recent_rate, period: None }, now }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5_000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_task_that_may_run_cannot_reach_the_reserve_before_the_next_look(case in case()) {
        let Case { ring, level, pace, now } = case;
        let plan = plan(&ring, &level, &pace, now);
        if !plan.is_low && !plan.is_full {
            let (Next::Poll(delay) | Next::AgeOut(delay)) = plan.next;
            let by_timer = level.pending() + (delay * pace.max_rate / MICROSECOND) as usize;
            let most = by_timer.min(level.irq_at.unwrap_or(usize::MAX));
            prop_assert!(most + budget::quantum(&ring) <= level.room.min(level.capacity));
        }
    }

    #[test]
    fn a_chunk_that_must_not_grow_is_switched(case in case()) {
        let plan = plan(&case.ring, &case.level, &case.pace, case.now);
        prop_assert!(plan.switch || !plan.is_full);
    }

    #[test]
    fn no_trace_waits_longer_than_its_age_limit(case in case()) {
        let plan = plan(&case.ring, &case.level, &case.pace, case.now);
        for Next::Poll(delay) | Next::AgeOut(delay) in [plan.next, plan.next_at_rest] {
            prop_assert!(delay <= MAX_AGE && (case.now >= MAX_AGE || case.now + delay <= MAX_AGE));
        }
        prop_assert!(plan.switch || case.now < MAX_AGE || case.level.pending() == 0);
    }

    #[test]
    fn a_cpu_at_rest_on_a_silent_sink_only_ages_out(mut case in case()) {
        case.pace.recent_rate = 0;
        let plan = plan(&case.ring, &case.level, &case.pace, case.now);
        prop_assert!(plan.switch || matches!(plan.next_at_rest, Next::AgeOut(_)));
    }
}

#[test]
fn a_slower_cpu_or_a_faster_sink_needs_a_larger_ring() {
    let cases = [(1_000, 10), (2_500, 10), (2_500, 100), (2_500, 1_000)];
    let sizes = cases.map(|(rate, period)| budget::ring_for(rate, period * MICROSECOND));
    assert_eq!(sizes, [32 * KIB, 128 * KIB, MIB, 8 * MIB]);
}
