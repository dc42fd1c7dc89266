// SPDX-License-Identifier: GPL-2.0

//! Several CPUs on one ETR.

use super::{full_size, played, TRBE, WAIT};
use crate::{
    cost::BUS_RATE,
    logic::time::Nanos,
    machine::{run, Board, Ending, Machine, Mode, Setup, Step, Step::*, NO_TICKS},
    KIB, MIB, MICROSECOND, MILLISECOND,
};

#[track_caller]
fn assert_complete(setup: &Setup, steps: &[(Step, Nanos)]) -> Machine {
    let mut machine = played(setup.clone(), steps);
    machine.finish(Ending::Read, &mut fastrand::Rng::with_seed(0));
    assert!(machine.is_promised_complete());
    assert_eq!(machine.stats().partial_records, 0);
    machine
}

/// Returns a machine with a chunk that is due, of which no CPU knows yet.
fn due(cpus: usize, faults: &'static str) -> Machine {
    let mut steps = vec![NO_TICKS];
    steps.extend((0..cpus).map(|cpu| (run(cpu, cpu, 64), 40 * MILLISECOND)));
    steps.push((WAIT, 40 * MILLISECOND));
    let setup = Setup {
        cpus,
        tasks: cpus,
        faults,
        ..Setup::default()
    };
    played(setup, &steps)
}

fn late(cpu: usize, time: Nanos) -> (Step, Nanos) {
    (Late { cpu, time }, 0)
}

#[test]
fn a_round_that_times_out_is_not_tried_again_until_the_late_cpu_answers() {
    let mut machine = due(3, "");
    machine.play(&[late(2, MILLISECOND), (Ipi { cpu: 0 }, 600 * MICROSECOND)]);
    machine.play(&[(Ipi { cpu: 0 }, 10 * MICROSECOND)]);
    assert!(machine.is_at_rest() && machine.stats().switches == 0);
    machine.play(&[(WAIT, 400 * MICROSECOND)]);
    assert_eq!(machine.stats().switches, 1);
}

#[test]
fn a_round_stops_waiting_when_the_late_source_leaves() {
    let mut machine = due(2, "");
    machine.play(&[
        late(1, MILLISECOND),
        (Ipi { cpu: 0 }, 10 * MICROSECOND),
        (Block { task: 1 }, 10 * MICROSECOND),
    ]);
    assert_eq!(machine.stats().switches, 1);
}

#[test]
fn a_round_outwaits_the_slow_flush_of_a_source_that_leaves() {
    let mut machine = due(2, "flush-delay=900");
    machine.play(&[
        (Block { task: 1 }, 10 * MICROSECOND),
        (Ipi { cpu: 0 }, 2 * MILLISECOND),
    ]);
    assert_eq!(machine.stats().switches, 1);
}

#[test]
fn a_source_that_keeps_coming_and_going_does_not_keep_a_round_open() {
    let mut machine = due(3, "");
    let block = (Block { task: 1 }, 300 * MICROSECOND);
    machine.play(&[block, late(1, 20 * MILLISECOND), late(2, 20 * MILLISECOND)]);
    machine.play(&[(Ipi { cpu: 0 }, 10 * MICROSECOND)]);
    for _ in 0..10 {
        machine.play(&[(run(1, 1, 64), 10 * MICROSECOND), block]);
    }
    assert!(machine.is_at_rest() && machine.stats().switches == 0);
}

#[test]
fn a_task_waits_for_a_cpu_with_interrupts_off_that_is_about_to_leave() {
    let setup = Setup {
        source_drain: 3 * MICROSECOND,
        ..Setup::default()
    };
    for time in (500..600).map(|time| time * MICROSECOND) {
        let steps = [
            (run(0, 0, 0), 0),
            (run(1, 1, 4 * KIB), 3 * MICROSECOND),
            (Absent { cpu: 1, time }, 0),
            (Block { task: 1 }, 0),
            (run(0, 0, 60 * KIB), 0),
        ];
        assert_complete(&setup, &steps);
    }
}

