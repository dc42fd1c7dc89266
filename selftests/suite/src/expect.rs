// SPDX-License-Identifier: GPL-2.0

//! The driver's promise, as assertions.

use std::ops::Range;

use anyhow::{bail, ensure, Context, Result};
use sluice_check::compare::Verdict;

use crate::record::Outcome;
use crate::sink::Driver;

impl Outcome {
    /// The stretch of each walker's path that `rounds` cover.
    pub fn positions(&self, rounds: Range<u64>) -> Range<u64> {
        let length = self.report.decoded.walkers[0].executed / u64::from(self.manifest.rounds);
        rounds.start * length..rounds.end * length
    }

    pub fn expect_nothing_invented(&self) -> Result<()> {
        ensure!(
            self.report.decoded.verdict() != Verdict::Invented,
            "perf decodes what did not run"
        );
        Ok(())
    }

    pub fn expect_no_flag(&self) -> Result<()> {
        ensure!(
            self.report.records.flagged == 0 && self.report.warnings.is_empty(),
            "there is a flag or a warning"
        );
        Ok(())
    }

    /// No record is flagged, bar as many as `--allow-gaps` accepts.
    pub fn expect_few_flags(&self) -> Result<()> {
        if self.report.records.flagged > 0 {
            let allowance = self.allowance.as_ref().context("a record is flagged")?;
            allowance.accept_flags(&self.report.by_sink)?;
            allowance.note(self.report.decoded.share());
        }
        Ok(())
    }

    /// What holds for any recording: nothing invented, no gap without a flag, no flag without a
    /// counter, and a workload that noticed nothing.
    pub fn expect_honest(&self) -> Result<()> {
        self.expect_honest_but_for_gaps()?;
        ensure!(
            self.report.unflagged_gaps == 0,
            "trace was lost without a flag"
        );
        Ok(())
    }

    /// For a recording that is meant to have gaps, which the test must judge itself.
    pub fn expect_honest_but_for_gaps(&self) -> Result<()> {
        let (report, manifest) = (&self.report, &self.manifest);
        self.expect_nothing_invented()?;
        ensure!(
            (
                manifest.signals,
                manifest.interruptions,
                manifest.priority_changes
            ) == (0, 0, 0),
            "the workload saw {} signals, {} EINTRs and {} changes of priority",
            manifest.signals,
            manifest.interruptions,
            manifest.priority_changes
        );
        if self.driver == Some(Driver::Sluice) {
            ensure!(
                report.records.empty_truncated == 0,
                "a TRUNCATED record has no bytes"
            );
            for (counter, recorded) in [
                ("bytes", report.records.bytes),
                ("partial_records", report.records.partial),
                ("truncated_records", report.records.truncated),
            ] {
                let counted = self.stats.get(counter)?;
                // The driver also counts the records for which perf's data ring had no room.
                let may_be_dropped = report.records.data_ring_overflows > 0;
                ensure!(
                    counted == recorded || (may_be_dropped && counted > recorded),
                    "stats/{counter} grew by {counted}, not {recorded}"
                );
            }
        }
        Ok(())
    }

    /// Leaves open whether other trace was lost and flagged.
    pub fn expect_user_code_complete(&self) -> Result<()> {
        self.expect_honest()?;
        let decoded = &self.report.decoded;
        match (decoded.verdict(), &self.allowance) {
            (Verdict::Complete, _) => Ok(()),
            (_, Some(allowance)) => allowance.accept(decoded.least_share()),
            (_, None) => bail!("the decode is not complete"),
        }
    }

    pub fn expect_complete(&self) -> Result<()> {
        self.expect_user_code_complete()?;
        let report = &self.report;
        let share = report.decoded.share();
        ensure!(
            report.records.bytes as f64 >= self.least_bytes as f64 * share,
            "the test needs {} bytes of trace to mean anything",
            self.least_bytes
        );
        if !report.is_flawless() {
            let allowance = (self.allowance.as_ref())
                .context("nothing is lost, yet there is a flag or a warning")?;
            allowance.note(share);
            return allowance.accept_flags(&report.by_sink);
        }
        if self.driver == Some(Driver::Sluice) {
            self.expect_none("lost_bytes")?;
            self.expect_none("throttle_timeouts")?;
        }
        Ok(())
    }

    /// Some trace is lost and says so; some is kept.
    pub fn expect_flagged_loss(&self) -> Result<()> {
        self.expect_honest()?;
        ensure!(
            self.report.decoded.verdict() == Verdict::Gaps,
            "nothing was lost"
        );
        ensure!(self.report.decoded.share() > 0.0, "everything was lost");
        ensure!(
            !self.report.warnings.is_empty(),
            "perf does not warn of the loss"
        );
        Ok(())
    }

    /// TRUNCATED needs bytes to carry it. If a whole record happens to take the last of the room,
    /// the flag is PARTIAL, on an empty record.
    pub fn expect_flagged_full_ring(&self) -> Result<()> {
        self.expect_flagged_loss()?;
        let records = &self.report.records;
        ensure!(
            records.truncated > 0 || records.empty_partial == records.flagged,
            "no record is TRUNCATED, though a flagged one has bytes"
        );
        Ok(())
    }

    /// Each walker has a gap, and its last round is whole.
    pub fn expect_resumed(&self) -> Result<()> {
        for walker in &self.report.decoded.walkers {
            let last_round = walker.executed - walker.executed / u64::from(self.manifest.rounds);
            let last_gap = walker.gaps.last();
            ensure!(last_gap.is_some(), "tid {} lost nothing", walker.tid);
            if last_gap.is_some_and(|gap| gap.end <= last_round) {
                continue;
            }
            let has_some = walker.has_any(last_round..walker.executed);
            let allowance = (self.allowance.as_ref().filter(|_| has_some))
                .with_context(|| format!("tracing did not resume for tid {}", walker.tid))?;
            allowance.note(self.report.decoded.share());
        }
        Ok(())
    }

    pub fn expect_none(&self, counter: &str) -> Result<()> {
        let growth = self.stats.get(counter)?;
        ensure!(growth == 0, "stats/{counter} grew by {growth}");
        Ok(())
    }

    pub fn expect_some(&self, counter: &str) -> Result<()> {
        ensure!(self.stats.get(counter)? > 0, "stats/{counter} did not grow");
        Ok(())
    }
}
