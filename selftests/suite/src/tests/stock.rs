// SPDX-License-Identifier: GPL-2.0

//! Calibration with the stock driver: the trace hardware, the workload and the checker agree
//! without Sluice, and the checker notices damage.

use anyhow::{ensure, Result};
use sluice_check::records::PARTIAL;

use super::{Test, SMALL_RING};
use crate::damage::Specimen;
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
        Test::new("stock_threads", threads),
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

/// The walkers move to their CPUs one by one, and end so. The stock ETR driver loses the trace if
/// its last user leaves just as another joins or leaves. Only CPUs that run side by side keep that
/// order, so this is not in the group `stock`.
fn threads(rig: &Rig) -> Result<()> {
    let walkers = rig.cpus.len() as u64 + 1;
    let workload = Workload::of(2 * MIB)
        .walkers(walkers)
        .with("--spread --stagger-us=200");
    Perf::with_ring(HUGE_RING)
        .record(rig, &workload)?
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
    let perf = Perf::with_ring(HUGE_RING).options("--per-thread");
    let specimen = Specimen::record(rig, &perf, Workload::of(256 * KIB).rounds(8))?;
    let [early, late] = specimen.two_rounds(None)?;
    specimen.expect_gaps("one record dropped", (1, 1), |index, record| {
        record.size *= u64::from(index != late);
    })?;
    specimen.expect_gaps("one record cut by 1 KiB", (1, 1), |index, record| {
        record.size -= if index == late { KIB } else { 0 };
    })?;
    specimen.expect_gaps("two dropped, one flagged", (2, 1), |index, record| {
        record.size *= u64::from(index != early && index != late);
        record.flags |= if index == early { PARTIAL } else { 0 };
    })
}
