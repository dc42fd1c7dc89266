// SPDX-License-Identifier: GPL-2.0

//! What a full ring leads to.

use super::{played, rings, TRBE, WAIT};
use crate::{
    logic::{primitives::Advice, settings::Setting},
    machine::{run, Ending, Machine, Mode::*, Setup, Step::*, NO_TICKS},
    KIB, MICROSECOND, MILLISECOND,
};

const A_WHILE: u64 = 100 * MICROSECOND;

/// Returns the numbers of PARTIAL and TRUNCATED records.
fn flagged(machine: &Machine) -> (u64, u64) {
    let stats = machine.stats();
    (stats.partial_records, stats.truncated_records)
}

#[test]
fn the_event_is_disabled_if_nobody_can_be_throttled() {
    let machine = played(rings(CpuWide, 60 * KIB), &[(run(0, 0, 16 * KIB), A_WHILE)]);
    assert_eq!(flagged(&machine), (0, 1));
}

#[test]
fn a_task_that_is_about_to_be_throttled_keeps_its_event() {
    let setup = Setup {
        traces_kernel: true,
        ..rings(Tasks, 32 * KIB)
    };
    let (cpu, bytes) = (0, 40 * KIB);
    let steps = [(run(0, cpu, 0), 0), (Kernel { cpu, bytes }, A_WHILE)];
    assert!(matches!(flagged(&played(setup, &steps)), (1.., 0)));
}

#[test]
fn the_chunk_after_a_gap_is_kept_if_the_reader_has_just_made_room() {
    let busy = [(run(0, 0, 96 * KIB), 0), (run(1, 1, 96 * KIB), A_WHILE)];
    let mut machine = played(rings(CpuWide, 64 * KIB - 16), &busy);
    machine.play(&[(WAIT, 100 * MILLISECOND), (run(0, 0, 8 * KIB), A_WHILE)]);
    let gap = machine.stats();
    machine.play(&[(Drain, 0)]);
    machine.finish(Ending::Kill, &mut fastrand::Rng::with_seed(0));
    assert_eq!(machine.stats().lost_bytes, gap.lost_bytes);
}

#[test]
fn a_gap_ends_although_one_ring_is_never_read() {
    let busy = [(run(0, 0, 96 * KIB), 0), (run(1, 1, 96 * KIB), A_WHILE)];
    let mut machine = played(rings(CpuWide, 64 * KIB - 16), &busy);
    let (ring, bytes) = (0, 64 * KIB - 16);
    machine.play(&[(Read { ring, bytes }, 101 * MILLISECOND)]);
    let gap = machine.stats();
    machine.play(&[(run(0, 0, 30 * KIB), A_WHILE)]);
    assert!(machine.stats().bytes > gap.bytes);
}

#[test]
fn a_users_period_does_not_lengthen_a_gap() {
    let busy = [(run(0, 0, 96 * KIB), 0), (run(1, 1, 96 * KIB), A_WHILE)];
    let mut machine = played(rings(CpuWide, 64 * KIB - 16), &busy);
    let period = Set(Setting::DrainPeriodUs, 50_000);
    machine.play(&[(period, 2 * MILLISECOND), (Drain, 2 * MILLISECOND)]);
    assert_eq!(machine.stats().switches, 2);
}

#[test]
fn a_long_gap_costs_one_empty_record_and_no_switch_until_the_reader_is_back() {
    let busy = [(run(0, 0, 96 * KIB), 0), (run(1, 1, 96 * KIB), A_WHILE)];
    let mut machine = played(rings(CpuWide, 64 * KIB - 16), &busy);
    assert_eq!(machine.stats().switches, 1);
    machine.play(&[(Drain, 2 * MILLISECOND)]);
    let gap = machine.stats();
    assert_eq!((gap.records, gap.partial_records, gap.switches), (1, 1, 2));
    machine.play(&[(run(0, 0, 40 * KIB), A_WHILE)]);
    let stats = machine.stats();
    assert!(stats.bytes > 0 && stats.lost_bytes == gap.lost_bytes);
}

#[test]
fn a_switch_waits_for_the_only_ring_that_can_take_the_chunk() {
    // The second leaves that ring no room for what might come meanwhile.
    for unread in [0, 38 * KIB] {
        let setup = Setup {
            backlog: vec![(0, 60 * KIB), (0, unread)],
            ..rings(CpuWide, 0)
        };
        let (cpu, time) = (1, MILLISECOND);
        let steps = [
            NO_TICKS,
            (run(0, 0, 0), 0),
            (run(1, cpu, 9 * KIB), A_WHILE),
            (Absent { cpu, time }, 0),
            (Ipi { cpu: 0 }, time + A_WHILE),
        ];
        let machine = played(setup, &steps);
        assert_eq!((machine.stats().switches, flagged(&machine)), (1, (0, 0)));
    }
}

