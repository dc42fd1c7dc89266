// SPDX-License-Identifier: GPL-2.0

//! The sink serves one recording at a time, and keeps nothing of the last.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::events::Events;
use crate::ktap::skip_unless;
use crate::process::{output_of, wait_until, Process};
use crate::record::Perf;
use crate::rig::Rig;
use crate::system::KernelLog;
use crate::workload::Workload;
use crate::{KIB, MIB};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("owner.second_is_refused", second_is_refused),
        Test::new("owner.second_thread_is_refused", second_thread_is_refused),
        Test::new("owner.mixed_rings_are_refused", mixed_rings_are_refused),
        Test::new("owner.next_gets_no_stale_trace", next_gets_no_stale_trace),
        Test::new("owner.redirected_child_is_stopped.loud", |rig| {
            redirected_child_is_stopped(rig, "", MIB)
        }),
        // Its one long system call makes no trace, and so no record that would show the change.
        Test::new("owner.redirected_child_is_stopped.quiet", |rig| {
            redirected_child_is_stopped(rig, "dd if=/dev/urandom of=/dev/null bs=256M;", 256 * KIB)
        }),
    ]
}

fn second_is_refused(rig: &Rig) -> Result<()> {
    skip_unless(!rig.sink.is_per_cpu(), "recordings take turns on a TRBE")?;
    let (perf, workload) = (Perf::with_ring(SMALL_RING), Workload::of(4 * SMALL_RING));
    let first = perf.start(rig, &workload)?;
    let log = KernelLog::follow()?;
    let Err(refusal) = perf.start(rig, &workload) else {
        anyhow::bail!("a second recording is accepted");
    };
    ensure!(
        refusal.to_string().contains("mmap"),
        "not refused at mmap: {refusal}"
    );
    log.expect_line_with(&["perf", &first.perf.pid().as_raw_nonzero().to_string()])?;
    first.open_gate()?;
    first.finish()?.check(&[])?.expect_complete()
}

/// perf would decode all in a thread's ring as that thread's.
fn second_thread_is_refused(rig: &Rig) -> Result<()> {
    skip_unless(!rig.sink.is_per_cpu(), "a TRBE keeps threads apart")?;
    let perf = Perf {
        attach: true,
        ..Perf::with_ring(SMALL_RING).options("--per-thread")
    };
    let (workload, log) = (Workload::of(SMALL_RING), KernelLog::follow()?);
    let Err(refusal) = perf.start(rig, &workload.clone().walkers(2)) else {
        anyhow::bail!("two threads' rings are accepted");
    };
    ensure!(
        refusal.to_string().contains("mmap"),
        "not refused at mmap: {refusal}"
    );
    log.expect_line_with(&["without --per-thread"])?;
    perf.record(rig, &workload)?.expect_complete()
}

/// The snapshot could overwrite trace that was meant for the other ring.
fn mixed_rings_are_refused(rig: &Rig) -> Result<()> {
    skip_unless(!rig.sink.is_per_cpu(), "a TRBE keeps rings apart")?;
    rig.need_cpus(2)?;
    for snapshot in [0, 1] {
        let (mut events, log) = (Events::start(rig)?, KernelLog::follow()?);
        events.open_on_cpu(0, rig.cpus[0])?;
        events.open_on_cpu(1, rig.cpus[1])?;
        events.run(&format!("snapshot {snapshot} 1"))?;
        events.run(&format!("map 0 {SMALL_RING}"))?;
        let answer = events.answer(&format!("map 1 {SMALL_RING}"))?;
        ensure!(answer < 0, "both kinds of ring are accepted");
        log.expect_line_with(&["snapshot", "read-only"])?;
    }
    Ok(())
}

fn next_gets_no_stale_trace(rig: &Rig) -> Result<()> {
    // Killed in full flow, so that it leaves trace in both buffers.
    let first = Perf::default().start(rig, &Workload::of(1024 * MIB).rounds(1024))?;
    first.open_gate()?;
    first.watch.wait_for_round(3)?;
    drop(first);

    let outcome = Perf::default().record(rig, &Workload::of(4 * KIB).with("--seed=2"))?;
    outcome.expect_complete()?;
    // The stale trace would be under a tid that perf cannot decode, so only its size would tell.
    ensure!(
        outcome.report.records.bytes < 128 * KIB,
        "that is more than the workload makes"
    );
    Ok(())
}

/// perf's core stops an event that is redirected, but not its children, and then frees the ring
/// that they were writing to.
fn redirected_child_is_stopped(rig: &Rig, prelude: &str, trace: u64) -> Result<()> {
    rig.need_cpus(2)?;
    let _throttle = rig.sink.set_flow("throttle", 0)?;
    // Or the child would be off its CPU, waiting for the program's file.
    output_of(Command::new("dd").args(["if=/dev/urandom", "count=0"]))?;
    let cpu = rig.cpus[1];
    let start = |script: &str| {
        let mut shell = Command::new("taskset");
        Process::spawn(
            "sh",
            shell.args(["-c", &cpu.to_string(), "sh", "-c", script]),
        )
    };
    let (idle, parent) = (
        start("read line")?,
        start(&format!("read line; (i=0; while [ $((i += 1)) -lt 500 ]; do :; done; {prelude} while :; do :; done); :"))?,
    );
    let mut events = Events::start(rig)?;
    events.open(0, &idle, cpu)?;
    events.open(1, &parent, cpu)?;
    events.run(&format!("map 0 {}", 16 * MIB))?;
    events.run("redirect 1 0")?;
    events.run("enable 1")?;
    parent.tell("go")?;
    wait_until("the child is traced", || Ok(events.run("head 0")? > trace))?;
    sleep(Duration::from_millis(20));

    events.run("redirect 1 -1")?;
    // The driver learns of it at its next poll, which with an interrupt can be 100 ms away.
    sleep(Duration::from_millis(110));
    let stats = rig.sink.stats()?;
    events.run("unmap-aux 0")?;
    sleep(Duration::from_millis(50));
    let growth = rig.sink.stats()?.since(&stats)?;
    ensure!(
        growth.get("switches")? == 0,
        "the child's source runs on without a ring"
    );
    drop((parent, events));

    Perf::default()
        .record(rig, &Workload::of(64 * KIB))?
        .expect_complete()
}
