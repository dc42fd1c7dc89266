// SPDX-License-Identifier: GPL-2.0

//! Each finding comes with its condition, and not without it.

use sluice::report::{Allowance, Report};

use crate::recording::*;
use crate::trace::*;

const MAIN: u32 = TID as u32;
const TIMESTAMPS: u64 = 1 << 11;
const CONTEXT_IDS: u64 = 1 << 6;

/// All but the note that these old trace units always earn.
fn ids_in(report: Report) -> Vec<&'static str> {
    let ids = report.findings.iter().map(|finding| finding.id);
    ids.filter(|&id| id != "unknown_clock").collect()
}

fn ids(recording: &Recording) -> Vec<&'static str> {
    ids_in(recording.report())
}

fn after(change: impl FnOnce(&mut Recording)) -> Vec<&'static str> {
    let mut recording = Recording::sound();
    change(&mut recording);
    ids(&recording)
}

fn without(bits: u64) -> Recording {
    let mut info = info(3, ETMV4, false);
    CONFIGR.iter().for_each(|&at| info[at] &= !bits);
    Recording::described(&info).announced([1, 1])
}

fn per_thread(sinks: [u64; 2]) -> Recording {
    let mut recording = Recording::described(&info(3, ETE, false));
    recording.per_thread = true;
    recording.announced(sinks)
}

#[test]
fn a_sound_recording_has_only_a_note_on_its_clock() {
    let findings = Recording::sound().report().findings;
    assert!(matches!(&findings[..], [note] if note.cure.contains("--itrace=T")));
}

#[test]
fn each_counted_loss_has_a_finding() {
    let broken = |packet: &[u8]| after(|r| r.run(0, &[&whole(20), packet].concat()));
    assert_eq!(after(|r| r.commit(0, TRUNCATED, &[])), ["full_ring"]);
    assert_eq!(after(|r| r.commit(0, PARTIAL, &[])), ["gap"]);
    assert_eq!(after(|r| r.commit(0, COLLISION, &[])), ["gap"]);
    assert_eq!(after(|r| r.kernel(2, 1, &[5, 3])), ["full_data_ring"]);
    assert_eq!(after(|r| r.run(0, &atoms(14))), ["no_sync"]);
    assert_eq!(after(|r| r.aux(0, 4096, 16, 0)), ["unmatched_trace"]);
    assert_eq!(broken(&OVERFLOW), ["source_overflow"]);
    assert_eq!(broken(&RESERVED), ["corrupt_trace"]);
    assert_eq!(broken(&timestamp(9)), ["backward_time"]);

    let mut refused = Recording::etr();
    refused.commit(0, TRUNCATED, &[]);
    assert_eq!(ids(&refused), ["refused_start"]);
    let mut one_refused = Recording::sound();
    one_refused.start(2);
    one_refused.commit(2, TRUNCATED, &[]);
    assert_eq!(ids(&one_refused), ["refused_start"]);
}

#[test]
fn a_cause_says_where_when_and_how_much() {
    let mut recording = Recording::sound();
    recording.commit(1, TRUNCATED, &[]);
    let cause = &recording.report().findings[0].cause;
    assert!(
        cause.ends_with("1 of 3 records (CPU 1, first by 4.0ms)"),
        "{cause}"
    );
}

#[test]
fn a_start_must_leave_trace() {
    assert_eq!(after(|r| r.start(2)), ["unreachable_cpu"]);
    let mut recording = Recording::sound();
    recording.start(0);
    assert_eq!(ids(&recording), ["missing_trace"]);
    assert!(ids(&recording.clone().made_by("perf record --filter=a")).is_empty());

    let restarted = |second: &[u8]| {
        let mut recording = Recording::sound();
        (0..2).for_each(|_| recording.start(0));
        recording.run(0, &[&visit(MAIN, 0, 30), second].concat());
        ids(&recording)
    };
    assert!(restarted(&visit(MAIN, 0, 40)).is_empty());
    assert_eq!(restarted(&whole(15)), ["missing_trace"], "a periodic sync");
}

