// SPDX-License-Identifier: GPL-2.0

//! Everything that the checker found.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::compare::{Coverage, Decoded, Verdict};
use crate::records::{Tally, Totals};

/// The text is a summary; JSON has them all.
const WALKERS_SHOWN: usize = 4;
const GAPS_SHOWN: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub decoded: Decoded,
    pub unflagged_gaps: u64,
    pub records: Totals,
    pub by_sink: Vec<Tally>,
    /// perf's own warnings of lost data.
    pub warnings: Vec<String>,
}

impl Report {
    /// Whether the decode is complete and nothing claims otherwise.
    pub fn is_flawless(&self) -> bool {
        self.decoded.verdict() == Verdict::Complete
            && self.records.flagged == 0
            && self.warnings.is_empty()
    }

    pub fn percent(&self) -> String {
        percent(self.decoded.share())
    }
}

/// Rounds down, so that only the whole reads 100%.
pub fn percent(share: f64) -> String {
    format!("{:.2}%", (share * 10_000.0).floor() / 100.0)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            decoded, records, ..
        } = self;
        writeln!(
            f,
            "{:?}: {} of {} instructions decoded; {} gaps ({} unflagged), {} invented",
            decoded.verdict(),
            self.percent(),
            decoded.sum(|walker| walker.executed),
            decoded.gaps(),
            self.unflagged_gaps,
            decoded.invented(),
        )?;
        write!(
            f,
            "{} bytes in {} records: {} TRUNCATED, {} PARTIAL, {} COLLISION",
            records.bytes, records.records, records.truncated, records.partial, records.collision
        )?;
        if records.data_ring_overflows > 0 {
            write!(
                f,
                "\nperf's data ring overflowed {} times",
                records.data_ring_overflows
            )?;
        }
        if decoded.misattributed > 0 {
            write!(
                f,
                "\n{} instructions are under a tid that did not walk",
                decoded.misattributed
            )?;
        }
        let is_faulty =
            |walker: &&Coverage| !walker.gaps.is_empty() || walker.first_fault.is_some();
        for walker in decoded.walkers.iter().filter(is_faulty).take(WALKERS_SHOWN) {
            describe_faults(f, walker)?;
        }
        self.warnings
            .iter()
            .try_for_each(|warning| write!(f, "\nperf: {warning}"))
    }
}

fn describe_faults(f: &mut fmt::Formatter<'_>, walker: &Coverage) -> fmt::Result {
    let Coverage {
        tid,
        gaps,
        executed,
        invented,
        splices,
        reorderings,
        ..
    } = walker;
    if !gaps.is_empty() {
        let (missing, shown) = (walker.missing(), &gaps[..gaps.len().min(GAPS_SHOWN)]);
        write!(
            f,
            "\ntid {tid}: {missing} of {executed} missing in {} gaps, first {shown:?}",
            gaps.len()
        )?;
    }
    if let Some(position) = walker.first_fault {
        write!(
            f,
            "\ntid {tid}: {invented} invented, {splices} splices, {reorderings} reorderings, \
             first at {position}"
        )?;
    }
    Ok(())
}
