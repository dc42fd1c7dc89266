// SPDX-License-Identifier: GPL-2.0

//! Calibration with the stock driver: the trace hardware, the workload and the checker agree
//! without Sluice, and the checker notices damage.

use anyhow::{ensure, Result};
use sluice_check::compare::Verdict;
use sluice_check::records::{AuxRecord, Records, PARTIAL};
use sluice_check::report::Report;

use super::{Test, SMALL_RING};
use crate::ktap::note;
use crate::record::Perf;
use crate::rig::Rig;
use crate::sink::Driver;
use crate::workload::Workload;
use crate::{KIB, MIB};

const HUGE_RING: u64 = 16 * MIB;

pub fn tests() -> Vec<Test> {
    let tests = [
        Test::new("stock.huge_ring.per_thread", |rig| {
            huge_ring(rig, "--per-thread", false)
        }),
        Test::new("stock.huge_ring.per_cpu", |rig| huge_ring(rig, "", false)),
        Test::new("stock.huge_ring.kernel", |rig| huge_ring(rig, "", true)),
        Test::new("stock.small_ring_loses", small_ring_loses),
        Test::new("stock.checker_sees_damage", checker_sees_damage),
    ];
    tests
        .map(|test| Test {
            driver: Some(Driver::Stock),
            ..test
        })
        .into()
}

fn huge_ring(rig: &Rig, options: &str, kernel: bool) -> Result<()> {
    let perf = Perf {
        kernel,
        ..Perf::with_ring(HUGE_RING).options(options)
    };
    perf.record(rig, &Workload::of(MIB).rounds(4).with("--filler=3"))?
        .expect_complete()
}

fn small_ring_loses(rig: &Rig) -> Result<()> {
    let report = Perf::with_ring(SMALL_RING)
        .record(rig, &Workload::of(20 * SMALL_RING))?
        .report;
    ensure!(
        report.decoded.share() < 0.5,
        "the stock driver kept most of the trace"
    );
    ensure!(report.records.truncated > 0, "no record is TRUNCATED");
    ensure!(
        report
            .warnings
            .iter()
            .any(|line| line.contains("AUX data lost")),
        "perf did not warn"
    );
    Ok(())
}

fn checker_sees_damage(rig: &Rig) -> Result<()> {
    // Each sleep ends a record.
    let workload = Workload::of(256 * KIB).rounds(8).with("--sleep-us=1000");
    let recording = Perf::with_ring(HUGE_RING)
        .options("--per-thread")
        .start(rig, &workload)?;
    recording.open_gate()?;
    let finished = recording.finish()?;
    let (records, manifest) = (
        Records::read(&finished.data)?,
        finished.watch.output.clone(),
    );
    finished.check(&[])?.expect_complete()?;

    let is_round = |index: &usize| records.list[*index].size > 16 * KIB;
    let rounds: Vec<usize> = (0..records.list.len()).filter(is_round).collect();
    let [.., early, _, _, late, _] = rounds[..] else {
        anyhow::bail!("only {} records hold a round", rounds.len());
    };
    let check = |damage: &str, edit: &dyn Fn(usize, &mut AuxRecord)| -> Result<Report> {
        let copy = rig.new_file("data");
        std::fs::copy(records.edited_copy(edit)?, &copy)?;
        let report = rig.check(&copy, &manifest, &[])?;
        note(format!("{damage}: {report}"));
        ensure!(
            report.decoded.verdict() == Verdict::Gaps,
            "the checker missed it"
        );
        Ok(report)
    };
    let expect_gaps = |report: Report, gaps: u64, unflagged: u64| {
        let found = (report.decoded.gaps(), report.unflagged_gaps);
        ensure!(
            found == (gaps, unflagged),
            "expected {gaps} gaps, {unflagged} of them unflagged"
        );
        Ok(())
    };

    let dropped = check("one record dropped", &|index, record| {
        record.size *= u64::from(index != late);
    })?;
    expect_gaps(dropped, 1, 1)?;
    let cut = check("one record cut by 1 KiB", &|index, record| {
        record.size -= if index == late { KIB } else { 0 };
    })?;
    expect_gaps(cut, 1, 1)?;
    let half_flagged = check(
        "two records dropped, one of them flagged",
        &|index, record| {
            record.size *= u64::from(index != early && index != late);
            record.flags |= if index == early { PARTIAL } else { 0 };
        },
    )?;
    expect_gaps(half_flagged, 2, 1)
}
