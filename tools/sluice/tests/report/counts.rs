// SPDX-License-Identifier: GPL-2.0

//! Each kind of loss is counted, against the right CPU, and nothing else is taken for loss.

use sluice::report::Report;

use crate::recording::*;
use crate::trace::*;

/// The name, CPU and value of each count that shows loss.
fn losses(report: &Report) -> Vec<(&'static str, u32, u64)> {
    let mut found = Vec::new();
    for cpu in &report.cpus {
        let lossy = |name| cpu.counts.losses().any(|loss| loss == name);
        let counts = cpu.counts.named().filter(|&(name, _)| lossy(name));
        found.extend(counts.map(|(name, value)| (name, cpu.cpu, value)));
    }
    assert_eq!(report.complete, found.is_empty());
    found
}

fn after_flawless(cpu: u32, flags: u64, trace: &[u8]) -> Report {
    let mut recording = Recording::flawless();
    recording.commit(cpu, flags, trace);
    recording.report()
}

fn stamped(cpu: u32, times: &[u64]) -> Vec<u8> {
    let stamps = times.iter().flat_map(|&time| timestamp(time));
    frames(id(cpu), &[sync(), atoms(1), stamps.collect()].concat())
}

#[test]
fn a_record_counts_for_its_ring_and_its_trace_for_the_source() {
    let report = after_flawless(0, 0, &frames(id(1), &whole(28)));
    assert_eq!(losses(&report), []);
    let figures = |cpu: usize| {
        let counts = report.cpus[cpu].counts;
        (counts.unflagged_records, counts.bytes, counts.source_bytes)
    };
    assert_eq!([figures(0), figures(1)], [(2, 192, 140), (1, 160, 168)]);
    assert_eq!((report.total.records, report.total.bytes), (3, 352));
}

#[test]
fn each_flag_is_a_loss_even_on_an_empty_record() {
    for (flag, name) in [
        (TRUNCATED, "truncated_records"),
        (PARTIAL, "partial_records"),
        (COLLISION, "collision_records"),
    ] {
        let report = after_flawless(1, flag, &[]);
        assert_eq!(losses(&report), [(name, 1, 1)]);
        assert_eq!(report.total.unflagged_records, 2);
    }
}

#[test]
fn every_record_needs_a_sync_from_every_source() {
    let late = frames(id(1), &[atoms(42), whole(28)].concat());
    let report = after_flawless(0, 0, &[frames(id(0), &whole(28)), late].concat());
    assert_eq!(losses(&report), [("skipped_bytes", 1, 42)]);
    let never = after_flawless(0, 0, &frames(id(0), &atoms(70)));
    assert_eq!(losses(&never), [("skipped_bytes", 0, 70)]);
}

#[test]
fn a_barrier_loses_the_sync() {
    let trace = [
        frames(id(0), &whole(28)),
        BARRIER.into(),
        frames(id(0), &atoms(28)),
    ];
    let report = after_flawless(0, 0, &trace.concat());
    assert_eq!(losses(&report), [("skipped_bytes", 0, 28)]);
}

#[test]
fn bytes_of_no_known_source_are_skipped() {
    let stranger = after_flawless(1, 0, &frames(0x33, &whole(28)));
    assert_eq!(losses(&stranger), [("skipped_bytes", 1, 28)]);
    let before_any_id = after_flawless(1, 0, &[0xf6; 16]);
    assert_eq!(losses(&before_any_id), [("skipped_bytes", 1, 15)]);
    let part_of_a_frame = after_flawless(1, 0, &frames(id(1), &whole(28))[..24]);
    assert_eq!(losses(&part_of_a_frame), [("skipped_bytes", 1, 8)]);
}

#[test]
fn overflows_and_bad_packets_are_told_from_payload_that_looks_like_them() {
    let address = [0x9a, 0x00, 0x05, 0x08, 0x00];
    let trace = [&sync()[..], &address, &OVERFLOW, &address, &RESERVED].concat();
    let report = after_flawless(0, 0, &frames(id(1), &trace));
    assert_eq!(
        losses(&report),
        [("bad_packets", 1, 1), ("overflows", 1, 1)]
    );
}

#[test]
fn lost_records_are_summed() {
    let mut recording = Recording::flawless();
    recording.kernel(2, 1, &[5, 30]);
    recording.kernel(2, 1, &[5, 12]);
    assert_eq!(losses(&recording.report()), [("lost_records", 1, 42)]);
}

#[test]
fn records_lost_at_the_very_end_are_counted_once() {
    let mut recording = Recording::flawless();
    recording.kernel(2, 1, &[5, 30]);
    recording.kernel(13, 1, &[25]);
    recording.kernel(13, 1, &[17]);
    recording.filtered(1000);
    assert_eq!(losses(&recording.report()), [("lost_records", 1, 42)]);
}

#[test]
fn trace_and_records_must_match_but_padding_need_not() {
    let trace = frames(id(0), &whole(28));
    for (unowned, expected) in [(&trace, 64), (&frames(0, &[0; 28]), 0)] {
        let mut recording = Recording::flawless();
        for cpu in 0..2 {
            let offset = recording.advance(cpu, 32);
            recording.chunk(cpu, offset, unowned);
        }
        recording.commit(0, 0, &trace);
        assert_eq!(recording.report().total.unmatched_bytes, expected);
    }
    let mut recording = Recording::flawless();
    recording.aux(1, 160, 48, 0);
    assert_eq!(losses(&recording.report()), [("unmatched_bytes", 1, 48)]);
}

