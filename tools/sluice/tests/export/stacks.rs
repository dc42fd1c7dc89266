// SPDX-License-Identifier: GPL-2.0

//! What the lab's model cannot send, and what takes too long there.

use sluice_trace::code::Finder;

use crate::program::*;
use crate::recording::*;
use crate::trace::*;

fn of(recording: &Recording) -> (std::collections::BTreeMap<String, u64>, String) {
    Desk::with(&recording.file()).folded("")
}

fn one_record(recording: Recording, trace: &[u8]) -> Recording {
    let mut recording = mapped(recording);
    recording.run(0, &[&start(MAIN, 10), trace].concat());
    recording
}

#[test]
fn every_form_of_file_gives_the_same() {
    let (plain, compressed) = (sound(), sound().compressed(83));
    for file in [
        plain.file(),
        plain.pipe(),
        compressed.file(),
        compressed.pipe(),
    ] {
        assert_eq!(Desk::with(&file).folded(""), (laps(2), String::new()));
    }
}

#[test]
fn a_record_can_be_cut_at_any_sync() {
    // A real unit may send atoms between a sync and its address.
    let returned = [
        atoms(2),
        sync(),
        at(MAIN + 4),
        atoms(2),
        address(MAIN + 8),
        atoms(1),
    ];
    let late = [sync(), atoms(1), at(WORK), atoms(1), lap()[2..].to_vec()];
    let called = [atoms(1), sync(), at(WORK), lap()[1..].to_vec()];
    for lap in [returned.concat(), late.concat(), called.concat()] {
        let recording = one_record(Recording::etr(), &lap.repeat(3000));
        assert_eq!(of(&recording), (laps(3000), String::new()));
    }
}

#[test]
fn a_return_stack_stands_in_for_addresses() {
    let mut info = info(3, ETMV4, false);
    info[CONFIGR[0]] |= 1 << 12;
    let recording = one_record(Recording::described(&info).announced([1, 1]), &atoms(5 * 7));
    assert_eq!(of(&recording), (laps(7), String::new()));
}

#[test]
fn branch_broadcast_and_cycle_counts_change_nothing() {
    let counts: [&[u8]; 5] = [
        &[0x11],
        &[0x0c, 0x04],
        &[0x0e, 0x84, 0x04],
        &[0x0f],
        &[0x03, 0x0b, 0x84, 0x04],
    ];
    let targets = [WORK, MAIN + 4, WORK + 8, MAIN + 8, MAIN]
        .into_iter()
        .zip(counts);
    let lap: Vec<_> = targets
        .flat_map(|(target, count)| [&[TAKEN], count, &address(target)].concat())
        .collect();
    assert_eq!(
        of(&one_record(Recording::etr(), &lap.repeat(2))),
        (laps(2), String::new())
    );
}

#[test]
fn nothing_is_joined_across_a_loss() {
    let before = [start(MAIN, 10), atoms(1), interrupt(WORK)].concat();
    let after = [start(WORK, 20), interrupt(WORK + 4)].concat();
    let stacks = |lose: fn(&mut Recording), between: &[u8]| {
        let mut recording = mapped(Recording::etr());
        recording.run(0, &[&before, between].concat());
        lose(&mut recording);
        recording.run(1, &after);
        let (stacks, warnings) = of(&recording);
        (
            Vec::from_iter(stacks.into_keys()),
            warnings.contains("gaps (1)"),
        )
    };
    assert_eq!(
        stacks(|_| {}, &[]),
        (vec!["main".into(), "main;work(int)".into()], false)
    );
    let broken = (vec!["main".into(), "work(int)".into()], true);
    assert_eq!(stacks(|_| {}, &OVERFLOW), broken);
    assert_eq!(stacks(|_| {}, &RESERVED), broken);
    // Only an ETE has transactions.
    assert_eq!(stacks(|_| {}, &[0x0a]), broken);
    assert_eq!(
        stacks(|recording| recording.aux(0, 0, 0, PARTIAL), &[]),
        broken
    );
    assert_eq!(
        stacks(|recording| recording.kernel(2, 0, &[5, 1]), &[]),
        broken
    );
}

#[test]
fn a_loss_with_no_flag_is_found() {
    let trace = [interrupt(MAIN), start(WORK + 4, 20), atoms(1)].concat();
    let (stacks, warnings) = of(&one_record(Recording::etr(), &trace));
    assert_eq!(stacks, [("work(int)".into(), 1)].into());
    assert!(warnings.contains("gaps (1)"), "{warnings}");
}

#[test]
fn code_that_is_not_what_ran_is_a_gap() {
    let trace = [lap(), address(WORK), atoms(1)].concat();
    assert!(of(&one_record(Recording::etr(), &trace))
        .1
        .contains("gaps (1)"));
}

