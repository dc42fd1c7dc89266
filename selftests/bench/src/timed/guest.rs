// SPDX-License-Identifier: GPL-2.0

//! The guest's side: makes one boot's runs. It runs in `/share`.

use super::probe::{pin, Reading, READING_FILE, RUN_VARIABLE};
use super::{idle, KnownLoop, Outcome, Run, PROGRAM_CPU};
use crate::guest::{install, perf_record, DATA, MESSAGES, OUTPUT};
use crate::plan::SMALL_RING;
use crate::workload::Workload::{Dense, Idle, Quiet, Short, Sparse, Stamped};
use anyhow::{ensure, Context, Result};
use sluice_check::manifest::Manifest;
use sluice_check::records::Records;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::{thread, time::Duration};

/// In memory, like the walk.
pub const PROBE: &str = "/tmp/sluice-bench";

/// Long enough for the work that the boot or the last recording has deferred.
const SETTLING: Duration = Duration::from_secs(10);
/// As in `walk.S`, without filler.
const STEP_INSTRUCTIONS: u64 = 25;
/// From `walk_far_pads` to the walk's end.
const PADS_BYTES: u64 = 4096;

/// Replaces the runs in the file with their outcomes.
pub fn run(file: &Path) -> Result<()> {
    let runs: Vec<Run> = serde_json::from_slice(&fs::read(file)?)?;
    install(&[PROBE])?;
    // A first use of a file waits for the host, and the guest's clock races meanwhile.
    perform(Run {
        workload: Short,
        ring: Some(SMALL_RING),
        ..*runs.first().context("the plan is empty")?
    })?;
    let mut outcomes = Vec::new();
    for run in runs {
        outcomes.push(perform(run).with_context(|| run.to_string())?);
        if run.is_decoded() {
            fs::copy(DATA, run.to_string())?;
        }
    }
    Ok(fs::write(file, serde_json::to_vec(&outcomes)?)?)
}

fn command(run: Run) -> Result<Command> {
    let Some(ring) = run.ring else {
        return Ok(Command::new(PROBE));
    };
    let event = match run.workload {
        Idle => "cs_etm//",
        Quiet | Stamped => "cs_etm//u",
        // A timestamp every 2,048 cycles. With perf's default the trace would not fit the bus.
        _ => "cs_etm/timestamp=12/u",
    };
    let mut perf = perf_record(event, ring)?;
    perf.args((run.workload == Idle).then_some("--all-cpus"))
        .args(["-o", DATA, "--", PROBE]);
    Ok(perf)
}

fn perform(run: Run) -> Result<Outcome> {
    // perf has a CPU of its own, unless the program takes them all.
    pin(match run.workload {
        Sparse => run.program_cpus(),
        _ => 0..1,
    })?;
    let mut command = command(run)?;
    command
        .env(RUN_VARIABLE, serde_json::to_string(&run)?)
        .stdout(File::create(OUTPUT)?)
        .stderr(File::create(MESSAGES)?);
    let is_idle = run.workload == Idle;
    thread::sleep(SETTLING);
    is_idle.then(idle::watch).transpose()?;
    let status = command.status()?;
    let messages = fs::read_to_string(MESSAGES)?;
    ensure!(status.success(), "it failed ({status}): {messages}");

    let mut reading: Reading = serde_json::from_slice(&fs::read(READING_FILE)?)?;
    let awake_ns = is_idle.then(|| idle::awake_ns(run.platform.cpus, &reading.window));
    let mut outcome = Outcome {
        run,
        awake_ns: awake_ns.transpose()?,
        known: match run.workload {
            Dense => Some(walk(&Manifest::parse(&fs::read_to_string(OUTPUT)?)?)),
            _ => reading.known.take(),
        },
        reading,
        file_bytes: 0,
        records: Default::default(),
        own_records: 0,
        decoded: None,
    };
    if run.ring.is_some() {
        let records = Records::read(DATA.as_ref())?;
        let own = records
            .list
            .iter()
            .filter(|r| r.ring == Some(PROGRAM_CPU as u32));
        outcome.own_records = own.count() as u64;
        outcome.records = records.totals();
        outcome.file_bytes = fs::metadata(DATA)?.len();
    }
    Ok(outcome)
}

fn walk(manifest: &Manifest) -> KnownLoop {
    let code = manifest.code;
    KnownLoop {
        addresses: code.step..code.pads + PADS_BYTES,
        instructions: u64::from(manifest.steps) * (STEP_INSTRUCTIONS + u64::from(code.filler)),
    }
}