#[test]
fn a_task_is_throttled_while_a_switch_waits_for_another_ring() {
    let setup = Setup {
        backlog: vec![(0, 34 * KIB), (0, 0)],
        traces_kernel: true,
        ..rings(Tasks, 0)
    };
    let (cpu, time, bytes) = (1, 2 * MILLISECOND, 32 * KIB);
    let steps = [
        (run(0, 0, 0), 0),
        (run(1, cpu, 0), A_WHILE),
        (Absent { cpu, time }, 0),
        (Kernel { cpu, bytes }, MILLISECOND),
        (run(0, 0, 40 * KIB), time),
    ];
    let machine = played(setup, &steps);
    assert!(machine.stats().switches > 0);
    assert_eq!(flagged(&machine), (0, 0));
}

#[test]
fn a_long_wait_for_the_reader_does_not_lengthen_one_for_a_switch() {
    let setup = Setup {
        backlog: vec![(0, 60 * KIB), (0, 0)],
        traces_kernel: true,
        ..rings(Tasks, 0)
    };
    let (cpu, time, bytes) = (1, 2 * MILLISECOND, 26 * KIB);
    let steps = [
        (run(0, 0, 64), 50 * MILLISECOND),
        (run(1, cpu, 0), A_WHILE),
        (Absent { cpu, time }, 0),
        (
            Kernel {
                cpu,
                bytes: 32 * KIB,
            },
            A_WHILE,
        ),
        (Read { ring: 0, bytes }, 0),
        // This wakes the task.
        (Set(Setting::Throttle, 1), 5 * time),
    ];
    let waited = played(setup, &steps).stats().throttled / MILLISECOND;
    assert!((52..56).contains(&waited), "{waited} ms");
}

#[test]
fn a_real_time_task_that_leaves_beside_a_throttled_one_brings_no_flag() {
    let setup = Setup {
        backlog: vec![(0, 44 * KIB), (0, 60 * KIB)],
        slowness: 100,
        ..rings(Tasks, 0)
    };
    let (cpu, time) = (1, MILLISECOND);
    let steps = [
        (Promote { task: 0 }, 0),
        (run(0, 0, 4 * KIB), A_WHILE),
        (run(1, cpu, 0), MICROSECOND),
        // This keeps the throttled task's source enabled.
        (Spin { cpu, time }, A_WHILE),
        (Block { task: 0 }, A_WHILE),
    ];
    let machine = played(setup, &steps);
    assert_eq!((machine.stats().records, flagged(&machine)), (1, (0, 0)));
}

#[test]
fn a_snapshot_of_several_cpus_goes_to_one_ring() {
    let steps = [(run(0, 0, 48 * KIB), 0), (run(1, 1, 48 * KIB), 0), NO_TICKS];
    let mut machine = played(rings(Snapshot, 0), &steps);
    for cpu in [0, 0, 1, 1, 1] {
        machine.play(&[(Ipi { cpu }, 5 * MICROSECOND)]);
    }
    assert!(machine.stats().switches >= 2);
    assert_eq!(
        (machine.head(0), machine.head(1) as u64),
        (0, machine.stats().bytes)
    );
}

#[test]
fn what_an_unmapped_ring_loses_is_flagged_in_the_next_record() {
    let mut machine = played(rings(Tasks, 0), &[(run(0, 0, 256), MICROSECOND)]);
    // This tick finds the ring gone before perf has stopped the event.
    machine.apply(Ipi { cpu: 0 });
    machine.play(&[(Unmap { ring: 0 }, A_WHILE)]);
    assert!(machine.stats().lost_bytes > 256 && machine.stats().records == 0);
    machine.play(&[(run(1, 1, 0), 0), (Block { task: 1 }, A_WHILE)]);
    assert_eq!(flagged(&machine), (1, 0));
}

#[test]
fn trace_that_an_etf_keeps_is_flagged_counted_and_logged() {
    let steps = [
        (Divert(true), 0),
        (run(0, 0, 256), MICROSECOND),
        (Block { task: 0 }, A_WHILE),
    ];
    let machine = played(rings(Tasks, 0), &steps);
    assert_eq!((machine.stats().diversions, flagged(&machine)), (1, (1, 0)));
    assert_eq!(machine.log(), [Advice::Diverted]);
}

#[test]
fn a_trbe_pads_to_the_watermark_only_if_its_window_ends_before_that() {
    let wakes_reader = |unread, aux_watermark| {
        let setup = Setup {
            board: TRBE,
            aux_watermark,
            ..rings(CpuWide, unread)
        };
        played(setup, &[(run(0, 0, 0), 0)]).is_reader_awake()
    };
    assert!(wakes_reader(62 * KIB, 63 * KIB));
    assert!(!wakes_reader(44 * KIB, 50 * KIB));
}

#[test]
fn a_trbe_leaves_a_low_window_once_the_ring_has_more_room() {
    let setup = Setup {
        board: TRBE,
        ..rings(CpuWide, 44 * KIB)
    };
    let mut machine = played(setup, &[(run(0, 0, 64), A_WHILE)]);
    assert_eq!(machine.stats().switches, 0);
    machine.play(&[(Drain, A_WHILE)]);
    assert_eq!(machine.stats().switches, 1);
}
