// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::plan::{Board, Selection};
use crate::results::Decode;
use sluice_meter::Counts;

const ETR: Platform = Platform {
    board: Board::Soc400,
    cpus: 1,
};
const TRBE: Platform = Platform {
    board: Board::Trbe,
    cpus: 1,
};

fn sample(case: Case, bytes: u64, edit: impl FnOnce(&mut Sample)) -> Sample {
    let mut sample = Sample {
        case,
        guest_ns: 0,
        counts: Counts::default(),
        records: None,
        stats: [("bytes".to_owned(), bytes)].into(),
        walk_ns: None,
        resident_bytes: 0,
        sinks: 1,
        decode: None,
    };
    edit(&mut sample);
    sample
}

fn results(samples: impl IntoIterator<Item = Sample>) -> Results {
    let samples = samples.into_iter().collect();
    Results {
        samples,
        ..Results::default()
    }
}

/// As printed, in the table's only row.
fn cell(table: &Table, name: &str) -> String {
    assert_eq!(table.rows.len(), 1);
    let figure = table.figures().find(|figure| figure.name == name);
    figure.unwrap().to_string()
}

#[test]
fn only_a_count_within_the_sampling_error_is_100_percent() {
    assert_eq!(percent_decoded(9_999_901, 10_000_000, ETR), 100.0);
    assert_eq!(percent_decoded(9_999_900, 10_000_000, ETR), 99.99);
    let [etr, trbe] = [ETR, TRBE].map(|platform| Platform {
        cpus: 4,
        ..platform
    });
    assert_eq!(percent_decoded(9_999_601, 10_000_000, trbe), 100.0);
    assert_eq!(percent_decoded(9_999_600, 10_000_000, trbe), 99.99);
    assert_eq!(percent_decoded(9_998_401, 10_000_000, etr), 100.0);
    assert_eq!(percent_decoded(10_000_001, 10_000_000, ETR), 100.01);
}

#[test]
fn each_time_is_less_its_own_empty_recording() {
    let timed = |case, ns, setup| {
        sample(case, 0, |s| {
            (s.guest_ns, s.counts.setup_instructions) = (ns, setup);
        })
    };
    let table = time(&results([
        timed(ETR.sluice(Dense, RING), 1150, 10),
        timed(ETR.sluice(Empty, RING), 100, 0),
        timed(ETR.stock(Dense, HUGE_RING), 1900, 700),
        timed(ETR.stock(Empty, HUGE_RING), 950, 750),
    ]));
    assert_eq!(cell(&table, "Sluice 4M"), "1.040 missed");
    assert_eq!(cell(&table, "With set-up"), "1.105 missed");
}

#[test]
fn nothing_is_compared_with_a_stock_recording_that_is_not_whole() {
    for (decoded, rows) in [(3_000, 0), (100_000, 1), (200_000, 0)] {
        let stock = sample(ETR.stock(Dense, HUGE_RING), 100, |s| {
            s.counts.workload_instructions = 100_000;
            s.decode = Some(Decode {
                instructions: decoded,
                seconds: 1.0,
            });
        });
        let table = size(&results([
            stock,
            sample(ETR.sluice(Dense, RING), 100, |_| ()),
        ]));
        assert_eq!(table.rows.len(), rows);
    }
}

#[test]
fn the_cost_per_byte_is_judged_by_the_kind_of_sink() {
    for (platform, verdict) in [(ETR, "0.300"), (TRBE, "0.300 missed")] {
        let costing = |workload, bytes, driver, interrupts| {
            sample(platform.sluice(workload, RING), bytes, |s| {
                s.counts.driver.instructions = driver;
                s.counts.interrupt_instructions = interrupts;
            })
        };
        let table = per_byte(&results([
            costing(Dense, 1100, 800, 60),
            costing(Empty, 100, 500, 10),
        ]));
        assert_eq!(cell(&table, "Instructions"), verdict);
        assert_eq!(cell(&table, "With interrupts"), "0.350");
        assert_eq!(cell(&table, "Stock's"), "-");
    }
}

#[test]
fn memory_is_resident_and_allocated_over_the_sinks() {
    let table = memory(&results([sample(TRBE.sluice(Empty, RING), 0, |s| {
        (s.resident_bytes, s.sinks) = (400 * KIB, 4);
        s.counts.pages_allocated = 4000;
    })]));
    assert_eq!(cell(&table, "Sluice 4M"), "4100 missed");
}

#[test]
fn the_plan_has_a_recording_for_every_target() {
    let cases = Platform::all().flat_map(|platform| Selection::default().cases(platform));
    let all = results(cases.map(|case| {
        let n = if case.workload == Empty { 1 } else { 2 };
        sample(case, n, |s| {
            (s.guest_ns, s.resident_bytes) = (n, KIB);
            s.counts.driver.instructions = n;
            s.counts.switching.instructions = n;
            s.counts.switching.register_accesses = n;
            (s.counts.pauses.count, s.counts.pauses.total) = (n, n);
            (s.counts.longest_masked, s.counts.workload_instructions) = (n, n);
            s.decode = case.is_decoded().then_some(Decode {
                instructions: n,
                seconds: 1.0,
            });
        })
    }));
    for table in tables(&all) {
        assert!(!table.rows.is_empty(), "{}", table.title);
        for row in &table.rows {
            for figure in row.figures.iter().filter(|figure| figure.target.is_some()) {
                // Four rings of that size would not fit in the guest.
                let is_skipped = figure.name.contains("256M") && row.label.ends_with('4');
                assert_eq!(
                    figure.met.is_none(),
                    is_skipped,
                    "{}: {figure:?}",
                    row.label
                );
            }
        }
    }
}

#[test]
fn a_table_is_markdown() {
    let row = |label: &str, value| Row {
        label: label.into(),
        figures: vec![Figure::new("Share", value, 1).at_least(100.0)],
    };
    let rows = [row("a", Some(100.0)), row("b", None), row("c", Some(7.0))];
    assert_eq!(
        Table::new("Title", rows.into_iter()).to_string(),
        "Title\n\n\
         | Case |      Share |\n\
         | ---- | ---------: |\n\
         | a    |      100.0 |\n\
         | c    | 7.0 missed |\n\n"
    );
}
