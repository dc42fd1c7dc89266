// SPDX-License-Identifier: GPL-2.0

//! The comparison, on streams whose faults are known.

use std::ops::Range;

use sluice_check::compare::{Comparison, Decoded, Verdict};
use sluice_check::manifest::Manifest;
use sluice_check::path::WalkPath;
use sluice_check::sample::Sample;

const STEP: u64 = 27;
const ROUND: u64 = 100 * STEP;
const END: u64 = 4 * ROUND;

/// The first walker's counter wraps around.
fn manifest() -> Manifest {
    Manifest::parse(
        r#"{"program":"/w","code":{"step":4202504,"leaf":4203628,"pads":4203632,"filler":2},
        "rounds":4,"steps":100,"signals":0,"interruptions":0,"priority_changes":0,"walkers":[
        {"tid":10,"first":4294967200,"elapsed_ns":1,"longest_round_ns":1},
        {"tid":11,"first":304,"elapsed_ns":1,"longest_round_ns":1}]}"#
            .replace('\n', "")
            .as_str(),
    )
    .unwrap()
}

/// What perf shows for an unbroken stretch of one walker, which runs on a CPU of its own.
fn stretch(walker: usize, positions: Range<u64>) -> Vec<Sample> {
    let manifest = manifest();
    let path = WalkPath::new(&manifest, &manifest.walkers[walker]);
    let start = positions.start;
    let sample = |position| Sample {
        tid: manifest.walkers[walker].tid,
        cpu: walker as u32,
        time_ns: None,
        trace_start: position == start,
        follows_kernel: false,
        address: path.address(position).unwrap(),
    };
    positions.map(sample).collect()
}

/// Compares `samples`, followed by a faultless decode of the second walker.
fn compare(samples: Vec<Sample>) -> Decoded {
    let mut comparison = Comparison::new(&manifest());
    for sample in [samples, stretch(1, 0..END)].concat() {
        comparison.add(sample);
    }
    comparison.finish()
}

fn pieces(stretches: &[(u64, u64)]) -> Vec<Sample> {
    stretches
        .iter()
        .flat_map(|&(start, end)| stretch(0, start..end))
        .collect()
}

fn gaps(decoded: &Decoded) -> Vec<(u64, u64)> {
    decoded.walkers[0]
        .gaps
        .iter()
        .map(|gap| (gap.start, gap.end))
        .collect()
}

#[test]
fn pieces_of_any_length_are_complete() {
    for len in 1..3 * STEP {
        let starts = (0..END).step_by(len as usize);
        let stretches: Vec<_> = starts.map(|start| (start, END.min(start + len))).collect();
        let decoded = compare(pieces(&stretches));
        assert_eq!(decoded.verdict(), Verdict::Complete, "pieces of {len}");
        assert_eq!(decoded.share(), 1.0);
    }
}

#[test]
fn a_gap_is_found_exactly_at_any_offset_in_a_step() {
    for start in 500..500 + STEP {
        for len in [1, 2, STEP - 1, STEP, 1000] {
            let decoded = compare(pieces(&[(0, start), (start + len, END)]));
            assert_eq!(decoded.verdict(), Verdict::Gaps, "{len} from {start}");
            assert_eq!(gaps(&decoded), [(start, start + len)]);
        }
    }
}

#[test]
fn a_missing_start_end_or_thread_is_a_gap() {
    assert_eq!(
        gaps(&compare(pieces(&[(1, END - 1)]))),
        [(0, 1), (END - 1, END)]
    );
    let decoded = compare(Vec::new());
    assert_eq!((decoded.verdict(), decoded.share()), (Verdict::Gaps, 0.5));
}

#[test]
fn a_few_instructions_between_two_gaps_are_not_invented() {
    let decoded = compare(pieces(&[(0, 500), (1000, 1012), (2000, END)]));
    assert_eq!(decoded.verdict(), Verdict::Gaps);
    assert_eq!(decoded.walkers[0].missing(), 1500 - 12);
}

#[test]
fn a_scrap_that_fits_any_step_has_no_place_and_makes_no_break() {
    // Every step ends with the same three instructions.
    let scrap = (ROUND - 3, ROUND);
    let decoded = compare(pieces(&[scrap, (2 * ROUND + 10, 3 * ROUND)]));
    let walker = &decoded.walkers[0];
    assert!(walker.has_any(0..STEP) && !walker.has_placed(0..2 * ROUND));
    assert!(walker.has_placed(3 * ROUND - 1..END) && !walker.has_placed(3 * ROUND..END));
    assert_eq!(Vec::from_iter(walker.breaks()), [3 * ROUND]);
}

