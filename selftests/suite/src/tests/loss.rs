// SPDX-License-Identifier: GPL-2.0

//! Loss that the throttle does not prevent carries the right flag and tracing goes on.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::ktap::skip_unless;
use crate::record::{Outcome, Perf};
use crate::rig::Rig;
use crate::sink::Sink;
use crate::source::Source;
use crate::system::{KernelLog, Setting};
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
        Test::new("loss.diverted", diverted),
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
    outcome.expect_flagged_full_ring()?;
    outcome.expect_resumed()
}

/// For the second of three rounds, a capture through sysfs has the ETF that is on the way.
fn diverted(rig: &Rig) -> Result<()> {
    let etf = Sink::new(Some("tmc_etf0"));
    skip_unless(etf.driver().is_some(), "needs an ETF")?;
    rig.need_cpus(2)?;
    let workload = Workload::of(SMALL_RING).rounds(3).with("--lockstep");
    let recording = Perf::default().start(rig, &workload.on(&rig.cpus[..1]))?;
    let run_round = |round| {
        recording.open_gate()?;
        recording.watch.wait_for_round(round)?;
        // The ETF is free only once the thread has left its CPU.
        sleep(Duration::from_millis(50));
        anyhow::Ok(())
    };
    let (log, source) = (KernelLog::follow()?, Source::of(rig.last_cpu())?);
    run_round(1)?;
    source.choose_user_code()?;
    let sink = Setting::new(etf.directory.join("enable_sink"), 1)?;
    let capture = source.enable()?;
    run_round(2)?;
    drop((capture, sink));
    run_round(3)?;
    recording.open_gate()?;

    let outcome = recording.finish()?.check(&[])?;
    outcome.expect_flagged_loss()?;
    outcome.expect_some("diversions")?;
    log.expect_line_with(&["ETF", "in use as a sink"])?;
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
