// SPDX-License-Identifier: GPL-2.0

//! Which sink a recording gets.

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::ktap::skip_unless;
use crate::record::{Finished, Perf, Reader};
use crate::rig::Rig;
use crate::sink::{Driver, Sink, Stats};
use crate::source::Source;
use crate::workload::Workload;
use crate::KIB;

pub fn tests() -> Vec<Test> {
    vec![
        Test::with_any_driver("choice.by_default", |rig| nearest(rig, false)),
        Test::with_any_driver("choice.by_name", |rig| nearest(rig, true)),
        Test::with_any_driver("choice.etf_by_name", etf_by_name),
        Test::with_any_driver("choice.two_etrs.two_recordings", two_recordings),
        Test::with_any_driver("choice.two_etrs.one_recording", |rig| {
            one_recording(rig, "")
        }),
        Test::with_any_driver("choice.two_etrs.one_ring", |rig| {
            one_recording(rig, "--per-thread")
        }),
        Test::new("choice.two_etrs.one_small_ring", one_small_ring),
    ]
}

/// More trace than an ETF holds, so only a sink in system memory can keep it all.
fn workload() -> Workload {
    Workload::of(3 * SMALL_RING)
}

fn on_cpu(rig: &Rig, cpu: usize, sink: Option<&Sink>) -> Perf {
    Perf {
        cpu: Some(cpu),
        terms: sink.map_or(String::new(), |sink| format!("@{}", sink.name)),
        ..Perf::lossless(rig).options("--per-thread")
    }
}

/// The recording is complete and, where they count them, its bytes went through `sinks`.
fn expect_through(finished: Finished, sinks: &[(&Sink, Stats)]) -> Result<()> {
    let mut outcome = finished.check(&[])?;
    // The rig's own sink may be another, so its counters say nothing.
    outcome.driver = None;
    outcome.expect_complete()?;
    if sinks
        .iter()
        .all(|(sink, _)| sink.driver() == Some(Driver::Sluice))
    {
        let mut counted = 0;
        for (sink, before) in sinks {
            let bytes = sink.stats()?.get("bytes")? - before.get("bytes")?;
            ensure!(bytes > 0, "nothing went through {}", sink.name);
            counted += bytes;
        }
        let recorded = outcome.report.records.bytes;
        ensure!(counted == recorded, "the sinks counted {counted} bytes");
    }
    Ok(())
}

fn nearest(rig: &Rig, named: bool) -> Result<()> {
    let cpu = rig.cpus[0];
    let sink = Source::of(cpu)?.sink()?;
    let before = sink.stats()?;
    let recording = on_cpu(rig, cpu, named.then_some(&sink)).start(rig, &workload())?;
    recording.open_gate()?;
    expect_through(recording.finish()?, &[(&sink, before)])
}

fn etf_by_name(rig: &Rig) -> Result<()> {
    let etf = Sink::new(Some("tmc_etf0"));
    skip_unless(etf.driver().is_some(), "needs an ETF")?;
    let mut outcome = on_cpu(rig, rig.cpus[0], Some(&etf)).record(rig, &Workload::of(2 * KIB))?;
    if outcome.driver.replace(Driver::Stock) == Some(Driver::Sluice) {
        outcome.expect_none("records")?;
    }
    outcome.expect_user_code_complete()
}

fn two_etrs(rig: &Rig) -> Result<[(usize, Sink); 2]> {
    let end = |cpu| anyhow::Ok((cpu, Source::of(cpu)?.sink()?));
    let ends = [end(rig.cpus[0])?, end(rig.last_cpu())?];
    let differ = !rig.sink.is_per_cpu() && ends[0].1.name != ends[1].1.name;
    skip_unless(differ, "needs an ETR for each half of the CPUs")?;
    Ok(ends)
}

fn two_recordings(rig: &Rig) -> Result<()> {
    let (ends, mut recordings) = (two_etrs(rig)?, Vec::new());
    for (cpu, sink) in &ends {
        let workload = workload().with(format!("--seed={cpu}"));
        let before = sink.stats()?;
        let recording = on_cpu(rig, *cpu, Some(sink)).start(rig, &workload)?;
        recordings.push((recording, (sink, before)));
    }
    for (recording, _) in &recordings {
        recording.open_gate()?;
    }
    recordings
        .into_iter()
        .try_for_each(|(recording, sink)| expect_through(recording.finish()?, &[sink]))
}

fn one_recording(rig: &Rig, options: &str) -> Result<()> {
    let [(first, near), (last, far)] = two_etrs(rig)?;
    let sinks = [(&near, near.stats()?), (&far, far.stats()?)];
    let workload = workload().rounds(4).with("--migrate").on(&[first, last]);
    let recording = Perf::lossless(rig).options(options).start(rig, &workload)?;
    recording.open_gate()?;
    expect_through(recording.finish()?, &sinks)
}

/// The task is held now for one ETR and now for the other.
fn one_small_ring(rig: &Rig) -> Result<()> {
    let [(first, near), (last, far)] = two_etrs(rig)?;
    let sinks = [(&near, near.stats()?), (&far, far.stats()?)];
    let workload = Workload::of(8 * SMALL_RING).rounds(4).with("--migrate");
    let perf = Perf::with_ring(SMALL_RING).options("--per-thread");
    let recording = perf.start(rig, &workload.on(&[first, last]))?;
    recording.run_with(Reader::SLOW)?;
    let finished = recording.finish()?;
    for (sink, before) in &sinks {
        let held = sink.stats()?.get("throttles")? > before.get("throttles")?;
        ensure!(held, "{} never held the task", sink.name);
    }
    expect_through(finished, &sinks)
}
