// SPDX-License-Identifier: GPL-2.0

//! How much flagged loss `--allow-gaps` accepts, and whether a test has needed it.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{ensure, Result};
use sluice_check::records::Tally;
use sluice_check::report::percent;

use crate::rig::Options;

/// One test's. Its clones share what it has accepted.
#[derive(Clone)]
pub struct Allowance {
    least_share: f64,
    /// One record in this many may be flagged.
    records_per_flag: u64,
    worst: Rc<Cell<Option<f64>>>,
}

impl Allowance {
    pub fn of(options: &Options) -> Option<Self> {
        options.allow_gaps.then(|| match options.slow_kernel {
            true => Self::new(0.75, 4),
            false => Self::new(0.95, 20),
        })
    }

    fn new(least_share: f64, records_per_flag: u64) -> Self {
        Self {
            least_share,
            records_per_flag,
            worst: Rc::default(),
        }
    }

    /// Accepts a recording that should be complete, and has only this share of the run.
    pub fn accept(&self, share: f64) -> Result<()> {
        ensure!(
            share >= self.least_share,
            "too little is decoded: {}, not {}",
            percent(share),
            percent(self.least_share)
        );
        self.note(share);
        Ok(())
    }

    /// Judges each sink apart, so that sound ones do not cover for another.
    pub fn accept_flags(&self, sinks: &[Tally]) -> Result<()> {
        for Tally { records, flagged } in sinks {
            ensure!(
                *flagged <= records.div_ceil(self.records_per_flag),
                "too many records are flagged: {flagged} of a sink's {records}"
            );
        }
        Ok(())
    }

    /// Notes that a recording with this share would have failed the test without the allowance.
    pub fn note(&self, share: f64) {
        self.worst.set(Some(self.worst().unwrap_or(1.0).min(share)));
    }

    /// The least share noted.
    pub fn worst(&self) -> Option<f64> {
        self.worst.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_has_a_floor_and_the_worst_is_kept() {
        let allowance = Allowance::new(0.9, 10);
        assert!(allowance.accept(0.89).is_err() && allowance.worst().is_none());
        assert!(allowance.clone().accept(0.95).is_ok() && allowance.accept(0.99).is_ok());
        assert_eq!(allowance.worst(), Some(0.95));
    }

    #[test]
    fn each_sink_has_its_own_bound_on_flags() {
        let accepts = |flagged| {
            let sinks = [(1000, 0), (20, flagged)];
            let sinks = sinks.map(|(records, flagged)| Tally { records, flagged });
            Allowance::new(0.9, 10).accept_flags(&sinks).is_ok()
        };
        assert_eq!([2, 3].map(accepts), [true, false]);
    }
}