#[test]
fn a_snapshot_must_not_skip_a_record() {
    let keeping = |rings: &[u32]| {
        let mut recording = Recording::described(&info(3, ETMV4, true)).announced([1, 1]);
        recording.map(0x1000, "/program");
        let mut kept = [vec![], vec![]];
        for (time, cpu) in (1..).zip([0, 1, 0]) {
            let trace = frames(id(cpu), &visit(MAIN, 0, time));
            let size = trace.len() as u64;
            let end = recording.advance(cpu, trace.len()) + size;
            recording.aux(cpu, end, size, OVERWRITE);
            kept[cpu as usize].extend(trace);
        }
        (rings.iter()).for_each(|&cpu| recording.chunk(cpu, 0, &kept[cpu as usize]));
        let report = recording.report();
        (report.kept_ns, ids_in(report))
    };
    assert_eq!(keeping(&[0, 1]), (Some(4_000_000), vec![]));
    assert_eq!(keeping(&[1]), (Some(1_000_000), vec![]));
    assert_eq!(keeping(&[0]), (Some(3_000_000), vec!["snapshot_hole"]));
}

#[test]
fn a_snapshot_must_not_skip_the_start_of_a_record() {
    let mut recording = Recording::described(&info(3, ETE, true)).announced([1, 2]);
    recording.map(0x1000, "/program");
    recording.aux(0, 64, 64, OVERWRITE | RAW);
    recording.aux(1, 4096, 4096, OVERWRITE | RAW);
    for (cpu, offset) in [(0, 0), (1, 4096 - 64)] {
        let mut trace = visit(MAIN, 0, offset + 1);
        trace.resize(64, 0xf7);
        recording.chunk(cpu, offset, &trace);
    }
    assert_eq!(ids(&recording), ["snapshot_hole"]);
}

#[test]
fn all_code_that_ran_must_be_mapped() {
    let going_to = |then: &[u8]| {
        let trace = [&visit(MAIN, 0, 30), &address(0x5000), then].concat();
        after(|r| r.run(0, &trace))
    };
    assert_eq!(going_to(&atoms(1)), ["no_mappings"]);
    let instruction_abort = [&[0x06, 0x16][..], &address(0x5000)].concat();
    assert!(going_to(&instruction_abort).is_empty());
}

#[test]
fn a_child_has_the_code_that_its_parent_had_at_the_fork() {
    let forked = |parent_is_first: bool| {
        let mut recording = Recording::sound();
        (0..2).for_each(|step| match parent_is_first == (step == 0) {
            true => recording.map(0x2000, "/one"),
            false => recording.fork(TID + 1),
        });
        (recording.pid, recording.tid) = (Some(TID + 1), Some(TID + 1));
        recording.map(0x2000, "/other");
        recording.run(0, &visit(MAIN + 1, 0, 30));
        recording
    };
    assert_eq!(ids(&forked(true)), ["replaced_code"]);
    let mut recording = forked(false);
    recording.kernel(4, 0, &[TID + 1, TID + 1, recording.time]);
    assert!(ids(&recording).is_empty());
    recording.fork(TID + 1);
    assert!(ids(&recording).contains(&"reused_id"));
}

#[test]
fn perf_reads_only_a_plain_file_of_its_own() {
    let sound = Recording::sound();
    assert_eq!(ids_in(report_of(&sound.pipe()).unwrap()), ["pipe_mode"]);
    assert_eq!(ids(&sound.compressed(83)), ["compressed"]);
    assert_eq!(after(|r| r.features.clear()), ["no_index"]);
    assert_eq!(
        after(|r| drop(r.features.insert(129, vec![]))),
        ["simpleperf"]
    );

    let mut late = Recording::default().announced([1, 1]).with_moving_thread();
    late.features.insert(INDEX, vec![]);
    late.describe(&info(3, ETMV4, false));
    assert_eq!(ids(&late), ["late_description"]);
}

#[test]
fn a_later_file_is_misread_and_has_lost_nothing() {
    let mut later = Recording::described(&info(3, ETMV4, false));
    assert_eq!(ids(&later.clone().with_moving_thread()), ["no_trace_ids"]);
    let mut one_new_cpu = later.clone();
    one_new_cpu.kernel(21, 1, &[(1 << 56) | u64::from(id(1))]);
    assert_eq!(ids(&one_new_cpu.with_moving_thread()), ["no_trace_ids"]);
    later.advance(0, 4096);
    later.commit(0, RAW, &visit(MAIN, 0, 10));
    assert_eq!(ids(&later), ["no_trace_ids"]);
}

