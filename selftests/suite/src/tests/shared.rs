// SPDX-License-Identifier: GPL-2.0

//! Many threads feeding one ETR, with trace ten times all the rings together.

use anyhow::{ensure, Result};

use super::throttle::expect_held;
use super::{Test, SMALL_RING};
use crate::ktap::note;
use crate::process::wait_until;
use crate::record::{Outcome, Perf, Reader};
use crate::rig::Rig;
use crate::workload::Workload;
use crate::MIB;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("shared.migrating", |rig| {
            migrating(rig, 4, &perf(), Reader::Free)?.expect_complete()
        }),
        Test::new("shared.slow_reader", |rig| {
            expect_held(&migrating(rig, 4, &perf(), Reader::SLOW)?)
        }),
        Test::new("shared.attached", |rig| {
            migrating(
                rig,
                4,
                &Perf {
                    attach: true,
                    ..perf()
                },
                Reader::Free,
            )?
            .expect_complete()
        }),
        Test::new("shared.kernel", with_kernel_code),
        Test::new("shared.forked_tree", |rig| {
            perf()
                .record(rig, &ten_times(rig, 4)?.walkers(63).with("--fork"))?
                .expect_complete()
        }),
        Test::new("shared.ping_pong", ping_pong),
        Test::new("shared.none_starves", none_starves),
        Test::new("shared.preempted", preempted),
        Test::new("eight_cpus.migrating", |rig| {
            migrating(rig, 8, &perf(), Reader::Free)?.expect_complete()
        }),
        Test::new("many_cpus.migrating", many_cpus),
    ]
}

fn perf() -> Perf {
    Perf::with_ring(SMALL_RING)
}

pub fn ten_times(rig: &Rig, cpus: usize) -> Result<Workload> {
    rig.need_cpus(cpus)?;
    Ok(Workload::of(10 * cpus as u64 * SMALL_RING).on(&rig.cpus[..cpus]))
}

fn migrating(rig: &Rig, cpus: usize, perf: &Perf, reader: Reader) -> Result<Outcome> {
    let workload = ten_times(rig, cpus)?
        .walkers(10)
        .rounds(16)
        .with("--migrate");
    let outcome = perf.record_with(reader, rig, &workload)?;
    let used = outcome.report.decoded.by_cpu.len();
    ensure!(used == cpus, "the decode shows {used} CPUs");
    Ok(outcome)
}

/// Each CPU's ring is filled twice over.
fn many_cpus(rig: &Rig) -> Result<()> {
    rig.need_cpus(32)?;
    let workload = Workload::of(64 * SMALL_RING).walkers(4).rounds(64);
    let outcome = perf().record(rig, &workload.with("--migrate").on(&rig.cpus[..32]))?;
    let used = outcome.report.decoded.by_cpu.len();
    ensure!(used == 32, "the decode shows {used} CPUs");
    outcome.expect_complete()
}

/// Kernel code is never held, and outruns the reader here. That must not cost any user code.
fn with_kernel_code(rig: &Rig) -> Result<()> {
    // On a slow kernel the driver's own trace swamps a small ring; see Documentation/use.md.
    let ring = match rig.options.slow_kernel {
        true => MIB,
        false => SMALL_RING,
    };
    let perf = Perf {
        kernel: true,
        ..Perf::with_ring(ring)
    };
    migrating(rig, 4, &perf, Reader::Free)?.expect_user_code_complete()
}

fn ping_pong(rig: &Rig) -> Result<()> {
    let workload = ten_times(rig, 4)?
        .walkers(2)
        .rounds(1000)
        .with("--ping-pong")
        .on(&rig.cpus[..1]);
    perf().record(rig, &workload)?.expect_complete()
}

/// One source keeps leaving in the middle of its walk, and stays away while the other fills buffers.
fn preempted(rig: &Rig) -> Result<()> {
    let workload = ten_times(rig, 2)?.walkers(2).with("--spread");
    let recording = perf().start(rig, &workload)?;
    // With any driver, a slow machine takes over 100 µs to switch to a traced task.
    let away_us = if rig.options.allow_gaps { 1000 } else { 100 };
    let hog = Workload::of(1)
        .rounds(1_000_000)
        .with(format!("--sleep-us={away_us} --quiet-us={}", 2 * away_us))
        .on(&rig.cpus[..1]);
    let (hog, _) = hog.through(["chrt", "--fifo", "1"]).spawn(rig)?;
    hog.tell("go")?;
    recording.open_gate()?;
    let finished = recording.finish()?;
    drop(hog);
    finished.check(&[])?.expect_complete()
}

/// One thread on each CPU, all competing for the same room.
fn none_starves(rig: &Rig) -> Result<()> {
    rig.need_cpus(4)?;
    // The scheduler may give the reader a walker's CPU for a whole tick, so the run lasts several.
    let workload = Workload::of(120 * SMALL_RING).on(&rig.cpus[..4]);
    let workload = workload.walkers(4).rounds(100).with("--spread");
    let recording = perf().start(rig, &workload)?;
    recording.demote_reader()?;
    recording.open_gate()?;
    let mut progress = Vec::new();
    wait_until("one walker is nearly done", || {
        progress = recording.watch.progress()?;
        Ok(progress.iter().any(|&rounds| rounds >= 90))
    })?;
    note(format!(
        "rounds finished when the first walker reached 90: {progress:?}"
    ));
    expect_held(&recording.finish()?.check(&[])?)?;
    ensure!(
        progress.iter().all(|&rounds| rounds >= 10),
        "a walker starved"
    );
    Ok(())
}
