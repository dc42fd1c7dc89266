// SPDX-License-Identifier: GPL-2.0

//! The `sluice` command, against the real kernel and perf.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use rustix::process::{kill_process_group, Signal};
use serde_json::Value;

use super::{Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::process::{wait_until, Process};
use crate::record::{Outcome, Perf, Reader};
use crate::rig::Rig;
use crate::sink::Driver;
use crate::system;
use crate::workload::Workload;

pub const FINDING: i32 = 1;
pub const FAILED: i32 = 3;
pub const BUSY: i32 = 4;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("command.status", status),
        Test::new("command.report.loss", report_loss),
        Test::new("command.report.formats", report_formats),
        Test::new("command.swap.both_ways", both_ways),
        Test::new("command.swap.refused_while_recording", refused),
        Test::new("command.swap.restores.stock", restores_stock),
        Test::new("command.swap.restores.sluice", restores_sluice),
        Test::new("command.swap.wrong_file", wrong_file),
        Test::new("command.swap.interrupted", interrupted),
        Test::new("command.swap.after_late_load", after_late_load),
    ]
}

/// The command beside this program, or else the installed one.
pub fn command() -> Result<Command> {
    let beside = std::env::current_exe()?.with_file_name("sluice");
    Ok(Command::new(match beside.is_file() {
        true => beside,
        false => "sluice".into(),
    }))
}

/// Runs the command, which must exit with `status`. Returns its JSON, or else its complaint.
pub fn sluice(arguments: &[&str], status: i32) -> Result<Value> {
    let output = command()?.arg("--json").args(arguments).output();
    skip_unless(output.is_ok(), "needs sluice on the PATH")?;
    let output = output?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    note(&complaint);
    ensure!(
        output.status.code() == Some(status),
        "sluice {arguments:?} ended with {}, not {status}: {}",
        output.status,
        String::from_utf8_lossy(&output.stdout)
    );
    Ok(serde_json::from_slice(&output.stdout).unwrap_or_else(|_| complaint.into()))
}

pub fn report(data: &Path, status: i32) -> Result<Value> {
    let report = sluice(&["report", &data.to_string_lossy()], status)?;
    note(&report["total"]);
    Ok(report)
}

fn attach(rig: &Rig) -> Result<Value> {
    match &rig.options.module {
        Some(file) => sluice(&["attach", "--module", &file.to_string_lossy()], 0),
        None => sluice(&["attach"], 0),
    }
}

/// Runs `test` with the stock driver, and attaches Sluice again whatever comes of it.
pub fn detached(rig: &Rig, test: impl FnOnce() -> Result<()>) -> Result<()> {
    sluice(&["detach"], 0)?;
    let is_stock = rig.sink.driver() == Some(Driver::Stock);
    let outcome = test();
    attach(rig)?;
    ensure!(is_stock, "detach did not hand over {}", rig.sink.name);
    outcome
}

pub fn entry<'a>(list: &'a Value, key: &str, value: &str) -> Result<&'a Value> {
    let mut entries = list.as_array().into_iter().flatten();
    let found = entries.find(|entry| entry[key] == value);
    found.with_context(|| format!("no {key} is {value} in {list}"))
}

/// Records with a slow reader, and requires the report to agree with the exact checker.
fn record_and_report(rig: &Rig, status: i32) -> Result<Outcome> {
    let perf = match status {
        FINDING => Perf::with_ring(SMALL_RING),
        _ => Perf::lossless(rig),
    };
    let recording = perf.start(rig, &Workload::of(4 * SMALL_RING))?;
    recording.run_with(Reader::SLOW)?;
    let finished = recording.finish()?;
    let report = report(&finished.data, status)?;
    let outcome = finished.check(&[])?;
    let records = &outcome.report.records;
    for (name, count) in [
        ("bytes", records.bytes),
        ("records", records.records),
        ("truncated_records", records.truncated),
        ("collision_records", records.collision),
    ] {
        ensure!(
            report["total"][name] == count,
            "the checker has {count} {name}"
        );
    }
    Ok(outcome)
}

