// SPDX-License-Identifier: GPL-2.0

//! The report for people.

use std::fmt::{self, Display};
use std::iter::once;

use super::{Counts, Report};
use crate::table;

/// As many CPUs as fit beside the names on a terminal.
const COLUMNS: usize = 5;

impl Report {
    pub(super) fn verdict(&self) -> &'static str {
        match (self.complete, self.snapshot) {
            (true, false) => "complete",
            (true, true) => "complete, as far as its snapshots go",
            (false, _) => "incomplete",
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.file, self.verdict())?;
        for (name, meaning) in self.total.losses() {
            writeln!(f, "  {name}: {meaning}")?;
        }
        if self.pipe {
            writeln!(
                f,
                "  note: perf cannot decode a recording made in pipe mode"
            )?;
        }

        let cpus = self
            .cpus
            .iter()
            .map(|cpu| (format!("cpu{}", cpu.cpu), cpu.counts));
        let columns: Vec<_> = once(("total".to_owned(), self.total)).chain(cpus).collect();
        for columns in columns.chunks(COLUMNS) {
            let names = once("").chain(Counts::default().named().map(|(name, _)| name));
            let mut rows: Vec<_> = names.map(|name| vec![name.to_owned()]).collect();
            for (heading, counts) in columns {
                let values = counts.named().map(|(_, value)| value.to_string());
                for (row, cell) in rows.iter_mut().zip(once(heading.clone()).chain(values)) {
                    row.push(cell);
                }
            }
            writeln!(f)?;
            table::write(f, &rows)?;
        }
        Ok(())
    }
}
