// SPDX-License-Identifier: GPL-2.0

//! Readers other than `perf record` to a file, and rings that are very small, large or many.

use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;
use std::thread;

use anyhow::{ensure, Context, Result};

use super::{Test, SMALL_RING};
use crate::control::Control;
use crate::events::Events;
use crate::footprint::Footprint;
use crate::ktap::{note, skip_unless};
use crate::process::Process;
use crate::raw::{trace_in_pipe, Carrier};
use crate::record::Perf;
use crate::rig::Rig;
use crate::system::{self, KernelLog};
use crate::workload::Workload;
use crate::{KIB, MIB};

const RUNS: u64 = 1000;
const SYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];
const IGNORE: u8 = 0x70;

pub fn tests() -> Vec<Test> {
    vec![
        Test::with_any_driver("reader.pipe", pipe),
        Test::with_any_driver("reader.short_runs", short_runs),
        Test::with_any_driver("reader.open_and_close", open_and_close),
        Test::new("reader.ring_sizes.small", |rig| {
            ring_sizes(rig, &[4 * KIB, 8 * KIB, 16 * KIB, 32 * KIB, 64 * KIB])
        }),
        Test::new("reader.ring_sizes.huge", |rig| {
            ring_sizes(rig, &[1024 * MIB])
        }),
    ]
}

fn pipe(rig: &Rig) -> Result<()> {
    let (workload, control) = (Workload::of(3 * SMALL_RING), Control::new(rig)?);
    let carrier = Carrier::new(rig, rig.last_cpu(), workload.bytes)?;
    let (mut walker, watch) = workload.on(&[rig.last_cpu()]).spawn(rig)?;
    let pid = walker.pid().as_raw_nonzero();
    let perf = Perf::lossless(rig).options(format!("--per-thread -p {pid} {}", control.option));
    let mut command = perf.command(rig, "-".as_ref())?;
    command.stderr(File::create(rig.new_file("log"))?);
    let mut perf = Process::spawn("perf", command.stdout(Stdio::piped()))?;
    let mut output = perf.take_output().context("perf has no output")?;
    let reader = thread::spawn(move || {
        let mut bytes = Vec::new();
        output.read_to_end(&mut bytes).map(|_| bytes)
    });
    control.run("ping")?;
    walker.tell("go")?;
    ensure!(walker.wait()?.success(), "the workload failed");
    ensure!(perf.wait()?.success(), "perf record failed");

    let bytes = reader.join().ok().context("the pipe's reader panicked")??;
    let coverage = carrier.decode(rig, &trace_in_pipe(&bytes)?, &watch)?;
    ensure!(coverage.gaps.is_empty(), "the trace in the pipe has gaps");
    Ok(())
}

/// A fuzzer's loop. Only what is in the ring when a disable returns counts for that run.
fn short_runs(rig: &Rig) -> Result<()> {
    let file = rig.new_file("runs");
    let workload = Workload::of(RUNS * 100).rounds(RUNS).on(&[rig.last_cpu()]);
    let (mut walker, watch) = workload
        .with(format!("--self-trace={}", file.display()))
        .spawn(rig)?;
    walker.tell("go")?;
    ensure!(walker.wait()?.success(), "the workload failed");

    let (file, mut trace) = (fs::read(file)?, Vec::new());
    let mut rest = file.as_slice();
    for number in 0..RUNS {
        let (size, tail) = rest.split_first_chunk().context("a run is missing")?;
        let run;
        (run, rest) = tail.split_at(usize::from_ne_bytes(*size));
        // A TRBE's bytes may start with padding, and a frame starts with an ID.
        let start = run.iter().position(|&byte| byte != IGNORE).unwrap_or(0);
        let start = start + usize::from(!rig.sink.is_per_cpu());
        ensure!(
            run.get(start..).is_some_and(|run| run.starts_with(&SYNC)),
            "run {number} starts with {:02x?}, not a sync",
            &run[..run.len().min(32)]
        );
        trace.extend(run);
    }
    let carrier = Carrier::new(rig, rig.last_cpu(), trace.len() as u64)?;
    let coverage = carrier.decode(rig, &trace, &watch)?;
    ensure!(coverage.gaps.is_empty(), "some runs are not whole");
    Ok(())
}

/// Far more cycles than there are trace IDs. One page leaked by each would show.
fn open_and_close(rig: &Rig) -> Result<()> {
    let mut events = Events::start(rig)?;
    let mut cycle = || -> Result<()> {
        events.open_on_itself(0)?;
        events.run(&format!("map 0 {SMALL_RING}"))?;
        events.run("enable 0")?;
        events.run("disable 0")?;
        ensure!(events.run("head 0")? > 0, "there is no trace");
        events.run("close 0").map(drop)
    };
    // The allocators' caches fill up at first.
    (0..RUNS / 2).try_for_each(|_| cycle())?;
    let before = Footprint::measure()?;
    for number in 0..RUNS {
        cycle().with_context(|| format!("cycle {number}"))?;
    }
    let after = Footprint::measure()?;
    note(after.change_since(&before));
    ensure!(
        after.growth_since(&before) < RUNS * 3 * KIB,
        "that is a leak"
    );
    Ok(())
}

/// A ring works, or the log says why not.
fn ring_sizes(rig: &Rig, sizes: &[u64]) -> Result<()> {
    let page = rustix::param::page_size() as u64;
    for &size in sizes.iter().filter(|&&size| size >= page) {
        skip_unless(system::free_memory()? > size * 5 / 4, "needs more memory")?;
        let perf = Perf {
            cpu: Some(rig.last_cpu()),
            ..Perf::with_ring(size).options("--per-thread")
        };
        let log = KernelLog::follow()?;
        note(format!("a ring of {} KiB:", size / KIB));
        match perf.record(rig, &Workload::of(SMALL_RING)) {
            Err(refusal) if refusal.to_string().contains("mmap") => {
                log.expect_line_with(&["ring"])?
            }
            outcome => outcome?.expect_complete()?,
        }
    }
    Ok(())
}
