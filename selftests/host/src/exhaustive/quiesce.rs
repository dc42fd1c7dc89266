// SPDX-License-Identifier: GPL-2.0

//! A switch, against CPUs that leave, join or answer late. Every task runs user code whenever it can.

use super::{values, Cue::Do, Scenario};
use crate::{
    logic::stats::Stats,
    machine::{run, Ending, Mode, Setup, Step, Step::*, NO_TICKS},
    KIB, MICROSECOND, MILLISECOND,
};

const TICK: Step = Ipi { cpu: 0 };

const LATE: Step = Late {
    cpu: 1,
    time: 520 * MICROSECOND,
};

fn three_cpus() -> Setup {
    Setup {
        cpus: 3,
        tasks: 3,
        ..Setup::default()
    }
}

/// Explores `scripts` with a task on each of the first `tracing` CPUs, and a chunk that is due.
fn explore(setup: Setup, tracing: usize, scripts: &[&[Step]]) -> Vec<Stats> {
    let mut prelude = vec![NO_TICKS];
    prelude.extend((0..tracing).map(|cpu| (run(cpu, cpu, 64), MICROSECOND)));
    prelude.last_mut().unwrap().1 += 100 * MILLISECOND;
    let cues = |script: &&[Step]| script.iter().copied().map(Do).collect();
    let scenario = Scenario {
        setup,
        prelude,
        scripts: scripts.iter().map(cues).collect(),
        ending: Ending::Kill,
    };
    scenario.explore()
}

/// Checks that nothing was flagged, and returns the numbers of switches that occurred.
#[track_caller]
fn clean_switches(outcomes: &[Stats]) -> Vec<u64> {
    let flagged = values(outcomes, |s| s.partial_records + s.truncated_records);
    assert_eq!(flagged, [0]);
    values(outcomes, |stats| stats.switches)
}

#[test]
fn every_cpu_is_paused_whichever_answers_first() {
    let outcomes = explore(three_cpus(), 3, &[&[TICK], &[Ipi { cpu: 2 }]]);
    assert_eq!(clean_switches(&outcomes), [1]);
}

#[test]
fn a_source_that_leaves_is_not_waited_for() {
    let outcomes = explore(three_cpus(), 3, &[&[TICK], &[Block { task: 1 }]]);
    assert_eq!(clean_switches(&outcomes), [1]);
}

#[test]
fn a_source_that_joins_is_waited_for() {
    let outcomes = explore(three_cpus(), 2, &[&[TICK], &[run(2, 2, 0)]]);
    assert_eq!(clean_switches(&outcomes), [1]);
}

#[test]
fn a_source_may_leave_and_come_back() {
    let (cpu, swap) = (1, false);
    let outcomes = explore(three_cpus(), 2, &[&[TICK], &[Preempt { cpu, swap }]]);
    assert_eq!(clean_switches(&outcomes), [1]);
}

#[test]
fn the_caller_may_migrate() {
    let outcomes = explore(three_cpus(), 2, &[&[TICK], &[run(0, 2, 0)]]);
    assert_eq!(clean_switches(&outcomes), [1]);
}

#[test]
fn whoever_leaves_last_delivers() {
    let scripts: &[&[Step]] = &[&[TICK], &[Block { task: 0 }], &[Block { task: 1 }]];
    let outcomes = explore(three_cpus(), 2, scripts);
    assert_eq!(clean_switches(&outcomes), [0, 1]);
    assert!(outcomes.iter().all(|stats| stats.bytes > 128));
}

#[test]
fn a_cpu_that_is_slow_to_see_one_round_end_attends_the_next() {
    let setup = Setup {
        traces_kernel: true,
        ..three_cpus()
    };
    let (cpu, bytes) = (0, 32 * KIB);
    let outcomes = explore(setup, 2, &[&[TICK, Kernel { cpu, bytes }, TICK]]);
    assert_eq!(clean_switches(&outcomes), [1, 2]);
}

#[test]
fn a_late_cpu_puts_the_switch_off() {
    let outcomes = explore(three_cpus(), 2, &[&[TICK], &[LATE]]);
    assert_eq!(clean_switches(&outcomes), [0, 1]);
}

#[test]
fn a_late_cpu_forces_a_flagged_switch_if_the_ring_is_nearly_full() {
    let setup = Setup {
        mode: Mode::CpuWide,
        backlog: vec![(0, 62 * KIB); 3],
        ..three_cpus()
    };
    let outcomes = explore(setup, 2, &[&[TICK], &[LATE]]);
    assert_eq!(values(&outcomes, |stats| stats.switches), [1]);
    assert_eq!(values(&outcomes, |stats| stats.forced_switches), [0, 1]);
    assert!((outcomes.iter()).all(|stats| stats.partial_records == stats.forced_switches));
}

#[test]
fn the_ring_with_the_most_room_takes_the_record() {
    let setup = Setup {
        mode: Mode::CpuWide,
        backlog: [64 * KIB - 32, 0, 64 * KIB - 48]
            .map(|unread| (0, unread))
            .into(),
        ..three_cpus()
    };
    assert_eq!(clean_switches(&explore(setup, 3, &[&[TICK]])), [1]);
}

#[test]
fn a_source_that_does_not_become_idle_is_flagged() {
    let (cpu, time) = (1, 150 * MICROSECOND);
    let outcomes = explore(three_cpus(), 2, &[&[Stall { cpu, time }, TICK]]);
    assert_eq!(values(&outcomes, |stats| stats.flush_timeouts), [1]);
    assert_eq!(values(&outcomes, |stats| stats.partial_records), [1]);
}
