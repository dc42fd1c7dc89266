// SPDX-License-Identifier: GPL-2.0

//! The checker's command line.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use sluice_check::compare::Verdict;
use sluice_check::manifest::Manifest;

/// Compares what stock perf decodes from a recording of sluice_workload with what it executed.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Exit status:
  0  complete, with no flag or warning
  1  not so, but nothing is invented and every gap is flagged
  2  bad input
  3  an invented instruction or an unflagged gap"
)]
struct Arguments {
    /// The file that `perf record` wrote
    recording: PathBuf,
    /// The workload's standard output
    manifest: PathBuf,
    /// The workload's executable, if it is not where it was when recorded
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// Count the sample times that step back on a CPU (needs a recording with timestamps)
    #[arg(long)]
    times: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

fn run(arguments: Arguments) -> Result<u8> {
    let manifest = fs::read_to_string(&arguments.manifest)
        .map_err(Into::into)
        .and_then(|output| Manifest::parse(&output))
        .with_context(|| format!("cannot read {}", arguments.manifest.display()))?;
    let program = arguments.program.as_ref().unwrap_or(&manifest.program);
    let report = sluice_check::check(&arguments.recording, &manifest, program, arguments.times)?;

    let mut out = io::stdout();
    if arguments.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        writeln!(out, "{report}")?;
        if arguments.times {
            let (back, on) = (report.decoded.backward_times, report.decoded.forward_times);
            writeln!(out, "time steps back {back} times and forward {on} times")?;
        }
    }
    let misleads = report.decoded.verdict() == Verdict::Invented || report.unflagged_gaps > 0;
    Ok(if misleads {
        3
    } else {
        u8::from(!report.is_flawless())
    })
}

fn main() -> ExitCode {
    ExitCode::from(run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("sluice-check: {error:#}");
        2
    }))
}
