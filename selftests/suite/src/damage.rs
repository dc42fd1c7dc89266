// SPDX-License-Identifier: GPL-2.0

//! Damages a complete recording, to see that the checker notices.

use std::path::PathBuf;

use anyhow::{ensure, Result};
use sluice_check::compare::Verdict;
use sluice_check::records::{AuxRecord, Records};

use crate::ktap::note;
use crate::record::Perf;
use crate::rig::Rig;
use crate::workload::Workload;
use crate::KIB;

pub struct Specimen<'a> {
    rig: &'a Rig<'a>,
    records: Records,
    manifest: PathBuf,
}

impl<'a> Specimen<'a> {
    /// Records `workload` with a sleep after each round, which ends a record.
    pub fn record(rig: &'a Rig, perf: &Perf, workload: Workload) -> Result<Self> {
        let recording = perf.start(rig, &workload.with("--sleep-us=1000"))?;
        recording.open_gate()?;
        let finished = recording.finish()?;
        let specimen = Self {
            rig,
            records: Records::read(&finished.data)?,
            manifest: finished.watch.output.clone(),
        };
        finished.check(&[])?.expect_complete()?;
        Ok(specimen)
    }

    /// Two records of `ring` that each hold a round, apart from each other and from either end.
    pub fn two_rounds(&self, ring: Option<u32>) -> Result<[usize; 2]> {
        let list = &self.records.list;
        let is_round = |index: &usize| list[*index].ring == ring && list[*index].size > 16 * KIB;
        match Vec::from_iter((0..list.len()).filter(is_round))[..] {
            [.., _, early, _, _, late, _] => Ok([early, late]),
            ref rounds => anyhow::bail!("only {} records hold a round", rounds.len()),
        }
    }

    pub fn expect_gaps(
        &self,
        damage: &str,
        (gaps, unflagged): (u64, u64),
        edit: impl Fn(usize, &mut AuxRecord),
    ) -> Result<()> {
        let copy = self.rig.new_file("data");
        std::fs::copy(self.records.edited_copy(edit)?, &copy)?;
        let report = self.rig.check(&copy, &self.manifest, &[])?;
        note(format!("{damage}: {report}"));
        ensure!(
            report.decoded.verdict() == Verdict::Gaps,
            "the checker missed it"
        );
        ensure!(
            (report.decoded.gaps(), report.unflagged_gaps) == (gaps, unflagged),
            "expected {gaps} gaps, {unflagged} of them unflagged"
        );
        Ok(())
    }
}