#[test]
fn a_repeated_timestamp_is_no_loss_but_a_backward_one_is() {
    let big = 1 << 60;
    let report = after_flawless(0, 0, &stamped(0, &[big, big, big + 1, big + 1]));
    assert_eq!(losses(&report), []);
    assert_eq!(
        (report.total.timestamps, report.total.repeated_timestamps),
        (4, 2)
    );

    let mut recording = Recording::etr();
    recording.commit(0, 0, &[stamped(0, &[500]), stamped(1, &[100])].concat());
    recording.commit(1, 0, &[stamped(0, &[499]), stamped(1, &[101])].concat());
    assert_eq!(losses(&recording.report()), [("backward_timestamps", 0, 1)]);
}

#[test]
fn records_are_judged_in_order_of_time_wherever_they_lie() {
    let mut recording = Recording::etr();
    recording.chunk(1, 0, &stamped(0, &[1]));
    recording.time = 90_000_000;
    recording.commit(0, 0, &stamped(0, &[2]));
    recording.time = 80_000_000;
    recording.aux(1, 0, 32, 0);
    recording.round();
    let report = recording.report();
    assert_eq!((losses(&report), report.total.timestamps), (vec![], 2));
}

#[test]
fn a_trace_id_belongs_to_its_sink() {
    let mut recording = Recording::described(&info(3, ETMV4, false)).announced([1, 2]);
    recording.commit(0, 0, &frames(id(1), &whole(28)));
    recording.commit(1, 0, &frames(id(1), &whole(28)));
    assert_eq!(losses(&recording.report()), [("skipped_bytes", 0, 28)]);
}

#[test]
fn an_old_kernel_leaves_the_trace_ids_to_the_header() {
    let mut recording = Recording::described(&info(3, ETMV4, false));
    recording.commit(0, 0, &frames(0x12, &[atoms(28), whole(28)].concat()));
    assert_eq!(losses(&recording.report()), [("skipped_bytes", 1, 28)]);
}

#[test]
fn trbe_trace_has_no_frames_and_may_be_padded() {
    let mut recording = Recording::described(&info(3, ETE, false));
    recording.per_thread = true;
    recording = recording.announced([1, 2]);
    // ETMv4 has no Source Address packet.
    let ete_only = vec![0xb6, 0x00, 0x05, 0x08, 0x00];
    recording.commit(0, RAW, &[vec![0x70; 256], whole(101), ete_only].concat());
    recording.commit(1, RAW, &[atoms(9), whole(20), OVERFLOW.into()].concat());
    recording.commit(0, RAW, &[whole(20), timestamp(1)[..4].into()].concat());
    assert_eq!(
        losses(&recording.report()),
        [
            ("skipped_bytes", 0, 4),
            ("skipped_bytes", 1, 9),
            ("overflows", 1, 1)
        ]
    );
}

#[test]
fn a_snapshot_is_judged_by_what_it_kept() {
    let mut recording = Recording::described(&info(3, ETMV4, true)).announced([1, 1]);
    let trace = frames(id(0), &whole(56));
    for (end, flags) in [(64, PARTIAL), (128, 0), (192, 0)] {
        recording.aux(0, end, 64, OVERWRITE | flags);
        recording.round();
    }
    recording.chunk(0, 96, &[&trace[32..], &trace].concat());
    let report = recording.report();
    assert_eq!(losses(&report), []);
    assert!(report.snapshot);
    assert_eq!((report.total.records, report.total.source_bytes), (1, 56));
}

#[test]
fn only_the_first_record_of_a_snapshot_may_begin_before_a_sync() {
    let skipped = |first: &[u8], second: &[u8]| {
        let mut recording = Recording::described(&info(3, ETMV4, true)).announced([1, 1]);
        let ends = [first.len(), first.len() + second.len()].map(|end| end as u64);
        recording.aux(0, ends[0], ends[0], OVERWRITE);
        recording.aux(0, ends[1], ends[1] - ends[0], OVERWRITE);
        recording.chunk(0, 0, &[first, second].concat());
        recording.report().total.skipped_bytes
    };
    let synced = frames(id(0), &whole(56));
    let cut = [frames(id(0), &atoms(28)), synced.clone()].concat();
    assert_eq!((skipped(&cut, &synced), skipped(&synced, &cut)), (0, 28));
}

#[test]
fn compression_and_pipe_mode_change_no_count() {
    let mut recording = Recording::flawless();
    recording.commit(1, TRUNCATED, &frames(id(0), &atoms(28)));
    // The formats of tracepoints, as in a pipe.
    recording.user(66, &[16, 0, 0, 0, 0, 0, 0, 0]);
    recording.append(&[0; 16]);
    let plain = recording.report();
    assert_eq!(losses(&plain).len(), 2);
    for kind in [81, 83] {
        let compressed = recording.clone().compressed(kind);
        assert_eq!(compressed.report().total, plain.total);
        let piped = report_of(&compressed.pipe()).unwrap();
        assert_eq!(
            (piped.total, piped.pipe, plain.pipe),
            (plain.total, true, false)
        );
    }
}