#[test]
fn the_first_header_version_is_read() {
    let mut old = info(3, ETMV4, false);
    old[1] = 0;
    // It has neither the count of the registers nor their last.
    [25, 17, 14, 6].iter().for_each(|&at| _ = old.remove(at));
    let old = Recording::described(&old)
        .announced([1, 1])
        .with_moving_thread();
    assert_eq!(old.report().total, Recording::sound().report().total);
}

#[test]
fn threads_need_ids() {
    let second_thread = |mut recording: Recording, [first, second]: [u32; 2]| {
        recording.map(0x1000, "/program");
        recording.run(0, &visit(first, 0, 10));
        recording.tid = Some(TID + 1);
        recording.start(1);
        recording.run(1, &visit(second, 0, 20));
        let report = recording.report();
        (report.threads, ids_in(report))
    };
    let [named, unnamed] = [(2, vec![]), (2, vec!["no_thread_ids"])];
    assert_eq!(second_thread(Recording::etr(), [MAIN, MAIN + 1]), named);
    assert_eq!(second_thread(Recording::etr(), [0, 0]), unnamed);
    assert_eq!(
        second_thread(without(CONTEXT_IDS), [MAIN, MAIN + 1]),
        unnamed
    );
    assert!(ids(&without(CONTEXT_IDS).with_moving_thread()).is_empty());
}

#[test]
fn threads_without_ids_do_not_tie_with_each_other() {
    let mut recording = without(CONTEXT_IDS).with_moving_thread();
    recording.tid = Some(TID + 1);
    recording.start(0);
    recording.run(0, &visit(MAIN + 1, 0, 20));
    assert_eq!(ids(&recording), ["no_thread_ids"]);
}

#[test]
fn a_perf_that_is_older_than_the_kernel_gets_the_old_bit() {
    let cure = |config| {
        let mut recording = without(TIMESTAMPS).with_moving_thread();
        recording.config = Some(config);
        let report = Report::of(saved(&recording.file()).path(), Allowance(0));
        report.unwrap().findings.remove(0).cure
    };
    assert!(cure(12 << 4).contains("cs_etm/config=0x10000000,timestamp=12,contextid/"));
    assert!(cure(0).starts_with("leave timestamps on"));
}

#[test]
fn the_header_must_list_each_cpu_that_it_says_was_online() {
    let numbers =
        |numbers: &[u32]| -> Vec<u8> { numbers.iter().flat_map(|n| n.to_le_bytes()).collect() };
    let with_online = |online| {
        after(|recording| {
            let cpu = |cpu| {
                [
                    numbers(&[cpu, 1, 0]),
                    string("MC"),
                    string("3"),
                    string("0-1"),
                ]
                .concat()
            };
            recording.features.insert(7, numbers(&[4, online]));
            recording
                .features
                .insert(32, [numbers(&[17, 1]), cpu(0), cpu(1)].concat());
        })
    };
    assert!(with_online(1).is_empty() && with_online(2).is_empty());
    assert_eq!(with_online(3), ["torn_header"]);
}

#[test]
fn a_thread_that_moves_needs_a_clock() {
    assert_eq!(
        ids(&without(TIMESTAMPS).with_moving_thread()),
        ["no_timestamps"]
    );
    assert_eq!(after(|r| r.run(0, &visit(MAIN, 0, 20))), ["slow_clock"]);
    assert!(after(|r| r.run(1, &visit(MAIN, 0, 20))).is_empty());

    let staying = |mut recording: Recording| {
        recording.map(0x1000, "/program");
        (0..2).for_each(|_| recording.run(0, &visit(MAIN, 0, 0)));
        ids(&recording)
    };
    assert!(staying(without(TIMESTAMPS)).is_empty());
    assert_eq!(staying(Recording::etr()), ["dead_clock"]);
}