/// Returns a machine whose CPU 0 has been leaving for `time`. Only its ring takes the chunk, so it
/// forces a switch once the round has timed out on CPU 2. CPU 1 is idle.
fn forcing(time: Nanos) -> Machine {
    let setup = Setup {
        cpus: 3,
        tasks: 3,
        backlog: vec![(0, 0), (0, 0), (0, 39 * KIB)],
        latency: MICROSECOND,
        source_drain: 3 * MICROSECOND,
        ..Setup::default()
    };
    let absent = |time| (Absent { cpu: 2, time }, 0);
    let steps = [
        (run(2, 2, 0), 10 * MICROSECOND),
        absent(2 * MILLISECOND),
        (run(0, 0, 23 * KIB), 100 * MICROSECOND),
        (Block { task: 0 }, time),
    ];
    played(setup, &steps)
}

#[test]
fn a_task_that_starts_just_before_a_forced_switch_loses_nothing() {
    let times = (490..520).map(|time| time * MICROSECOND);
    let switches_before = Vec::from_iter(times.map(|time| {
        let mut machine = forcing(time);
        let before = machine.stats().switches;
        machine.play(&[(run(1, 1, 4 * KIB), 2 * MILLISECOND)]);
        machine.finish(Ending::Read, &mut fastrand::Rng::with_seed(0));
        let stats = machine.stats();
        assert!(machine.is_promised_complete());
        assert_eq!((stats.forced_switches, stats.throttles), (1, 0));
        before
    }));
    assert!(switches_before.contains(&0) && switches_before.contains(&1));
}

#[test]
fn an_nmi_during_a_forced_switch_flags_the_next_record() {
    let mut machine = forcing(100 * MICROSECOND);
    let (cpu, time) = (2, 100 * MICROSECOND);
    machine.play(&[
        // The flush times out, and the ETR then stays halted for a while.
        (Wedge(1_700 * MICROSECOND), 1_500 * MICROSECOND),
        (PerfThrottle { cpu, time }, 2 * MILLISECOND),
    ]);
    machine.finish(Ending::Read, &mut fastrand::Rng::with_seed(0));
    let stats = machine.stats();
    assert_eq!((stats.forced_switches, stats.perf_throttles), (1, 1));
    assert_eq!(stats.partial_records, 2);
}

#[test]
fn a_real_time_task_that_starts_during_a_round_is_no_escape() {
    let mut machine = forcing(100 * MICROSECOND);
    machine.play(&[(Promote { task: 1 }, 0), (run(1, 1, 64), 2 * MILLISECOND)]);
    let stats = machine.stats();
    assert_eq!((stats.forced_switches, stats.throttle_escapes), (1, 0));
}

#[test]
fn a_throttled_source_that_stalls_over_its_sync_is_flagged() {
    let setup = Setup {
        cpus: 3,
        tasks: 3,
        backlog: vec![(0, 0), (0, 0), (0, 60 * KIB)],
        slowness: 100,
        ..Setup::default()
    };
    let (cpu, time) = (2, MILLISECOND);
    let stall = |time| (Stall { cpu, time }, 0);
    let steps = [
        (run(2, cpu, 0), MICROSECOND),
        (Spin { cpu, time }, 100 * MICROSECOND),
        (Absent { cpu, time }, 0),
        stall(time + 150 * MICROSECOND),
        (run(0, 0, 8 * KIB), 50 * MICROSECOND),
        (Block { task: 0 }, 700 * MICROSECOND),
    ];
    let mut machine = played(setup, &steps);
    let stats = machine.stats();
    assert_eq!((stats.records, stats.partial_records), (1, 0));
    machine.play(&[(run(1, 1, 64), 2 * MILLISECOND)]);
    machine.finish(Ending::Read, &mut fastrand::Rng::with_seed(0));
    assert_eq!(machine.stats().flush_timeouts, 1);
}

#[test]
fn a_cpu_that_puts_off_its_copy_is_left_no_more_than_its_ring_takes() {
    let setup = Setup {
        board: full_size(false),
        ring_size: 4 * MIB,
        backlog: vec![(0, 2800 * KIB), (0, 2800 * KIB)],
        slowness: 25,
        ..Setup::default()
    };
    // The first absence makes the chunk long, and the second comes while that is being copied.
    let absent = |cpu, time| (Absent { cpu, time }, 0);
    for delay in (0..500).step_by(25) {
        let steps = [
            (run(0, 0, 0), 10 * MICROSECOND),
            (run(1, 1, 900 * KIB), 10 * MICROSECOND),
            absent(0, 2 * MILLISECOND),
            (WAIT, 2 * MILLISECOND + delay * MICROSECOND),
            absent(0, 3 * MILLISECOND),
            (run(1, 1, 900 * KIB), 5 * MILLISECOND),
        ];
        assert_complete(&setup, &steps);
    }
}

