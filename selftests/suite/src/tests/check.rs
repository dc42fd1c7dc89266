// SPDX-License-Identifier: GPL-2.0

//! `sluice check`, on a sound board and on one that has the fault of `--finding`.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use rustix::process::Signal;
use serde_json::Value;

use super::command::{command, entry, sluice, BUSY, FAILED, FINDING};
use super::{Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::process::{output_of, wait_closely, Process};
use crate::record::Perf;
use crate::rig::Rig;
use crate::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("check.passes", passes),
        Test::new("check.names_the_fault", names_the_fault),
        Test::new("check.interrupted", interrupted),
        Test::new("check.refused_while_recording", refused),
    ]
}

fn settings() -> Result<Vec<Value>> {
    let status: Value =
        serde_json::from_slice(&command()?.args(["status", "--json"]).output()?.stdout)?;
    let sinks = status["sinks"].as_array().into_iter().flatten();
    Ok(sinks.map(|sink| sink["flow"].clone()).collect())
}

/// Runs the check, which must end within a minute and leave the settings as they were.
fn check(rig: &Rig, arguments: &[&str], status: i32) -> Result<Value> {
    let (before, start) = (settings()?, Instant::now());
    let result = sluice(&[&["check"], arguments].concat(), status)?;
    let elapsed = start.elapsed();
    note(format!("{elapsed:.1?}: {result}"));
    ensure!(
        elapsed < Duration::from_secs(60) || rig.options.slow_kernel,
        "it took too long"
    );
    ensure!(settings()? == before, "it has changed a setting");
    ensure!(
        result["pass"] == (status == 0),
        "its verdict is not its status"
    );
    Ok(result)
}

fn passes(rig: &Rig) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let bundle = directory.path().join("bundle.tar");
    let name = bundle.to_string_lossy();
    let result = check(rig, &["--bundle", &name], 0)?;
    let sink = entry(&result["sinks"], "name", &rig.sink.name)?;
    let assumptions = &sink["assumptions"];
    let has_watermark = rig.sink.flow("mode")? != "timer";
    ensure!(
        ["fill_level", "flush", "restart_sync", "cache_coherence"]
            .iter()
            .all(|id| assumptions[id] == "pass")
            && (assumptions["watermark_interrupt"] == "pass") == has_watermark,
        "it has left an assumption untried"
    );
    ensure!(
        sink["exact_bytes"].as_u64() > Some(4 * SMALL_RING),
        "it has compared too little"
    );
    let measure = |name| sink["measures"][name].as_f64();
    ensure!(
        measure("slowdown") > Some(0.9) && measure("peak_rate_mbps") > Some(0.0),
        "it has measured nothing"
    );

    let packed = output_of(Command::new("tar").arg("-xOf").arg(&bundle))?;
    let log_line = format!("coresight_sluice: {}: ", rig.sink.name);
    for part in [
        "(commit ",
        "midr_el1",
        "trcidr0",
        " -> ",
        &log_line,
        "\"assumptions\"",
    ] {
        ensure!(packed.contains(part), "the bundle has no {part}");
    }
    sluice(&["check", "--bundle", &name], FAILED)?;
    ensure!(
        fs::metadata(&bundle)?.len() > 0,
        "it has overwritten a file"
    );

    // The line that it gives must make a complete recording.
    let line = result["command"].as_str().unwrap_or_default();
    let line = line.replace(
        " -- PROGRAM",
        " --no-buildid --no-bpf-event -o perf.data -- true",
    );
    output_of(
        Command::new("sh")
            .args(["-c", &line])
            .current_dir(&directory),
    )?;
    sluice(
        &[
            "report",
            &directory.path().join("perf.data").to_string_lossy(),
        ],
        0,
    )
    .map(drop)
}

fn names_the_fault(rig: &Rig) -> Result<()> {
    skip_unless(rig.options.finding.is_some(), "needs --finding")?;
    let result = check(rig, &[], FINDING)?;
    let findings = result["findings"].as_array().into_iter().flatten();
    let named = findings.filter(|finding| finding["severity"] != "note");
    let named: Vec<_> = named.map(|finding| finding["id"].as_str()).collect();
    ensure!(
        named == [rig.options.finding.as_deref()],
        "it names {named:?}"
    );

    // Where a setting is the cure, it must work.
    if entry(&result["sinks"], "name", &rig.sink.name)?["settings"]["force_timer"] == 1 {
        let _timer = rig.sink.set_flow("force_timer", 1)?;
        check(rig, &[], 0)?;
    }
    Ok(())
}

fn interrupted(rig: &Rig) -> Result<()> {
    let _off = rig.sink.set_flow("throttle", 0)?;
    let before = settings()?;
    for signal in [Signal::INT, Signal::TERM] {
        let mut check = command()?;
        check
            .arg("check")
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut check = Process::spawn("sluice", &mut check)?;
        wait_closely("it has changed a setting", || {
            Ok(rig.sink.flow("force_timer")? == "1")
        })?;
        check.signal(signal)?;
        ensure!(check.wait()?.code() == Some(FAILED), "it has gone on");
        ensure!(settings()? == before, "it has not restored the settings");
    }
    Ok(())
}

fn refused(rig: &Rig) -> Result<()> {
    let recording = Perf::with_ring(8 * SMALL_RING).start(rig, &Workload::of(SMALL_RING))?;
    sluice(&["check"], BUSY)?;
    recording.open_gate()?;
    recording.finish()?.check(&[])?.expect_user_code_complete()
}
