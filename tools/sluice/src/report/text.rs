// SPDX-License-Identifier: GPL-2.0

//! The report for people.

use std::fmt::{self, Display};
use std::iter::once;

use indicatif::DecimalBytes;

use super::{Report, Severity};
use crate::table;

/// As many CPUs as fit beside the names on a terminal.
const COLUMNS: usize = 5;

/// Escapes what would act on a terminal or break the picture, as a file's name may.
pub fn printable(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '\'' | '"' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

pub fn duration(nanoseconds: u64) -> String {
    format!("{:.1?}", std::time::Duration::from_nanos(nanoseconds))
}

impl Report {
    pub(super) fn verdict(&self) -> &'static str {
        match (self.complete, self.is_misread(), self.snapshot) {
            (true, false, false) => "complete",
            (true, false, true) => "complete, as far as its snapshots go",
            (true, true, _) => "complete, but perf will misread it",
            (false, false, _) => "incomplete",
            (false, true, _) => "incomplete, and perf will misread it",
        }
    }
}

/// A report as text.
pub struct Text<'a> {
    pub report: &'a Report,
    /// Whether to show the counts that are 0.
    pub verbose: bool,
}

impl Text<'_> {
    pub(crate) fn without_counts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}: {}",
            printable(&self.report.file),
            self.report.verdict()
        )?;
        for finding in &self.report.findings {
            let severity = match finding.severity {
                Severity::Loss => "loss",
                Severity::Misread => "misread",
                Severity::Note => "note",
            };
            writeln!(f, "  {severity}: {}", finding.cause)?;
            writeln!(f, "    cure: {}", printable(&finding.cure))?;
        }
        writeln!(f)?;
        self.summary(f)
    }

    fn summary(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report {
            threads,
            total,
            duration_ns,
            kept_ns,
            ..
        } = *self.report;
        let plural = if threads == 1 { "" } else { "s" };
        if let Some(length) = duration_ns {
            write!(f, "{}, ", duration(length))?;
        }
        write!(
            f,
            "{threads} thread{plural}, {} of trace",
            DecimalBytes(total.bytes)
        )?;
        if let Some(time) = kept_ns.or(duration_ns).filter(|&time| time > 0) {
            let rate = total.bytes as f64 * 1e9 / time as f64;
            write!(f, " at {}/s", DecimalBytes(rate as u64))?;
        }
        if let Some(kept) = kept_ns {
            write!(f, "; the snapshots keep {}", duration(kept))?;
        }
        writeln!(f)
    }

    fn counts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { total, cpus, .. } = self.report;
        let cpus = cpus
            .iter()
            .map(|cpu| (format!("cpu{}", cpu.cpu), cpu.counts));
        let columns: Vec<_> = once(("total".to_owned(), *total)).chain(cpus).collect();
        for columns in columns.chunks(COLUMNS) {
            let names = once("").chain(total.named().map(|(name, _)| name));
            let mut rows: Vec<_> = names.map(|name| vec![name.to_owned()]).collect();
            for (heading, counts) in columns {
                let values = counts.named().map(|(_, value)| value.to_string());
                for (row, cell) in rows.iter_mut().zip(once(heading.clone()).chain(values)) {
                    row.push(cell);
                }
            }
            let mut is_shown = once(true).chain(total.named().map(|(_, value)| value > 0));
            rows.retain(|_| is_shown.next() == Some(true) || self.verbose);
            writeln!(f)?;
            table::write(f, &rows)?;
        }
        Ok(())
    }
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.without_counts(f)?;
        self.counts(f)
    }
}