// The sound recording ends with `MAIN` in ring 1, at time 20.
#[test]
fn a_tie_counts_wherever_it_is_in_a_record() {
    let sources = [(0, 30), (1, 20)].map(|(cpu, time)| frames(id(cpu), &visit(MAIN, 0, time)));
    assert_eq!(after(|r| r.commit(0, 0, &sources.concat())), ["slow_clock"]);

    let turns = [15, 20, 30].map(|time| visit(MAIN, 0, time));
    assert_eq!(after(|r| r.run(0, &turns.concat())), ["slow_clock"]);
}

#[test]
fn stale_trace_is_not_blamed_on_the_clock() {
    let trace = frames(id(1), &[visit(MAIN, 0, 30), visit(MAIN, 0, 40)].concat());
    let found = after(|r| (0..2).for_each(|ring| r.commit(ring, 0, &trace)));
    assert_eq!(found, ["backward_time"]);
}

#[test]
fn a_timestamp_before_a_context_belongs_to_the_next_thread() {
    let resuming = |from, to| {
        let early = [TRACE_ON.into(), timestamp(20), address(0x1000)].concat();
        let late = [context(to, 0), atoms(1), timestamp(25)].concat();
        let trace = [visit(from, 0, 15), early, late].concat();
        after(|r| r.run(0, &trace))
    };
    assert_eq!(resuming(0, MAIN), ["slow_clock"]);
    assert!(resuming(MAIN, 0).is_empty());
}

#[test]
fn a_per_thread_recording_has_one_thread_and_one_sink() {
    let mut one = per_thread([1, 1]).with_moving_thread();
    assert!(ids(&one).is_empty());
    one.fork(TID + 1);
    assert_eq!(ids(&one), ["untraced_tasks"]);
    one.tid = Some(TID + 1);
    one.start(1);
    let trace = frames(id(1), &visit(MAIN + 1, 0, 30));
    one.aux(1, 0, trace.len() as u64, 0);
    one.chunk(1, 0, &trace);
    assert_eq!(ids(&one), ["threads_merged"]);

    let mut trbe = per_thread([1, 2]);
    trbe.map(0x1000, "/program");
    (0..2).for_each(|cpu| trbe.commit(cpu, RAW, &visit(MAIN, 0, 10)));
    assert_eq!(ids(&trbe), ["several_sinks"]);
}

#[test]
fn code_in_a_hole_of_the_loader_replaces_none() {
    let after_execs = |loaders: &[u64], at| {
        after(|r| {
            for &loader in loaders {
                r.map_pages(loader, 8, "/ld.so");
                r.map(0x9_0000, "[vdso]");
            }
            r.map(at, "/small");
        })
    };
    assert!(after_execs(&[0x1_0000], 0x1_5000).is_empty());
    assert_eq!(after_execs(&[0x1_0000], 0x1_0000), ["replaced_code"]);
    assert_eq!(
        after_execs(&[0x1_0000, 0x2_0000], 0x1_5000),
        ["replaced_code"]
    );
    let library = after(|r| {
        r.map_pages(0x1_0000, 8, "/large");
        r.map(0x1_5000, "/small");
    });
    assert_eq!(library, ["replaced_code"]);
}

#[test]
fn perf_must_find_the_code() {
    assert_eq!(after(|r| r.map(0x1000, "/other")), ["replaced_code"]);
    assert!(after(|r| r.map(0x1000, "//anon")).contains(&"replaced_code"));
    assert!(after(|r| r.map(0x1000, "[vdso]")).is_empty());
    assert_eq!(after(|r| r.map(0x2000, "//anon")), ["anonymous_code"]);
    assert!(after(|r| r.map(0x1000, "/program")).is_empty());
    assert!(after(|r| r.map(0x2000, "/other")).is_empty());
    assert_eq!(
        after(|r| r.run(0, &visit(MAIN + 9, 0, 30))),
        ["no_mappings"]
    );
    assert_eq!(after(|r| r.run(0, &visit(MAIN, 1, 30))), ["kernel_code"]);

    let mut nameless = without(CONTEXT_IDS).with_moving_thread();
    nameless.run(0, &visit(MAIN, 1, 30));
    assert_eq!(ids(&nameless), ["kernel_as_guest"]);
}
