// SPDX-License-Identifier: GPL-2.0

//! The `sluice` command, against the real kernel and perf.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use super::{Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::record::{Outcome, Perf, Reader};
use crate::rig::Rig;
use crate::sink::Driver;
use crate::system;
use crate::workload::Workload;

const FINDING: i32 = 1;
const FAILED: i32 = 3;
const BUSY: i32 = 4;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("command.status", status),
        Test::new("command.report.loss", report_loss),
        Test::new("command.report.formats", report_formats),
        Test::new("command.swap.both_ways", both_ways),
        Test::new("command.swap.refused_while_recording", refused),
        Test::new("command.swap.restores", restores),
        Test::new("command.swap.after_late_load", after_late_load),
    ]
}

/// Runs the command, which must exit with `status`. Returns its JSON, or null if it printed none.
fn sluice(arguments: &[&str], status: i32) -> Result<Value> {
    let output = Command::new("sluice")
        .arg("--json")
        .args(arguments)
        .output();
    skip_unless(output.is_ok(), "needs sluice on the PATH")?;
    let output = output?;
    note(String::from_utf8_lossy(&output.stderr));
    ensure!(
        output.status.code() == Some(status),
        "sluice {arguments:?} ended with {}, not {status}: {}",
        output.status,
        String::from_utf8_lossy(&output.stdout)
    );
    Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
}

fn report(data: &Path, status: i32) -> Result<Value> {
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
fn detached(rig: &Rig, test: impl FnOnce() -> Result<()>) -> Result<()> {
    sluice(&["detach"], 0)?;
    let is_stock = rig.sink.driver() == Some(Driver::Stock);
    let outcome = test();
    attach(rig)?;
    ensure!(is_stock, "detach did not hand over {}", rig.sink.name);
    outcome
}

fn entry<'a>(list: &'a Value, key: &str, value: &str) -> Result<&'a Value> {
    let mut entries = list.as_array().into_iter().flatten();
    let found = entries.find(|entry| entry[key] == value);
    found.with_context(|| format!("no {key} is {value} in {list}"))
}

/// Records with a slow reader, and requires the report to agree with the exact checker.
fn record_and_report(rig: &Rig, status: i32) -> Result<Outcome> {
    let recording = Perf::with_ring(SMALL_RING).start(rig, &Workload::of(4 * SMALL_RING))?;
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
        let share = record_and_report(rig, FINDING)?.report.decoded.share();
        ensure!(
            share > 0.0 && share < 1.0,
            "the stock driver kept a share of {share}"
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
        entry(&sluice(&["status"], FINDING)?["findings"], "id", "busy")?;
        recording.open_gate()?;
        recording.finish()?.check(&[])?.expect_user_code_complete()
    };
    during("detach")?;
    detached(rig, || during("attach"))
}

fn restores(rig: &Rig) -> Result<()> {
    let junk = rig.new_file("ko");
    fs::write(&junk, "not a module")?;
    detached(rig, || {
        let before = sluice(&["status"], FINDING)?;
        sluice(&["attach", "--module", &junk.to_string_lossy()], FAILED)?;
        let after = sluice(&["status"], FINDING)?;
        ensure!(after == before, "{before} became {after}");
        Ok(())
    })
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
