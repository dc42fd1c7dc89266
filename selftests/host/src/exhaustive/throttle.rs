// SPDX-License-Identifier: GPL-2.0

//! Throttling, against the reader and each other.
//!
//! Each scenario ends with a reader that reads only when woken, and fails unless every task is
//! then released sooner than a task that missed its wake-up would be.

use super::{
    values,
    Cue::{self, Do, Wait},
    Scenario,
};
use crate::{
    logic::{settings::Setting, stats::Stats, time::Nanos},
    machine::{run, Board, Ending, Setup, Step, Step::*, NO_TICKS},
    KIB, MICROSECOND,
};

/// With more than this unread, a ring is low.
const BRINK: usize = 40 * KIB - 16;

/// Two rings with so much `unread`, whose reader is woken only by padding.
fn rings(unread: [usize; 2]) -> Setup {
    Setup {
        tasks: 3,
        aux_watermark: 60 * KIB,
        backlog: unread.map(|unread| (0, unread)).into(),
        ..Setup::default()
    }
}

fn low_rings() -> Setup {
    rings([BRINK + 16; 2])
}

fn explore(setup: Setup, prelude: &[(Step, Nanos)], scripts: &[&[Cue]]) -> Vec<Stats> {
    let scenario = Scenario {
        setup,
        prelude: [&[NO_TICKS], prelude].concat(),
        scripts: scripts.iter().map(|script| script.to_vec()).collect(),
        ending: Ending::Read,
    };
    scenario.explore()
}

fn throttles(outcomes: &[Stats]) -> Vec<u64> {
    values(outcomes, |stats| stats.throttles)
}

/// Explores `scripts` on each kind of sink, with task 0 asleep already.
#[track_caller]
fn assert_both_are_throttled_after_the_first(scripts: &[&[Cue]]) {
    for board in [Board::soc400(false), Board::Trbe { errata: false }] {
        let setup = Setup {
            board,
            ..low_rings()
        };
        assert_eq!(
            throttles(&explore(setup, &[(run(0, 0, 64), 0)], scripts)),
            [2]
        );
    }
}

#[test]
fn tasks_that_meet_low_rings_wake_the_reader() {
    let scripts: &[&[Cue]] = &[&[Do(run(0, 0, 64)), Do(run(1, 1, 64))], &[Do(Drain)]];
    let outcomes = explore(low_rings(), &[], scripts);
    assert_eq!(throttles(&outcomes), [1, 2]);
}

#[test]
fn a_task_on_its_way_to_sleep_does_not_miss_the_reader() {
    let (ring, bytes) = (0, 64 * KIB);
    let scripts: &[&[Cue]] = &[&[Wait, Do(run(1, 1, 64))], &[Do(Read { ring, bytes })]];
    assert_both_are_throttled_after_the_first(scripts);
}

#[test]
fn a_task_is_still_watched_when_the_first_sleeper_is_killed() {
    let scripts: &[&[Cue]] = &[&[Do(Kill { task: 0 })], &[Do(run(1, 1, 64))]];
    assert_both_are_throttled_after_the_first(scripts);
}

#[test]
fn a_sibling_that_perf_swaps_in_is_throttled_too() {
    let (cpu, swap) = (0, true);
    let prelude = [(run(0, 0, 9 * KIB), 0), (run(1, 0, 64 * KIB), 0)];
    let scripts: &[&[Cue]] = &[&[Wait; 23], &[Do(Preempt { cpu, swap })]];
    let setup = Setup {
        board: Board::soc400(true),
        ..rings([BRINK; 2])
    };
    let outcomes = explore(setup, &prelude, scripts);
    assert!(throttles(&outcomes).contains(&2));
}

#[test]
fn a_timeout_releases_every_task() {
    let prelude = [
        (Set(Setting::ThrottleTimeoutMs, 1), 0),
        (run(0, 0, 64), 999 * MICROSECOND),
    ];
    let outcomes = explore(low_rings(), &prelude, &[&[Wait; 3], &[Do(run(1, 1, 64))]]);
    assert_eq!(values(&outcomes, |stats| stats.throttle_timeouts), [1]);
    assert_eq!(throttles(&outcomes), [1, 2]);
}

#[test]
fn a_chunk_is_not_left_to_a_ring_that_is_too_full_for_it() {
    let setup = rings([0, 64 * KIB - 64]);
    let scripts: &[&[Cue]] = &[&[Do(run(1, 1, 64))], &[Do(Block { task: 0 })]];
    let outcomes = explore(setup, &[(run(0, 0, 256), MICROSECOND)], scripts);
    assert_eq!(throttles(&outcomes), [1]);
    assert_eq!(values(&outcomes, |stats| stats.lost_bytes), [0]);
}

#[test]
fn a_delivery_beside_a_throttled_source_that_traces_the_kernel_pauses_it() {
    let setup = Setup {
        traces_kernel: true,
        ..rings([0, 64 * KIB - 64])
    };
    let script = [run(1, 1, 64), Block { task: 0 }].map(Do);
    let outcomes = explore(setup, &[(run(0, 0, 256), MICROSECOND)], &[&script]);
    assert_eq!(values(&outcomes, |stats| stats.forced_switches), [0]);
}

#[test]
fn a_throttled_source_that_outlives_its_chunk_sends_a_sync_on_release() {
    let (ring, bytes) = (1, 64 * KIB);
    let script = [Block { task: 0 }, run(1, 1, 64), Read { ring, bytes }].map(Do);
    let setup = rings([0, 64 * KIB - 64]);
    let outcomes = explore(setup, &[(run(0, 0, 256), MICROSECOND)], &[&script]);
    assert_eq!(throttles(&outcomes), [0, 1]);
}

/// The timer may let a chunk grow past the room of a ring that is not low.
#[test]
fn a_large_chunk_is_not_left_to_a_ring_that_joins() {
    let setup = rings([0, BRINK]);
    let scenario = Scenario {
        setup,
        prelude: vec![(run(0, 0, 25 * KIB), 15 * MICROSECOND)],
        scripts: vec![vec![Do(run(1, 1, 0)), Do(Block { task: 0 })]],
        ending: Ending::Kill,
    };
    assert_eq!(values(&scenario.explore(), |stats| stats.lost_bytes), [0]);
}

#[test]
fn a_ring_can_be_unmapped_as_its_reader_times_out() {
    let prelude = [
        (Set(Setting::ThrottleTimeoutMs, 1), 0),
        (run(0, 0, 64), 999 * MICROSECOND),
    ];
    let scripts: &[&[Cue]] = &[&[Wait; 3], &[Do(Unmap { ring: 0 })]];
    let outcomes = explore(low_rings(), &prelude, scripts);
    assert_eq!(values(&outcomes, |stats| stats.throttle_timeouts), [0, 1]);
}
