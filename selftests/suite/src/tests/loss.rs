// SPDX-License-Identifier: GPL-2.0

//! With the throttle off, loss carries the right flag and tracing goes on.

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::ktap::skip_unless;
use crate::record::{Outcome, Perf};
use crate::rig::Rig;
use crate::workload::Workload;
use crate::MIB;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("loss.truncated.per_thread", |rig| {
            full_ring(rig, "--per-thread")
        }),
        Test::new("loss.truncated.per_cpu", |rig| full_ring(rig, "")),
        Test::new("loss.wrapped.per_thread", |rig| {
            wrapped_buffer(rig, "--per-thread")
        }),
        Test::new("loss.wrapped.per_cpu", |rig| wrapped_buffer(rig, "")),
    ]
}

/// Keeps perf stopped for the first half of the rounds.
pub fn record_with_late_reader(rig: &Rig, perf: &Perf, workload: &Workload) -> Result<Outcome> {
    let recording = perf.start(rig, workload)?;
    recording.stop_reader()?;
    recording.open_gate()?;
    recording.watch.wait_for_round(workload.rounds / 2)?;
    recording.continue_reader()?;
    recording.finish()?.check(&[])
}

fn full_ring(rig: &Rig, options: &str) -> Result<()> {
    let _throttle = rig.sink.set_flow("throttle", 0)?;
    // It never leaves its CPU, so no context switch helps tracing to resume.
    let workload = Workload::of(6 * SMALL_RING)
        .rounds(96)
        .with("--quiet-us=500")
        .on(&rig.cpus[..1]);
    let perf = Perf {
        // perf cannot decode one ring from two TRBEs, so it must not see the task pin itself.
        attach: rig.sink.is_per_cpu() && !options.is_empty(),
        ..Perf::with_ring(SMALL_RING).options(options)
    };
    let outcome = record_with_late_reader(rig, &perf, &workload)?;
    outcome.expect_flagged_loss()?;
    ensure!(
        outcome.report.records.truncated > 0,
        "no record is TRUNCATED"
    );
    outcome.expect_resumed()
}

fn wrapped_buffer(rig: &Rig, options: &str) -> Result<()> {
    skip_unless(
        !rig.sink.has_interrupt()? && !rig.sink.is_per_cpu(),
        "needs an ETR without a watermark interrupt",
    )?;
    let _throttle = rig.sink.set_flow("throttle", 0)?;
    let _period = rig.sink.set_flow("drain_period_us", 1_000_000)?;
    // Each round overruns the 1 MiB buffer before its sleep drains it. The ring never fills.
    let workload = Workload::of(6 * MIB)
        .rounds(3)
        .with("--sleep-us=20000")
        .on(&rig.cpus[..1]);
    let outcome = Perf::with_ring(16 * MIB)
        .options(options)
        .record(rig, &workload)?;
    outcome.expect_flagged_loss()?;
    outcome.expect_some("wraps")?;
    let (records, walker) = (&outcome.report.records, &outcome.report.decoded.walkers[0]);
    ensure!(
        records.partial > 0 && records.collision == records.partial,
        "no PARTIAL|COLLISION"
    );
    ensure!(
        records.truncated == 0,
        "a record is TRUNCATED though the ring had room"
    );
    ensure!(
        walker.has_any(walker.executed / 3 * 2..walker.executed),
        "the event did not run on"
    );
    Ok(())
}
