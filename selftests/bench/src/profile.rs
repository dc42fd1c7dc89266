// SPDX-License-Identifier: GPL-2.0

//! Where a recording's instructions went, by symbol.

use crate::results::Sample;
use crate::table::{Figure, Row, Table};
use sluice_meter::Profile;

const SYMBOLS_SHOWN: usize = 25;

pub fn tables(sample: &Sample) -> [Table; 3] {
    let counts = &sample.counts;
    [
        ("The driver, by entry point", &counts.entry_profile),
        ("In and under the driver", &counts.driver_profile),
        (
            "The scheduler and the rest of CoreSight",
            &counts.switching_profile,
        ),
    ]
    .map(|(title, profile)| table(title, profile, sample.bytes()))
}

fn table(title: &'static str, profile: &Profile, bytes: u64) -> Table {
    let total: u64 = profile.values().sum();
    let mut symbols: Vec<_> = profile.iter().collect();
    symbols.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let rows = symbols.iter().take(SYMBOLS_SHOWN).map(|&(symbol, &count)| {
        let count = count as f64;
        Row {
            label: readable(symbol),
            figures: vec![
                Figure::new("Instructions", Some(count), 0),
                Figure::new("Percent", Some(100.0 * count / total as f64), 1),
                Figure::new("Per byte", Some(count / bytes as f64), 4),
            ],
        }
    });
    Table::new(title, rows)
}

fn readable(symbol: &str) -> String {
    let name = format!("{:#}", rustc_demangle::demangle(symbol));
    let name = ["sluice::", "logic::", "driver::"]
        .iter()
        .fold(name, |name, path| name.replace(path, ""));
    // Generic arguments would be most of the name.
    let mut depth = 0;
    let is_shown = |&letter: &char| {
        depth += i32::from(letter == '<');
        let is_shown = depth <= 1;
        depth -= i32::from(letter == '>');
        is_shown
    };
    name.chars().filter(is_shown).collect()
}