#[test]
fn a_snapshot_keeps_a_late_chunk_that_fits_the_ring() {
    let setup = Setup {
        board: full_size(false),
        mode: Mode::Snapshot,
        ..Setup::default()
    };
    let steps = [
        NO_TICKS,
        (run(0, 0, 48 * KIB), MILLISECOND),
        (Block { task: 0 }, MILLISECOND),
    ];
    let stats = played(setup, &steps).stats();
    assert!(stats.bytes >= 48 * KIB as u64 && stats.partial_records == 0);
}

#[test]
fn a_snapshot_of_a_large_ring_has_short_records() {
    for board in [full_size(false), full_size(true), TRBE] {
        let setup = Setup {
            board,
            mode: Mode::Snapshot,
            ring_size: 4 * MIB,
            rate: 250,
            ..Setup::default()
        };
        let stats = played(setup, &[(run(0, 0, 2 * MIB), 20 * MILLISECOND)]).stats();
        let mean = (stats.bytes / stats.records) as usize;
        assert!((64 * KIB..100 * KIB).contains(&mean), "{board:?}: {mean}");
    }
}

#[test]
fn with_a_watermark_a_long_period_keeps_several_slow_cpus_complete() {
    for cpus in [2, 4, 8] {
        let setup = Setup {
            board: Board::soc400(true),
            mode: Mode::Snapshot,
            cpus,
            tasks: cpus,
            slowness: 100,
            rate: BUS_RATE,
            ..Setup::default()
        };
        let mut steps = vec![NO_TICKS];
        steps.extend((0..cpus).map(|cpu| (run(cpu, cpu, 256 * KIB), 0)));
        assert_complete(&setup, &steps);
    }
}

#[test]
fn records_stay_in_one_ring_while_it_has_room() {
    let setup = Setup {
        board: full_size(false),
        ring_size: 4 * MIB,
        cpus: 3,
        tasks: 3,
        ..Setup::default()
    };
    let start = |bytes| [0, 1, 2].map(|cpu| (run(cpu, cpu, bytes), 0));
    let mut machine = played(setup, &start(800 * KIB));
    let used = |machine: &Machine| (0..3).filter(|&ring| machine.head(ring) > 0).count();
    machine.play(&[(WAIT, 5 * MILLISECOND)]);
    assert!(machine.stats().records > 1 && used(&machine) == 1);
    machine.play(&start(600 * KIB));
    machine.play(&[(WAIT, 5 * MILLISECOND)]);
    assert_eq!((used(&machine), machine.stats().throttles), (2, 0));
}

#[test]
fn a_perf_throttle_from_an_nmi_is_flagged_where_it_falls() {
    let (cpu, time) = (1, MILLISECOND);
    let steps = [
        (run(0, 0, 64), 0),
        (run(1, cpu, 64), MICROSECOND),
        (Absent { cpu, time }, 0),
        (PerfThrottle { cpu, time }, 10 * MICROSECOND),
    ];
    let stats = played(Setup::default(), &steps).stats();
    assert_eq!((stats.perf_throttles, stats.partial_records), (1, 1));
}

#[test]
fn cpus_with_unlike_rings_agree_on_a_leader() {
    for unread in (32..80).step_by(4) {
        let setup = Setup {
            board: full_size(false),
            doubles_first_ring: true,
            backlog: vec![(0, unread * KIB)],
            ..Setup::default()
        };
        let steps = [(0, 64), (1, 64), (0, 64 * KIB)];
        let steps = steps.map(|(cpu, bytes)| (run(cpu, cpu, bytes), 10 * MICROSECOND));
        assert_complete(&setup, &steps);
    }
}

#[test]
fn a_lost_interrupt_is_noticed_although_an_idle_cpu_leads() {
    let setup = Setup {
        board: full_size(true),
        mode: Mode::CpuWide,
        ring_size: 4 * MIB,
        prompt_reader: true,
        ..Setup::default()
    };
    let burst = (run(1, 1, 3 * MIB), 150 * MILLISECOND);
    let idle = [
        (run(0, 0, 64), MILLISECOND),
        (Block { task: 0 }, 150 * MILLISECOND),
    ];
    let steps = [
        &idle[..],
        &[(LoseLine(Nanos::from(u32::MAX)), 0)],
        &[burst; 6],
    ]
    .concat();
    assert_eq!(played(setup, &steps).stats().wraps, 1);
}