fn status(rig: &Rig) -> Result<()> {
    let status = sluice(&["status"], 0)?;
    let sink = entry(&status["sinks"], "name", &rig.sink.name)?;
    note(sink);
    let bytes: u64 = system::read(rig.sink.directory.join("stats/bytes"))?.parse()?;
    ensure!(
        sink["driver"] == "sluice"
            && sink["mode"] == rig.sink.flow("mode")?
            && sink["stats"]["bytes"] == bytes,
        "sysfs says otherwise"
    );
    let _off = rig.sink.set_flow("throttle", 0)?;
    entry(
        &sluice(&["status"], FINDING)?["findings"],
        "id",
        "throttle_off",
    )
    .map(drop)
}

fn report_loss(rig: &Rig) -> Result<()> {
    let _off = rig.sink.set_flow("throttle", 0)?;
    record_and_report(rig, FINDING)?.expect_flagged_loss()
}

fn report_formats(rig: &Rig) -> Result<()> {
    for (options, pipe) in [
        ("-z", false),
        ("", true),
        ("-z --per-thread", true),
        ("-Se", false),
    ] {
        let (data, before) = (rig.new_file("data"), rig.sink.stats()?);
        let perf = Perf::with_ring(8 * SMALL_RING).options(options);
        let mut perf = perf.command(rig, if pipe { Path::new("-") } else { &data })?;
        if pipe {
            perf.stdout(File::create(&data)?);
        }
        let output = perf.args(["--", "true"]).output()?;
        ensure!(
            output.status.success(),
            "perf record {options} failed: {output:?}"
        );
        let report = report(&data, 0)?;
        let bytes = rig.sink.stats()?.since(&before)?.get("bytes")?;
        ensure!(
            report["total"]["bytes"] == bytes
                && report["pipe"] == pipe
                && report["snapshot"] == (options == "-Se"),
            "the driver counted {bytes} bytes with '{options}': {report}"
        );
    }
    Ok(())
}

fn both_ways(rig: &Rig) -> Result<()> {
    let mode = rig.sink.flow("mode")?;
    detached(rig, || {
        entry(
            &sluice(&["status"], FINDING)?["findings"],
            "id",
            "stock_driver",
        )?;
        ensure!(
            sluice(&["detach"], 0)?["changed"] == false,
            "it detached twice"
        );
        // What it keeps need not be of the walk.
        let report = record_and_report(rig, FINDING)?.report;
        let (bytes, share) = (report.records.bytes, report.decoded.share());
        ensure!(
            bytes > 0 && share < 1.0,
            "the stock driver kept {bytes} bytes, and a share of {share}"
        );
        Ok(())
    })?;
    ensure!(rig.sink.flow("mode")? == mode, "the mode was {mode} before");
    record_and_report(rig, 0)?.expect_complete()
}

fn refused(rig: &Rig) -> Result<()> {
    let during = |action| {
        let recording = Perf::with_ring(8 * SMALL_RING).start(rig, &Workload::of(SMALL_RING))?;
        sluice(&[action], BUSY)?;
        let is_harmless = rig.sink.is_per_cpu() && action == "detach";
        let status = sluice(&["status"], if is_harmless { 0 } else { FINDING })?;
        entry(&status["findings"], "id", "busy")?;
        recording.open_gate()?;
        recording.finish()?.check(&[])?.expect_user_code_complete()
    };
    during("detach")?;
    detached(rig, || during("attach"))
}

fn installed_module(name: &str) -> Result<PathBuf> {
    let found = Command::new("modinfo").args(["-n", name]).output()?;
    skip_unless(found.status.success(), format!("needs {name} installed"))?;
    Ok(String::from_utf8(found.stdout)?.trim().into())
}

