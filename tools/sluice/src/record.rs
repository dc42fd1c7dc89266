// SPDX-License-Identifier: GPL-2.0

//! `sluice record`: a complete trace, the end of a run, or samples of all of it.
//!
//! A [`Session`] has the events and the rings of a [`Program`]. One of [`whole`], [`last`] and
//! [`budget`] reads those until the [`Stop`], and writes the file.

mod budget;
mod crash;
pub mod history;
mod last;
mod machine;
mod output;
mod past;
mod process;
mod program;
pub mod sample;
mod session;
mod stop;
mod summary;
mod trigger;
mod whole;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use anyhow::{anyhow, ensure, Result};
use clap::{Args, ValueHint};

use crate::report::{Allowance, Report};
use machine::Machine;
use output::Output;
use program::Program;
use session::Session;
use stop::Stop;
pub use summary::Summary;
use trigger::Trigger;

#[derive(Args)]
pub struct Options {
    /// The file to write. One that exists is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "perf.data", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    /// Record this running process, in place of a command
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Option<i32>,
    /// Keep only so much trace, such as 4M, from before the exit, a fatal signal, Ctrl-C or SIGUSR2
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub last: Option<u64>,
    /// With --last, also end when any thread calls this function
    #[arg(long, value_name = "SYMBOL", requires = "last")]
    pub on: Option<String>,
    /// Keep short windows from all of the run, in at most so much trace, such as 2M
    #[arg(long, value_name = "SIZE", value_parser = size, conflicts_with = "last")]
    pub budget: Option<u64>,
    /// The program to run, and its arguments
    #[arg(
        required_unless_present = "pid",
        conflicts_with = "pid",
        trailing_var_arg = true,
        value_hint = ValueHint::CommandWithArguments
    )]
    pub command: Vec<OsString>,
}

fn size(text: &str) -> Result<u64> {
    let size = parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim());
    let size = size.map_err(|error| anyhow!("{error}; write a size such as 4M or 512KiB"))?;
    ensure!(
        (64 << 10..=1 << 40).contains(&size),
        "it must be from 64K to 1T, and a number alone counts bytes"
    );
    Ok(size)
}

/// What a recording keeps.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Whole,
    Last(u64),
    Budget(u64),
}

/// With standard error gone, the recording still matters.
fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "sluice: {message}");
}

/// Has `show` tell of the file as soon as that is written. Returns the status to exit with.
pub fn run(options: &Options, show: impl FnOnce(&Summary) -> Result<()>) -> Result<u8> {
    let mode = (options.last.map(Mode::Last))
        .or(options.budget.map(Mode::Budget))
        .unwrap_or(Mode::Whole);
    let output = Output::prepare(&options.output)?;
    let machine = Machine::survey()?;
    let mut program = match options.pid {
        Some(pid) => Program::find(pid)?,
        None => Program::prepare(&options.command, options.on.is_some())?,
    };
    let mut session = Session::open(&machine, &program, mode)?;
    let stop = Stop::watch(&program, &session)?;
    let held_before = machine.held();
    program.start()?;
    let trigger = (options.on.as_deref()).map(|symbol| Trigger::find(&mut program, symbol));
    let trigger = trigger.transpose()?;
    let known = session.start(&program)?;
    // Only now, or the call could be older than the trace.
    trigger.map_or(Ok(()), |trigger| trigger.set(&mut session))?;
    output.keep_old()?;
    program.release()?;

    let mut summary = Summary {
        has_trigger: options.on.is_some(),
        ..Summary::default()
    };
    let written = match mode {
        Mode::Whole => whole::record(&session, known, &stop, &output),
        Mode::Last(size) => last::record(&session, known, &stop, &output, size)
            .map(|flight| summary.flight = Some(flight)),
        Mode::Budget(size) => budget::record(&session, known, &stop, &output, size)
            .map(|windows| summary.windows = Some(windows)),
    };
    drop(session);
    written.map_err(|error| output.explain(error, &program))?;

    summary.held_us = machine.held().saturating_sub(held_before);
    match Report::of(&options.output, Allowance::current()) {
        Ok(report) => summary.report = Some(report),
        Err(error) => say(format_args!("no verdict on {output}: {error:#}")),
    }
    let signal = program.status().and_then(|status| status.signal());
    let has_exit = (summary.flight.as_ref()).is_some_and(|flight| flight.has_exit);
    if let Some(signal) = signal.filter(|_| has_exit) {
        summary.crash = Some(crash::explain(&options.output, program.pid, signal));
    }
    show(&summary)?;
    let status = stop.wait_for(&mut program);
    Ok(status.map_or(0, |status| {
        (status.code()).map_or(128 + status.signal().unwrap_or(0) as u8, |code| code as u8)
    }))
}
