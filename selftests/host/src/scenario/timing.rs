// SPDX-License-Identifier: GPL-2.0

//! When the driver interrupts a CPU, and when it leaves it alone.

use super::{full_size, played, rings, TRBE, WAIT};
use crate::{
    logic::{budget::MAX_COPY, primitives::Advice, settings::Setting, time::Nanos},
    machine::{run, Board, Ending, Machine, Mode, Setup, Step, Step::*},
    KIB, MIB, MICROSECOND, MILLISECOND, SECOND,
};

const ERRATA: Board = Board::Trbe { errata: true };

/// Plays `steps`, and returns how often `cpu` entered the kernel meanwhile.
fn entries(machine: &mut Machine, cpu: usize, steps: &[(Step, Nanos)]) -> usize {
    let before = machine.entries(cpu);
    machine.play(steps);
    machine.entries(cpu) - before
}

/// Returns the interrupts in a second of a quiet task on CPU 1, after `steps`.
fn quiet_second(setup: Setup, steps: &[(Step, Nanos)]) -> usize {
    let mut machine = played(setup, &[&[(run(0, 1, 64), MILLISECOND)], steps].concat());
    entries(&mut machine, 1, &[(WAIT, SECOND)])
}

fn on(board: Board, ring_size: usize) -> Setup {
    Setup {
        board,
        ring_size,
        ..Setup::default()
    }
}

fn with_watermark(ring_size: usize) -> [Setup; 2] {
    [on(full_size(true), ring_size), on(TRBE, ring_size)]
}

#[test]
fn an_interrupt_leaves_the_timer_only_old_trace() {
    for setup in [128 * KIB, 4 * MIB].map(with_watermark).concat() {
        assert_eq!(quiet_second(setup, &[]), 10);
    }
}

#[test]
fn the_period_is_the_headroom_over_the_sinks_rate() {
    let period = |(ring_size, max_rate)| {
        let setup = Setup {
            max_rate,
            ..on(full_size(false), ring_size)
        };
        1_000_000 / quiet_second(setup, &[])
    };
    let periods = [(128 * KIB, 2500), (128 * KIB, 1000), (4 * MIB, 2000)].map(period);
    assert_eq!(periods, [45, 114, 917]);
}

#[test]
fn the_user_can_force_the_timer() {
    for setup in with_watermark(MIB) {
        let force = (Set(Setting::ForceTimer, 1), MILLISECOND);
        assert!(quiet_second(setup, &[force]) > 2_500);
    }
}

#[test]
fn an_idle_cpu_is_left_alone_and_a_task_that_wakes_there_is_not() {
    for board in [full_size(false), full_size(true), ERRATA] {
        let setup = Setup {
            mode: Mode::CpuWide,
            prompt_reader: true,
            ..on(board, 128 * KIB)
        };
        let steps = [
            (run(0, 1, 64), MILLISECOND),
            (Block { task: 0 }, MILLISECOND),
        ];
        let mut machine = played(setup, &steps);
        assert_eq!(entries(&mut machine, 1, &[(WAIT, SECOND)]), 10);
        machine.play(&[(run(0, 1, MIB), MILLISECOND)]);
        machine.finish(Ending::Read, &mut fastrand::Rng::with_seed(0));
        assert!(machine.is_promised_complete() && machine.stats().bytes > MIB as u64);
    }
}

#[test]
fn an_idle_cpu_too_slow_for_the_period_gets_out_of_its_interrupts() {
    let setup = Setup {
        mode: Mode::CpuWide,
        latency: 20 * MICROSECOND,
        ..on(full_size(false), MIB)
    };
    let steps = [
        (Set(Setting::DrainPeriodUs, 10), 0),
        (run(0, 1, 64), MICROSECOND),
        (Block { task: 0 }, 200 * MILLISECOND),
    ];
    let mut machine = played(setup, &steps);
    // Each tick is its latency, and four times that for the CPU.
    assert_eq!(entries(&mut machine, 1, &[(WAIT, 10 * MILLISECOND)]), 100);
}