/// A copy of `module` that only the kernel can tell from a good one.
fn unloadable(rig: &Rig, module: &Path) -> Result<PathBuf> {
    let mut bytes = fs::read(module)?;
    let mut at = 0;
    for text in ["vermagic=", "aarch64"] {
        let mut windows = bytes[at..].windows(text.len());
        let found = windows.position(|window| window == text.as_bytes());
        at += found.with_context(|| format!("the module has no {text}"))?;
    }
    bytes[at] = b'x';
    let copy = rig.new_file("ko");
    fs::write(&copy, bytes)?;
    Ok(copy)
}

/// Requires that attaching `module` fails with `words`, and leaves the sinks as they were.
fn attach_fails(module: &Path, words: &str, status: i32) -> Result<()> {
    let sinks = || {
        let mut sinks = sluice(&["status"], status)?["sinks"].take();
        // A driver that is loaded again counts from 0.
        for sink in sinks.as_array_mut().context("no sinks")? {
            sink["stats"].take();
        }
        anyhow::Ok(sinks)
    };
    let before = sinks()?;
    let complaint = sluice(&["attach", "--module", &module.to_string_lossy()], FAILED)?;
    let after = sinks()?;
    ensure!(after == before, "{before} became {after}");
    ensure!(
        complaint.to_string().contains(words),
        "it did not say '{words}'"
    );
    Ok(())
}

fn restores_stock(rig: &Rig) -> Result<()> {
    let module = match &rig.options.module {
        Some(file) => unloadable(rig, file)?,
        None => unloadable(rig, &installed_module("coresight_sluice")?)?,
    };
    detached(rig, || attach_fails(&module, "back as they were", FINDING))
}

fn restores_sluice(rig: &Rig) -> Result<()> {
    let module = unloadable(rig, &installed_module("coresight_sluice")?)?;
    let _setting = rig.sink.set_flow("throttle_timeout_ms", 1234)?;
    attach_fails(&module, "back as they were", 0)
}

fn wrong_file(rig: &Rig) -> Result<()> {
    let (junk, other) = (rig.new_file("ko"), rig.new_file("ko"));
    fs::write(&junk, "not a module")?;
    attach_fails(&junk, "not a kernel module", 0)?;
    // kmod knows a compressed module by its first bytes.
    fs::copy(installed_module("coresight_funnel")?, &other)?;
    attach_fails(&other, "not Sluice, but coresight_funnel", 0)
}

fn interrupted(rig: &Rig) -> Result<()> {
    sluice(&["status"], 0)?;
    let mut detach = Process::spawn("sluice", command()?.arg("detach").stdout(Stdio::null()))?;
    wait_until("Sluice has let go", || {
        Ok(rig.sink.driver() != Some(Driver::Sluice))
    })?;
    let was_half_way = rig.sink.driver().is_none();
    // As a terminal would, to kmod's programs too.
    kill_process_group(detach.pid(), Signal::INT)?;
    let (status, driver) = (detach.wait()?, rig.sink.driver());
    attach(rig)?;
    ensure!(
        status.success() && driver == Some(Driver::Stock),
        "it ended with {status}, and the sink's driver is {driver:?}"
    );
    skip_unless(was_half_way, "the swap was over before the signal")
}

fn after_late_load(rig: &Rig) -> Result<()> {
    let mode = rig.sink.flow("mode")?;
    detached(rig, || {
        let loaded = match &rig.options.module {
            Some(file) => Command::new("insmod").arg(file).status()?,
            None => Command::new("modprobe").arg("coresight_sluice").status()?,
        };
        ensure!(loaded.success(), "cannot load the module");
        ensure!(
            rig.sink.driver() == Some(Driver::Stock),
            "the load was not late"
        );
        sluice(&["attach"], 0)?;
        ensure!(rig.sink.flow("mode")? == mode, "the mode was {mode} before");
        record_and_report(rig, 0)?.expect_complete()
    })
}