#[test]
fn short_pieces_after_a_gap_join_what_follows() {
    let decoded = compare(pieces(&[(1000, 1003), (1003, 1010), (1010, END)]));
    assert_eq!(gaps(&decoded), [(0, 1000)]);
}

#[test]
fn a_gap_that_perf_does_not_show_is_invented() {
    let mut samples = stretch(0, 0..END);
    samples.drain(500..500 + 10 * STEP as usize);
    let decoded = compare(samples);
    assert_eq!(
        (decoded.verdict(), decoded.walkers[0].splices),
        (Verdict::Invented, 1)
    );
}

#[test]
fn one_wrong_address_anywhere_is_invented() {
    for index in (0..2 * STEP)
        .chain(500..500 + STEP)
        .chain(END - 2 * STEP..END)
    {
        let mut samples = stretch(0, 0..END);
        let wrong = samples[if index % STEP == 3 { 2 } else { 3 }].address;
        samples[index as usize].address = wrong;
        assert_eq!(compare(samples).verdict(), Verdict::Invented, "at {index}");
    }
}

#[test]
fn a_repeated_stretch_is_invented() {
    for (repeat, len) in [((500, 700), 200), ((500, 505), 5)] {
        let decoded = compare(pieces(&[(0, 1000), repeat, (1000, END)]));
        assert_eq!(
            (decoded.verdict(), decoded.invented()),
            (Verdict::Invented, len)
        );
    }
}

#[test]
fn swapped_stretches_are_reordered() {
    for end in [505, 900] {
        let decoded = compare(pieces(&[(0, 500), (end, 2000), (500, end), (2000, END)]));
        assert_eq!(decoded.verdict(), Verdict::Reordered, "up to {end}");
    }
}

#[test]
fn trace_under_the_wrong_tid_is_invented() {
    for tid in [10, 99] {
        let mut samples = stretch(1, 1000..1500);
        samples.iter_mut().for_each(|sample| sample.tid = tid);
        let decoded = compare([pieces(&[(0, 1000)]), samples, pieces(&[(1500, END)])].concat());
        assert_eq!(decoded.verdict(), Verdict::Invented, "under {tid}");
        assert!(decoded.invented() > 400);
    }
}

#[test]
fn other_user_code_may_run_only_between_rounds() {
    let verdict = |position: u64, address| {
        let mut samples = stretch(0, 0..END);
        samples.insert(
            position as usize,
            Sample {
                address,
                ..samples[1]
            },
        );
        compare(samples).verdict()
    };
    assert_eq!(verdict(ROUND, 0x40_0100), Verdict::Complete);
    assert_eq!(verdict(ROUND + 1, 0x40_0100), Verdict::Invented);
    assert_eq!(verdict(ROUND + 1, 0xffff_8000_8001_0000), Verdict::Complete);
}

#[test]
fn a_signal_handler_may_follow_kernel_code_anywhere() {
    let verdict = |signals, enters_from_kernel, returns_through_kernel| {
        let mut samples = [stretch(0, 0..END), stretch(1, 0..END)].concat();
        let handler = [(0x50_0000, enters_from_kernel), (0x50_0100, false)];
        let handler = handler.map(|(address, follows_kernel)| Sample {
            address,
            follows_kernel,
            ..samples[499]
        });
        samples[500].follows_kernel = returns_through_kernel;
        samples.splice(500..500, handler);
        let mut comparison = Comparison::new(&Manifest {
            signals,
            ..manifest()
        });
        for sample in samples {
            comparison.add(sample);
        }
        comparison.finish().verdict()
    };
    assert_eq!(verdict(1, true, true), Verdict::Complete);
    assert_eq!(verdict(0, true, true), Verdict::Invented);
    assert_eq!(verdict(1, false, true), Verdict::Invented);
    assert_eq!(verdict(1, true, false), Verdict::Invented);
}

#[test]
fn time_is_compared_on_each_cpu() {
    let mut samples = stretch(0, 0..5);
    for (sample, (cpu, time)) in samples
        .iter_mut()
        .zip([(2, 10), (3, 5), (2, 10), (3, 6), (2, 9)])
    {
        (sample.cpu, sample.time_ns) = (cpu, Some(time));
    }
    let decoded = compare(samples);
    assert_eq!((decoded.backward_times, decoded.forward_times), (1, 1));
}