#[test]
fn a_short_run_on_a_trbe_is_one_record_and_no_interrupt() {
    for ring_size in [128 * KIB, 4 * MIB, 16 * MIB] {
        let mut machine = played(on(TRBE, ring_size), &[(run(0, 0, 0), 0)]);
        let steps = [(run(0, 0, ring_size / 4), 99 * MILLISECOND)];
        assert_eq!(entries(&mut machine, 0, &steps), 0);
        machine.play(&[(Block { task: 0 }, 0)]);
        assert_eq!(machine.stats().records, 1);
    }
}

#[test]
fn a_lost_interrupt_costs_one_gap() {
    for setup in with_watermark(128 * KIB) {
        let setup = Setup {
            prompt_reader: true,
            ..setup
        };
        let burst = (run(0, 0, 512 * KIB), 150 * MILLISECOND);
        let machine = played(setup, &[(LoseLine(SECOND), 0), burst, burst, burst]);
        let stats = machine.stats();
        assert_eq!(stats.partial_records + stats.truncated_records, 1);
        assert!(stats.bytes > MIB as u64);
        assert_eq!(machine.log(), [Advice::LateIrq]);
    }
}

#[test]
fn a_stuck_line_is_soon_left_alone() {
    for setup in with_watermark(4 * MIB) {
        let mut machine = played(setup, &[(run(0, 0, 0), 0)]);
        assert_eq!(
            entries(&mut machine, 0, &[(StickLine(SECOND), 500 * MICROSECOND)]),
            4
        );
    }
}

#[test]
fn a_burst_after_silence_is_copied_in_slices() {
    let steps = [
        (run(0, 0, 0), MILLISECOND),
        (run(0, 0, 3 * MIB / 2), 5 * MILLISECOND),
    ];
    let machine = played(on(full_size(false), 16 * MIB), &steps);
    assert!(machine.stats().bytes / machine.stats().records > MAX_COPY as u64);
    assert_eq!(machine.longest_copy(), MAX_COPY);
}

/// Returns how many records `steps` make of 2 MiB, after a burst that began in silence.
fn records_after_a_burst(steps: &[(Step, Nanos)]) -> u64 {
    let setup = on(full_size(false), 16 * MIB);
    let burst = [
        (run(0, 0, 0), MILLISECOND),
        (run(0, 0, 8 * MIB), MILLISECOND),
    ];
    let mut machine = played(setup, &burst);
    machine.play(steps);
    let before = machine.stats();
    while machine.stats().bytes < before.bytes + 2 * MIB as u64 {
        machine.play(&[(WAIT, 10 * MICROSECOND)]);
    }
    assert_eq!(machine.longest_copy(), MAX_COPY);
    machine.stats().records - before.records
}

#[test]
fn the_rate_outlasts_a_long_copy_and_a_sleep() {
    let sleep = [(Block { task: 0 }, MILLISECOND), (run(0, 0, 0), 0)];
    assert_eq!([&[], &sleep[..]].map(records_after_a_burst), [7, 7]);
}

#[test]
fn a_bus_error_without_an_interrupt_is_found_with_old_trace_and_named() {
    let setup = Setup {
        faults: "bus-error=300000",
        prompt_reader: true,
        ..on(full_size(true), 4 * MIB)
    };
    let mut machine = played(setup, &[(run(0, 0, 400 * KIB), 101 * MILLISECOND)]);
    assert_eq!(machine.stats().bus_errors, 1);
    machine.play(&[(run(0, 0, 400 * KIB), 2 * MILLISECOND)]);
    assert_eq!(machine.stats().bus_errors, 2);
    assert_eq!(machine.log(), [Advice::BusError]);
}

#[test]
fn a_cpu_too_slow_for_its_ring_makes_progress_and_says_what_would_do() {
    let setup = Setup {
        slowness: 2_000,
        rate: 100,
        prompt_reader: true,
        ..on(ERRATA, 64 * KIB)
    };
    let machine = played(setup, &[(run(0, 0, MIB), 100 * MILLISECOND)]);
    assert!(machine.stats().bytes > 1000 * KIB as u64);
    let [Advice::RingTooSmall { size, enough }] = machine.log()[..] else {
        panic!("{:?}", machine.log());
    };
    assert_eq!((size, enough), (64 * KIB, 2 * MIB));
}

