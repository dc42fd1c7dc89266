// SPDX-License-Identifier: GPL-2.0

//! Memory that runs out, or comes only a page at a time.

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Result};
use rustix::pipe::{fcntl_setpipe_size, pipe};
use rustix::system::{delete_module, finit_module};

use super::lifecycle::expect_recovered;
use super::{capture, module, Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::process::output_of;
use crate::record::Perf;
use crate::rig::Rig;
use crate::sink::Driver;
use crate::starve::{allow_failures, driver_code, each_allocation, failing, module_space};
use crate::system;
use crate::traced::{expect_idle, Traced};
use crate::workload::Workload;
use crate::{KIB, MIB};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("memory.fails.mapping", mapping_fails),
        Test::new("memory.fails.holding", holding_fails),
        Test::new("memory.fails.loading", loading_fails),
        Test::new("memory.fails.capturing", capture::allocations_fail),
        Test::new("memory.fragmented", fragmented),
    ]
}

/// The mapping is refused and leaves nothing behind, or it works.
fn mapping_fails(rig: &Rig) -> Result<()> {
    let _failures = allow_failures(driver_code)?;
    let Traced { mut events, task } = Traced::open(rig, 0)?;
    let mut refusals = 0;
    each_allocation(|nth| {
        events.open_on_itself(1)?;
        let mapped = events.answer(&format!("map 1 {} {nth}", 64 * KIB))? >= 0;
        let failed = events.run("failed 1")? == 1;
        ensure!(mapped || failed, "it is refused for no reason");
        if mapped {
            events.run("enable 1")?;
            events.run("disable 1")?;
            ensure!(
                events.run("head 1")? > 0,
                "it is accepted, but has no trace"
            );
            events.run("unmap-aux 1")?;
        }
        refusals += u64::from(!mapped);
        events.run("unmap-page 1")?;
        events.run("close-fd 1")?;
        expect_idle()?;
        Ok(failed)
    })?;
    note(format!("{refusals} were refusals"));
    ensure!(refusals > 0, "no failure reached the driver");
    drop((events, task));
    expect_recovered(rig)
}

/// The walk allocates nothing, so what fails is what the throttle needs in the task's context.
fn holding_fails(rig: &Rig) -> Result<()> {
    let _failures = allow_failures(driver_code)?;
    let perf = Perf {
        attach: true,
        ..Perf::with_ring(64 * KIB)
    };
    let workload = Workload::of(16 * SMALL_RING).rounds(64).on(&rig.cpus[..1]);
    let mut recording = perf.start(rig, &workload)?;
    let fail_nth = format!(
        "/proc/{}/fail-nth",
        recording.workload()?.pid().as_raw_nonzero()
    );
    recording.stop_reader()?;
    recording.open_gate()?;
    // By now it has touched all the pages that it needs.
    recording.watch.wait_for_round(1)?;
    let mut failures = 0;
    while recording.watch.progress()?[0] < workload.rounds - 8 {
        if system::read(&fail_nth)? == "0" {
            system::write(&fail_nth, failures % 8 + 1)?;
            failures += 1;
        }
        recording.continue_reader()?;
        sleep(Duration::from_micros(200));
        recording.stop_reader()?;
        sleep(Duration::from_millis(2));
    }
    system::write(&fail_nth, 0)?;
    recording.continue_reader()?;
    note(format!("{} allocations failed", failures - 1));
    ensure!(failures > 8, "that is too few");
    recording.finish()?.check(&[])?.expect_complete()
}

/// The module fails to load, loads without the sink, or has it; and can always be unloaded.
fn loading_fails(rig: &Rig) -> Result<()> {
    let _failures = allow_failures(module_space)?;
    let installed = match &rig.options.module {
        Some(file) => file.clone(),
        None => {
            let name = output_of(Command::new("modinfo").args(["-n", "coresight_sluice"]))?;
            name.trim().into()
        }
    };
    let file = File::open(installed)?;
    module::unload()?;
    let (mut unloaded, mut sinkless) = (0, 0);
    let count = each_allocation(|nth| {
        let (loaded, failed) = failing(nth, || finit_module(&file, c"", 0).is_ok())?;
        unloaded += u64::from(!loaded);
        if loaded {
            sinkless += u64::from(rig.sink.driver() != Some(Driver::Sluice));
            delete_module(c"coresight_sluice", 0)?;
        }
        ensure!(rig.sink.driver().is_none(), "the sink is left behind");
        Ok(failed)
    });
    module::load(rig)?;
    count?;
    note(format!("{unloaded} failed the load, {sinkless} the probe"));
    ensure!(sinkless > 0, "no failure reached the probe");
    expect_recovered(rig)
}

/// The free bytes in blocks of eight pages or more.
fn free_in_blocks() -> Result<u64> {
    let mut pages = 0;
    for zone in system::read("/proc/buddyinfo")?.lines() {
        for (order, count) in zone.split_whitespace().skip(4).enumerate().skip(3) {
            pages += count.parse::<u64>()? << order;
        }
    }
    Ok(pages * rustix::param::page_size() as u64)
}

fn new_pipe(size: usize) -> Result<(rustix::fd::OwnedFd, File)> {
    let (output, input) = pipe()?;
    fcntl_setpipe_size(&input, size)?;
    Ok((output, File::from(input)))
}

/// Pins every other free page, in pipes, whose pages compaction cannot move.
fn fragment() -> Result<Vec<(rustix::fd::OwnedFd, File)>> {
    const PIPE_SIZE: usize = 2 << 20;

    let page = vec![0; rustix::param::page_size()];
    let (mut kept, mut freed) = (Vec::new(), Vec::new());
    while system::memory("MemAvailable")? > 16 * MIB {
        let (mut even, mut odd) = (new_pipe(PIPE_SIZE)?, new_pipe(PIPE_SIZE)?);
        for _ in 0..PIPE_SIZE / page.len() {
            even.1.write_all(&page)?;
            odd.1.write_all(&page)?;
        }
        kept.push(even);
        freed.push(odd);
    }
    Ok(kept)
}

fn fragmented(rig: &Rig) -> Result<()> {
    const RING: u64 = 64 * MIB;

    skip_unless(
        system::memory("MemTotal")? <= 512 * MIB,
        "fills all memory, so needs mem=512M cma=0",
    )?;
    // perf's core needs 128 KiB in one piece for the ring's table of pages. The table of a large
    // empty pipe reserves such a piece, and perf's own start breaks up most of them.
    let spare = (0..96).map(|_| new_pipe(16 << 20));
    let spare = spare.collect::<Result<Vec<_>>>()?;
    let _pinned = fragment()?;
    drop(spare);
    let (free, in_blocks) = (system::free_memory()?, free_in_blocks()?);
    note(format!(
        "{} MiB are free, {} of them in blocks of eight pages",
        free / MIB,
        in_blocks / MIB
    ));
    ensure!(in_blocks < RING, "memory is not fragmented");
    let perf = Perf {
        cpu: Some(rig.last_cpu()),
        ..Perf::with_ring(RING).options("--per-thread")
    };
    perf.record(rig, &Workload::of(MIB))?.expect_complete()
}