/// Returns a CPU-wide recording in which all four CPUs have run, and the first still does.
fn wide(setup: Setup) -> Machine {
    let setup = Setup {
        board: full_size(false),
        mode: Mode::CpuWide,
        cpus: 4,
        tasks: 4,
        ..setup
    };
    let mut machine = played(setup, &[0, 1, 2, 3].map(|cpu| (run(cpu, cpu, 64), 0)));
    machine.play(&[(WAIT, MILLISECOND)]);
    machine.play(&[1, 2, 3].map(|task| (Block { task }, MILLISECOND)));
    machine
}

#[test]
fn a_cpu_wide_chunk_is_not_cut_short_for_a_ring_that_it_can_avoid() {
    let mut machine = wide(Setup {
        ring_size: 4 * MIB,
        backlog: vec![(0, 4 * MIB - 4 * KIB), (0, 0), (0, 0), (0, 0)],
        ..Setup::default()
    });
    let before = machine.entries(0);
    machine.play(&[(WAIT, 50 * MILLISECOND)]);
    assert!(machine.entries(0) - before < 75);
}

#[test]
fn a_trace_of_the_kernel_fills_every_ring_before_it_wakes_the_reader() {
    let mut machine = wide(Setup {
        ring_size: 4 * MIB,
        traces_kernel: true,
        ..Setup::default()
    });
    machine.play(&[(run(0, 0, 5 * MIB), 10 * MILLISECOND)]);
    assert!(machine.stats().bytes > 4 * MIB as u64 && !machine.is_reader_awake());
}

#[test]
fn a_trace_of_the_kernel_gives_the_reader_time_to_fall_asleep() {
    let has_records = [false, true].map(|traces_kernel| {
        let mut machine = wide(Setup {
            ring_size: 4 * MIB,
            traces_kernel,
            ..Setup::default()
        });
        machine.play(&[(run(0, 0, 900 * KIB), 10 * MILLISECOND)]);
        machine.stats().records > 0
    });
    assert_eq!(has_records, [true, false]);
}

#[test]
fn one_idle_cpu_watches_for_all() {
    let mut machine = wide(Setup {
        ring_size: 4 * MIB,
        ..Setup::default()
    });
    machine.play(&[(run(0, 0, 2 * MIB), 2 * MILLISECOND)]);
    let switches = machine.stats().switches as usize;
    let before = [1, 2, 3].map(|cpu| machine.entries(cpu));
    machine.play(&[(run(0, 0, MIB), 2 * MILLISECOND)]);
    let rounds = machine.stats().switches as usize - switches;
    let watchers = (1..4).filter(|&cpu| machine.entries(cpu) - before[cpu - 1] > rounds);
    assert!(rounds > 0 && watchers.count() <= 1);
}

/// Returns a machine whose idle CPU 1 has called off a power-down, and has yet to be polled.
fn after_aborted_power_down() -> Machine {
    let setup = Setup {
        mode: Mode::CpuWide,
        latency: 20 * MICROSECOND,
        ..Setup::default()
    };
    let steps = [
        (run(1, 1, 64), MILLISECOND),
        (Block { task: 1 }, MILLISECOND),
        (AbortPowerDown { cpu: 1 }, 10 * MICROSECOND),
    ];
    played(setup, &steps)
}

#[test]
fn a_task_that_follows_an_aborted_power_down_is_traced() {
    let mut machine = after_aborted_power_down();
    let before = machine.stats().bytes;
    machine.play(&[(run(1, 1, 4 * KIB), MILLISECOND)]);
    machine.finish(Ending::Read, &mut fastrand::Rng::with_seed(0));
    let stats = machine.stats();
    assert!(stats.bytes > before + 4 * KIB as u64 && stats.partial_records == 0);
}

#[test]
fn an_nmi_that_follows_an_aborted_power_down_starts_no_timer_and_flags_its_gap() {
    let mut machine = after_aborted_power_down();
    let (cpu, time) = (1, MILLISECOND);
    let nmi = (PerfThrottle { cpu, time }, 100 * MICROSECOND);
    machine.play(&[(Absent { cpu, time }, 0), nmi]);
    let stats = machine.stats();
    assert_eq!((stats.perf_throttles, stats.partial_records), (1, 1));
}
