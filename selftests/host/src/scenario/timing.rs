// SPDX-License-Identifier: GPL-2.0

//! When the driver interrupts a CPU, and when it leaves it alone.

use coresight_model::tmc::Kind;

use super::{played, rings, TRBE};
use crate::{
    logic::port::Nanos,
    machine::{run, Board, Machine, Mode, Setup, Step, Step::*, NO_TICKS},
    KIB, MIB, MICROSECOND, MILLISECOND,
};

/// Changes nothing.
const WAIT: Step = Read { ring: 0, bytes: 0 };

/// Returns a recording on an ETR with the driver's own buffer size.
fn full_size(has_interrupt: bool, ring_size: usize) -> Setup {
    let board = Board::Etr {
        kind: Kind::Etr400,
        buffer_size: MIB,
        has_interrupt,
    };
    Setup {
        board,
        ring_size,
        ..Setup::default()
    }
}

/// Plays `steps`, and returns how often `cpu` entered the kernel meanwhile.
fn entries(machine: &mut Machine, cpu: usize, steps: &[(Step, Nanos)]) -> usize {
    let before = machine.entries(cpu);
    machine.play(steps);
    machine.entries(cpu) - before
}

/// Returns the mean period in microseconds for a quiet task that has run for `age`.
fn period(setup: Setup, age: Nanos) -> Nanos {
    const TIME: Nanos = 90 * MILLISECOND;
    let mut machine = played(setup, &[(run(0, 0, 64), age)]);
    TIME / entries(&mut machine, 0, &[(WAIT, TIME)]) as Nanos / MICROSECOND
}

#[test]
fn the_period_is_as_long_as_the_ring_and_the_buffer_allow() {
    assert_eq!(period(full_size(false, 128 * KIB), 0), 45);
    assert_eq!(period(full_size(true, 4 * MIB), 0), 314);
    let setup = Setup {
        board: TRBE,
        ..full_size(false, MIB)
    };
    assert!((365..=367).contains(&period(setup, 0)));
}

#[test]
fn the_period_stops_falling_once_the_ring_is_short() {
    let setup = Setup {
        mode: Mode::CpuWide,
        backlog: vec![(0, 120 * KIB)],
        ..full_size(false, 128 * KIB)
    };
    assert_eq!(period(setup, 0), 13);
}

#[test]
fn without_an_interrupt_a_program_is_taken_for_loud_until_its_first_record() {
    assert_eq!(period(full_size(false, 4 * MIB), 0), 131);
    assert!(period(full_size(false, 4 * MIB), 101 * MILLISECOND) > 310);
}

#[test]
fn only_a_tighter_ring_that_joins_has_the_other_timers_set_anew() {
    let kicks = |unread: [usize; 2]| {
        let setup = Setup {
            backlog: unread.map(|unread| (0, unread)).into(),
            ..full_size(false, 128 * KIB)
        };
        let mut machine = played(setup, &[(run(0, 0, 0), 0)]);
        entries(&mut machine, 0, &[(run(1, 1, 0), 0)])
    };
    assert_eq!([[0, 32 * KIB], [32 * KIB, 0]].map(kicks), [1, 0]);
}

/// Returns a machine with a capture that is due, of which no CPU knows yet.
fn due(cpus: usize) -> Machine {
    let mut steps = vec![NO_TICKS];
    steps.extend((0..cpus).map(|cpu| (run(cpu, cpu, 64), 40 * MILLISECOND)));
    steps.push((WAIT, 40 * MILLISECOND));
    let setup = Setup {
        cpus,
        tasks: cpus,
        // Its room stays the same, so no record has the timers set anew.
        mode: Mode::Snapshot,
        ..Setup::default()
    };
    played(setup, &steps)
}

fn late(cpu: usize, time: Nanos) -> (Step, Nanos) {
    (Late { cpu, time }, 0)
}

