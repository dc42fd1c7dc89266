// SPDX-License-Identifier: GPL-2.0

//! Sample times across records, and what is left of order when the clock cannot tell records apart.

use anyhow::{ensure, Result};

use super::shared::ten_times;
use super::{Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::record::{Outcome, Perf};
use crate::rig::Rig;
use crate::sink::Driver;
use crate::workload::Workload;
use crate::MIB;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("times.never_decrease", never_decrease),
        Test::new("slow_clock.counts_are_exact", counts_are_exact),
        Test {
            driver: Some(Driver::Stock),
            ..Test::new("slow_clock.stock_steps_back", stock_steps_back)
        },
    ]
}

fn record(rig: &Rig, perf: &Perf, workload: &Workload) -> Result<Outcome> {
    let recording = perf.start(rig, workload)?;
    recording.open_gate()?;
    let outcome = recording.finish()?.check(&["--times"])?;
    let decoded = &outcome.report.decoded;
    note(format!(
        "time steps back {} times and forward {} times",
        decoded.backward_times, decoded.forward_times
    ));
    ensure!(decoded.forward_times > 0, "the samples have no times");
    Ok(outcome)
}

fn one_on_each_cpu(rig: &Rig) -> Result<Workload> {
    Ok(ten_times(rig, 4)?.walkers(4).rounds(4).with("--spread"))
}

fn need_slow_clock(rig: &Rig) -> Result<()> {
    skip_unless(rig.options.slow_clock, "needs --slow-clock")
}

fn never_decrease(rig: &Rig) -> Result<()> {
    let outcome = record(rig, &Perf::with_ring(SMALL_RING), &one_on_each_cpu(rig)?)?;
    outcome.expect_complete()?;
    ensure!(
        outcome.report.decoded.backward_times == 0,
        "time steps back on a CPU"
    );
    Ok(())
}

/// perf shuffles records with equal times, so only the counts can be compared.
fn counts_are_exact(rig: &Rig) -> Result<()> {
    need_slow_clock(rig)?;
    let report = record(rig, &Perf::lossless(rig), &one_on_each_cpu(rig)?)?.report;
    ensure!(report.records.flagged == 0, "a record is flagged");
    let decoded = &report.decoded;
    let executed: Vec<u64> = decoded.walkers.iter().map(|one| one.executed).collect();
    ensure!(
        decoded.by_cpu.values().eq(&executed) && decoded.misattributed == 0,
        "the CPUs have {:?} instructions, and not {executed:?}",
        decoded.by_cpu
    );
    Ok(())
}

fn stock_steps_back(rig: &Rig) -> Result<()> {
    need_slow_clock(rig)?;
    // The stock driver makes a record only when no CPU is tracing.
    let workload = Workload::of(3 * MIB)
        .walkers(4)
        .rounds(200)
        .with("--migrate --sleep-us=50");
    let outcome = record(rig, &Perf::with_ring(16 * MIB), &workload)?;
    ensure!(
        outcome.report.decoded.backward_times > 0,
        "time never steps back"
    );
    Ok(())
}
