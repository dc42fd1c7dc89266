// SPDX-License-Identifier: GPL-2.0

//! What a throttled task waits for, and what it does not.

use super::{played, rings, TRBE, WAIT};
use crate::{
    logic::settings::Setting,
    machine::{run, Board, Mode::*, Setup, Step::*},
    KIB, MICROSECOND, MILLISECOND, SECOND,
};

const A_WHILE: u64 = 100 * MICROSECOND;

#[test]
fn siblings_that_take_turns_are_throttled_before_the_data_ring_loses_a_record() {
    for board in [Board::soc400(true), TRBE] {
        let setup = Setup {
            board,
            data_size: 4 * KIB,
            ..rings(Tasks, 0)
        };
        let mut machine = played(setup, &[(run(0, 0, 0), 0), (run(1, 0, 0), 0)]);
        machine.play(&[(Preempt { cpu: 0, swap: true }, MICROSECOND); 100]);
        assert_eq!((machine.stats().throttles, machine.lost_records()), (2, 0));
        machine.play(&[(Drain, 3 * A_WHILE)]);
        assert!(!machine.is_waiting(0) && !machine.is_waiting(1));
    }
}

#[test]
fn a_long_wait_does_not_overflow_the_data_ring() {
    let setup = Setup {
        data_size: 2 * KIB,
        ..rings(Tasks, 60 * KIB)
    };
    let steps = [
        (Set(Setting::ThrottleTimeoutMs, 600_000), 0),
        (run(0, 0, 64), 0),
        (run(1, 0, 64), 60 * SECOND),
    ];
    let machine = played(setup, &steps);
    assert!(machine.is_waiting(0) && machine.is_waiting(1));
    assert_eq!(machine.lost_records(), 0);
}

#[test]
fn a_chunk_is_not_left_to_a_ring_whose_record_would_be_lost() {
    let setup = Setup {
        data_size: KIB,
        backlog: vec![(0, 16 * KIB), (0, 0)],
        ..rings(Tasks, 0)
    };
    let (cpu, time) = (1, MILLISECOND);
    let mut machine = played(setup, &[]);
    // A throttled task still takes its signals, and each costs two records.
    for _ in 0..16 {
        machine.play(&[(run(1, cpu, 0), A_WHILE), (Block { task: 1 }, A_WHILE)]);
        machine.play(&[(Signal { task: 1 }, A_WHILE)]);
    }
    let before = machine.head(1);
    machine.play(&[(run(0, 0, 256), A_WHILE), (Signal { task: 1 }, 0)]);
    // Up to where its source is enabled, and it has yet to sleep.
    let order = &mut fastrand::Rng::with_seed(0);
    while machine.advance(machine.now(), order) && !machine.is_at_rest() {}
    machine.play(&[(Spin { cpu, time }, 0), (Block { task: 0 }, 2 * time)]);
    assert!(machine.lost_records() > 0);
    assert!(machine.head(0) > 16 * KIB && machine.head(1) == before);
}

#[test]
fn a_signal_is_taken_at_once_and_the_task_then_waits_again() {
    let steps = [(run(0, 0, 64), 50 * MILLISECOND), (Signal { task: 0 }, 0)];
    let machine = played(rings(Tasks, 60 * KIB), &steps);
    assert_eq!(machine.stats().throttled, 50 * MILLISECOND);
    assert!(machine.stats().throttles == 2 && machine.is_waiting(0));
}

#[test]
fn only_a_task_that_runs_on_counts_as_an_escape() {
    let escapes = |step| {
        let steps = [(step, 0), (run(0, 0, 64), MILLISECOND)];
        played(rings(Tasks, 48 * KIB), &steps)
            .stats()
            .throttle_escapes
    };
    let steps = [
        WAIT,
        EmptyPool(A_WHILE),
        NoTaskWork(A_WHILE),
        Promote { task: 0 },
    ];
    assert_eq!(steps.map(escapes), [0, 0, 1, 1]);
}

#[test]
fn an_event_can_turn_the_throttle_off() {
    let setup = Setup {
        no_throttle: true,
        ..rings(PerThread, 0)
    };
    let stats = played(setup, &[(run(0, 0, 128 * KIB), 2 * A_WHILE)]).stats();
    assert_eq!((stats.throttles, stats.truncated_records), (0, 1));
}
