// SPDX-License-Identifier: GPL-2.0

//! Unloading the module leaves nothing behind.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use rustix::process::Signal;

use super::{Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::process::wait_until;
use crate::record::{Perf, Reader};
use crate::rig::Rig;
use crate::sink::Driver;
use crate::system::{self, KernelLog, Setting};
use crate::workload::Workload;
use crate::writers::Writers;

const MODULE: &str = "coresight_sluice";
const RELOADS: i64 = 16;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("module.busy_while_recording", busy_while_recording),
        Test::new("module.unload_leaves_nothing", unload_leaves_nothing),
        Test::new("module.unload_behind_writers", unload_behind_writers),
        Test::new("module.unload_with_cpu_offline", unload_with_cpu_offline),
        Test::new("module.loaded_after_stock_cti", loaded_after_stock_cti),
    ]
}

pub fn try_unload() -> Result<bool> {
    let output = Command::new("rmmod")
        .arg(MODULE)
        .output()
        .context("cannot run rmmod")?;
    Ok(output.status.success())
}

/// perf lets go of the sink a little after it exits.
pub fn unload() -> Result<()> {
    wait_until("the module can be unloaded", try_unload).map(drop)
}

pub fn load(rig: &Rig) -> Result<()> {
    let status = match &rig.options.module {
        Some(file) => Command::new("insmod").arg(file).status()?,
        None => Command::new("modprobe").arg(MODULE).status()?,
    };
    ensure!(
        status.success(),
        "cannot load the module again: see --module"
    );
    wait_until("the sink is back", || {
        Ok(rig.sink.driver() == Some(Driver::Sluice))
    })
    .map(drop)
}

/// Everything that shows that the driver is there.
fn traces(rig: &Rig) -> Result<Vec<String>> {
    let is_ours = |text: &str| text.contains("sluice");
    let listed_sink = Path::new("/sys/bus/event_source/devices/cs_etm/sinks").join(&rig.sink.name);
    let mut paths = vec![
        rig.sink.directory.clone(),
        listed_sink,
        Path::new("/dev").join(&rig.sink.name),
    ];
    for directory in [
        "/sys/module",
        "/sys/bus/amba/drivers",
        "/sys/bus/platform/drivers",
    ] {
        let entries = fs::read_dir(directory)?.flatten().map(|entry| entry.path());
        paths.extend(entries.filter(|path| is_ours(&path.to_string_lossy())));
    }
    let mut traces: Vec<String> = paths
        .iter()
        .filter(|path| path.exists())
        .map(|path| path.display().to_string())
        .collect();

    for table in [
        "/proc/interrupts",
        "/proc/iomem",
        "/proc/timer_list",
        "/proc/vmallocinfo",
    ] {
        let lines = system::read(table)?;
        let lines = lines
            .lines()
            .filter(|line| is_ours(line) || line.contains(&rig.sink.name));
        traces.extend(lines.map(|line| format!("{table}: {line}")));
    }
    Ok(traces)
}

fn available_kib() -> Result<i64> {
    let table = system::read("/proc/meminfo")?;
    let line = table
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"));
    Ok(line
        .context("no MemAvailable")?
        .trim_end_matches("kB")
        .trim()
        .parse()?)
}

fn busy_while_recording(rig: &Rig) -> Result<()> {
    let recording = Perf::with_ring(SMALL_RING).start(rig, &Workload::of(2 * SMALL_RING))?;
    ensure!(!try_unload()?, "the module was unloaded under a recording");
    recording.open_gate()?;
    recording.finish()?.check(&[])?.expect_complete()
}

fn unload_leaves_nothing(rig: &Rig) -> Result<()> {
    let record = || {
        Perf::with_ring(SMALL_RING).record_with(Reader::SLOW, rig, &Workload::of(4 * SMALL_RING))
    };
    record()?.expect_complete()?;
    note(format!(
        "while loaded: {} files and table entries",
        traces(rig)?.len()
    ));
    unload()?;
    let left = traces(rig);
    load(rig)?;
    let left = left?;
    ensure!(left.is_empty(), "left behind: {left:#?}");

    let before = available_kib()?;
    for _ in 0..RELOADS {
        unload()?;
        load(rig)?;
    }
    let lost_kib = (before - available_kib()?) / RELOADS;
    note(format!(
        "available memory fell by {lost_kib} KiB for each reload"
    ));
    ensure!(lost_kib < 512, "that is half a trace buffer or more");
    record()?.expect_complete()
}

/// Threads that are blocked in the kernel still have a task work when the recording has ended. One
/// process ends while the module is away, and the other once it is back.
fn unload_behind_writers(rig: &Rig) -> Result<()> {
    let leave_behind = || {
        let writers = Writers::new(rig, 4)?;
        let workload = Workload::of(4 * SMALL_RING).with(&writers.options);
        let perf = Perf {
            attach: true,
            ..Perf::with_ring(SMALL_RING)
        };
        let mut recording = perf.start(rig, &workload.with("--lockstep").on(&rig.cpus[..1]))?;
        recording.stop_reader()?;
        recording.open_gate()?;
        wait_until(
            "it is held",
            || Ok(recording.stats()?.get("throttles")? > 0),
        )?;
        writers.wake(16)?;
        recording.perf.signal(Signal::KILL)?;
        recording.perf.wait()?;
        anyhow::Ok((recording, writers))
    };
    let (first, second) = (leave_behind()?, leave_behind()?);
    unload()?;
    drop(first);
    load(rig)?;
    drop(second);
    Perf::with_ring(SMALL_RING)
        .record_with(Reader::SLOW, rig, &Workload::of(4 * SMALL_RING))?
        .expect_complete()
}

/// That CPU has taken the sink's interrupt, which may be its own.
fn unload_with_cpu_offline(rig: &Rig) -> Result<()> {
    rig.need_cpus(2)?;
    let (cpu, mode) = (rig.last_cpu(), rig.sink.flow("mode")?);
    let record =
        || Perf::with_ring(SMALL_RING).record(rig, &Workload::of(4 * SMALL_RING).on(&[cpu]));
    record()?.expect_complete()?;
    let offline = Setting::new(format!("/sys/devices/system/cpu/cpu{cpu}/online"), 0)?;
    unload()?;
    drop(offline);
    load(rig)?;
    ensure!(rig.sink.flow("mode")? == mode, "the interrupt is gone");
    record()?.expect_complete()
}

pub fn modprobe(arguments: &[&str]) -> Result<()> {
    let status = Command::new("modprobe").args(arguments).status()?;
    ensure!(status.success(), "modprobe {arguments:?} failed");
    Ok(())
}

fn loaded_after_stock_cti(rig: &Rig) -> Result<()> {
    skip_unless(rig.sink.flow("mode")? == "cti", "needs a CTI route")?;
    unload()?;
    modprobe(&["-r", "coresight_cti"])?;
    modprobe(&["coresight_cti"])?;
    let log = KernelLog::follow()?;
    load(rig)?;
    let mode = rig.sink.flow("mode")?;
    let outcome = Perf::with_ring(SMALL_RING).record(rig, &Workload::of(4 * SMALL_RING));

    unload()?;
    modprobe(&["-r", "coresight_cti"])?;
    load(rig)?;
    modprobe(&["coresight_cti"])?;
    ensure!(mode == "timer", "flow/mode was {mode}");
    log.expect_line_with(&["timer mode", "before coresight-cti"])?;
    outcome?.expect_complete()
}