#[test]
fn trbes_are_merged_by_timestamp_and_not_by_commit() {
    let mut recording = mapped(Recording::described(&info(3, ETE, false)).announced([1, 2]));
    recording.commit(1, RAW, &[start(WORK, 20), lap()[1..].to_vec()].concat());
    recording.commit(
        0,
        RAW,
        &[start(MAIN, 10), atoms(1), interrupt(WORK)].concat(),
    );
    assert_eq!(of(&recording), (laps(1), String::new()));
}

#[test]
fn a_third_cpus_loss_breaks_only_the_threads_that_were_away_meanwhile() {
    let has_gap = |flags: u64, is_meanwhile: bool| {
        let mut info = info(3, ETE, false);
        info[2] += 1;
        info.extend([&[ETE, 2], &info[6..15]].concat());
        let mut recording = mapped(Recording::described(&info));
        let lose = |recording: &mut Recording| recording.aux(2, 0, 0, flags | RAW);
        if !is_meanwhile {
            lose(&mut recording);
        }
        // The test's clock steps by a millisecond, and that of the trace is fitted to it.
        (0..3).for_each(|_| recording.start(0));
        let now = |recording: &Recording| recording.time + 900_000;
        recording.commit(
            0,
            RAW,
            &[start(MAIN, now(&recording)), atoms(1), interrupt(WORK)].concat(),
        );
        if is_meanwhile {
            lose(&mut recording);
        }
        recording.commit(
            1,
            RAW,
            &[start(WORK, now(&recording)), interrupt(WORK + 4)].concat(),
        );
        of(&recording).0.contains_key("work(int)")
    };
    assert!(has_gap(PARTIAL, true) && !has_gap(PARTIAL, false));
    // That CPU is never traced again.
    assert!(has_gap(TRUNCATED, false));
}

#[test]
fn a_profile_counts_the_calls_at_which_a_record_is_cut() {
    let lap = [atoms(1), sync(), at(WORK), lap()[1..].to_vec()].concat();
    let desk = Desk::with(&one_record(Recording::etr(), &lap.repeat(3000)).file());
    let recording = sluice_trace::flow::Recording::open(
        &desk.path("perf.data"),
        Finder {
            symfs: Some(desk.path("")),
            ..Finder::default()
        },
    )
    .unwrap();
    let counts = recording.count(None, |_| true).unwrap();
    assert_eq!(Vec::from_iter(counts.calls.into_values()), [3000; 2]);
}

#[test]
fn aarch32_and_speculation_are_named() {
    let aarch32 = [lap(), vec![0x81, 0x20], atoms(1)].concat();
    assert!(of(&one_record(Recording::etr(), &aarch32))
        .1
        .contains("AArch32"));
    let mut info = info(3, ETMV4, false);
    info[CONFIGR[0] + 5] = 6;
    let recording = one_record(Recording::described(&info).announced([1, 1]), &lap());
    let (status, _, errors) = Desk::with(&recording.file()).export("--format folded");
    assert!(status == 3 && errors.contains("speculative"), "{errors}");
}

/// The trace of a function that calls `left` and `right`, which do the same, `depth` times over.
fn tree(own: u16, depth: u32, trace: &mut Vec<u8>) {
    for (callee, again) in [(LEFT, TAKEN), (RIGHT, NOT_TAKEN)] {
        trace.extend([atoms(1), address(if depth > 0 { callee } else { WORK })].concat());
        match depth {
            0 => trace.push(TAKEN),
            _ => tree(callee, depth - 1, trace),
        }
        trace.extend([address(own + 4), vec![again]].concat());
    }
    if depth == 7 {
        trace.extend([sync(), at(own + 8)].concat());
    }
    trace.push(TAKEN);
}

#[test]
#[ignore = "needs a release build"]
fn more_stacks_and_a_longer_window_than_memory_holds() {
    const DEPTH: u32 = 19;
    let mut trace = start(LEFT, 10);
    tree(LEFT, DEPTH, &mut trace);
    trace.extend([address(MAIN + 4), atoms(2), timestamp(1 << 30)].concat());
    let mut recording = mapped(Recording::etr());
    recording.run(0, &trace);
    let desk = Desk::with(&recording.file());
    let (stacks, _) = desk.folded("");
    let leaves = stacks
        .iter()
        .filter(|(stack, _)| stack.ends_with("work(int)"));
    let depths =
        leaves.map(|(stack, &count)| (stack.trim_start_matches("main;").split(';').count(), count));
    assert_eq!(
        Vec::from_iter(depths),
        vec![(DEPTH as usize + 2, 4); 1 << DEPTH]
    );
    assert!(desk.folded("--around 'odd;\x1b[31m <b>' --span 1h").0 == stacks);
}