#[test]
fn a_slow_cpu_with_a_watermark_interrupt_only_ages_out_its_quiet_trace() {
    for setup in with_watermark(128 * KIB) {
        let slowness = 2_000;
        let interrupts = quiet_second(Setup { slowness, ..setup }, &[]);
        assert!((9..=10).contains(&interrupts), "{interrupts}");
    }
}

#[test]
fn trace_that_outruns_the_sinks_rate_is_logged_with_its_own() {
    let log = |max_rate| {
        let setup = Setup {
            max_rate,
            prompt_reader: true,
            ..on(ERRATA, MIB)
        };
        // An early poll learns the rate, so that nothing is lost.
        let start = (run(0, 0, 8 * MIB), 20 * MICROSECOND);
        played(setup, &[start, (Ipi { cpu: 0 }, 10 * MILLISECOND)]).log()
    };
    assert_eq!(log(2_500), []);
    assert!(matches!(
        log(1_000)[..],
        [Advice::TooFast {
            rate: 2_400..=2_600
        }]
    ));
}

#[test]
fn a_spell_with_interrupts_off_is_no_slow_cpu() {
    let spell = (
        Absent {
            cpu: 0,
            time: MILLISECOND,
        },
        MILLISECOND + 5 * MICROSECOND,
    );
    let steps = [
        (run(0, 0, 0), 0),
        spell,
        spell,
        spell,
        spell,
        (run(0, 0, MIB), MILLISECOND),
    ];
    let machine = played(on(full_size(false), 128 * KIB), &steps);
    assert_eq!((machine.stats().lost_bytes, machine.log()), (0, vec![]));
}

#[test]
fn a_few_late_ticks_in_a_row_cost_the_smallest_ring_nothing() {
    let setup = Setup {
        slowness: 85,
        max_rate: 1_225,
        rate: 1_225,
        ..on(ERRATA, 64 * KIB)
    };
    let mut machine = played(setup, &[(run(0, 0, 0), 10 * MILLISECOND)]);
    let (cpu, time) = (0, MILLISECOND);
    machine.play(&[(Absent { cpu, time }, time + 7 * MICROSECOND); 8]);
    machine.play(&[(run(0, 0, MIB), MILLISECOND)]);
    assert_eq!(machine.stats().wraps, 0);
}

#[test]
fn a_read_from_before_a_timeout_costs_no_second_one() {
    let setup = Setup {
        board: TRBE,
        ..rings(Mode::Tasks, 8 * KIB)
    };
    let steps = [
        (Set(Setting::ThrottleTimeoutMs, 1), 0),
        (run(1, 1, 64), MILLISECOND),
        (Read { ring: 1, bytes: 16 }, 0),
        (run(0, 0, 48 * KIB), 5 * MILLISECOND),
        (Ipi { cpu: 1 }, SECOND),
    ];
    assert_eq!(played(setup, &steps).stats().throttle_timeouts, 1);
}

#[test]
fn one_task_of_a_ring_peeks_every_100_ms_and_each_wait_is_timed() {
    let setup = Setup {
        tasks: 3,
        ..rings(Mode::Tasks, 48 * KIB)
    };
    let steps = [(0, 0), (1, 1), (2, 1)].map(|(task, cpu)| (run(task, cpu, 64), MILLISECOND));
    let mut machine = played(setup, &steps);
    machine.play(&[(WAIT, 100 * MILLISECOND)]);
    let before = machine.sleeps();
    machine.play(&[(WAIT, 400 * MILLISECOND)]);
    assert!((6..=8).contains(&(machine.sleeps() - before)));
    machine.play(&[(Drain, 100 * MILLISECOND)]);
    let each = machine.stats().throttled / 3 / MILLISECOND;
    assert!((501..=513).contains(&each), "{each} ms");
}