#[test]
fn a_switch_that_is_put_off_costs_one_more_tick_and_waits_for_the_absentee() {
    let tick = (Kick { cpu: 0 }, 700 * MICROSECOND);
    assert_eq!(entries(&mut due(3), 0, &[tick]), 1);

    let mut machine = due(3);
    assert_eq!(entries(&mut machine, 0, &[late(2, MILLISECOND), tick]), 2);
    assert!(machine.is_at_rest() && machine.stats().switches == 0);
    machine.play(&[(WAIT, 310 * MICROSECOND)]);
    assert_eq!(machine.stats().switches, 1);
}

#[test]
fn the_host_stops_waiting_when_the_late_source_leaves() {
    let mut machine = due(2);
    machine.play(&[
        late(1, MILLISECOND),
        (Kick { cpu: 0 }, 10 * MICROSECOND),
        (Block { task: 1 }, 10 * MICROSECOND),
    ]);
    assert_eq!(machine.stats().switches, 1);
}

#[test]
fn a_watermark_that_is_passed_during_the_copy_is_not_missed() {
    let setup = Setup {
        mode: Mode::CpuWide,
        // The second ring sets the pace throughout, so no kick comes to the rescue.
        backlog: vec![(0, 0), (0, 64 * KIB)],
        ..full_size(true, 128 * KIB)
    };
    let steps = [
        NO_TICKS,
        (run(0, 0, 150 * KIB), 0),
        (run(1, 1, 150 * KIB), 0),
        // The interrupt comes late, and the long copy keeps its line masked.
        late(0, 40 * MICROSECOND),
        late(1, 41 * MICROSECOND),
        (WAIT, 300 * MICROSECOND),
    ];
    assert!(played(setup, &steps).stats().switches > 1);
}

#[test]
fn a_stuck_line_is_soon_left_alone() {
    let steps = [NO_TICKS, (run(0, 0, 0), 0), (StickLine(MILLISECOND), 0)];
    let mut machine = played(full_size(true, 128 * KIB), &steps);
    assert_eq!(entries(&mut machine, 0, &[(WAIT, MILLISECOND)]), 0);
}

#[test]
fn only_the_lookout_polls_and_each_hold_is_timed() {
    let setup = Setup {
        tasks: 3,
        ..rings(Mode::Tasks, 48 * KIB)
    };
    let steps = [(0, 0), (1, 1), (2, 1)].map(|(task, cpu)| (run(task, cpu, 64), MILLISECOND));
    let mut machine = played(setup, &steps);
    assert_eq!(entries(&mut machine, 1, &[(WAIT, 500 * MILLISECOND)]), 0);
    machine.play(&[(Drain, 100 * MILLISECOND)]);
    let each = machine.stats().throttled / 3 / MILLISECOND;
    assert!((501..=602).contains(&each), "{each} ms");
}

#[test]
fn starved_kernel_code_gets_relief_and_user_code_none() {
    let setup = Setup {
        latency: 6 * MICROSECOND,
        backlog: vec![(0, 78 * KIB)],
        aux_watermark: 120 * KIB,
        prompt_reader: true,
        ..full_size(false, 128 * KIB)
    };
    for phase in (0..32).step_by(4) {
        let mut machine = played(setup.clone(), &[(run(0, 0, 0), 0)]);
        let (cpu, time) = (0, 2 * MILLISECOND + phase * MICROSECOND);
        // Without relief there is one every 20 µs.
        assert!(entries(&mut machine, cpu, &[(Spin { cpu, time }, time - 1)]) < 80);
        machine.play(&[(run(0, cpu, 100 * KIB), MILLISECOND)]);
        assert!(machine.is_promised_complete() && machine.stats().bytes > 80 << 10);
    }
}

#[test]
fn the_task_of_a_resting_cpu_sleeps_through_the_rest() {
    let steps = [
        (Overload { cpu: 0 }, 0),
        (run(0, 0, 32 * KIB), 31 * MILLISECOND),
    ];
    let mut machine = played(full_size(false, 128 * KIB), &steps);
    assert_eq!(entries(&mut machine, 0, &[(WAIT, 28 * MILLISECOND)]), 0);
    machine.play(&[(WAIT, 12 * MILLISECOND)]);
    // The last slow tick may come before the task wakes.
    assert!((30..=40).contains(&(machine.stats().throttled / MILLISECOND)));
}
