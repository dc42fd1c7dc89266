// SPDX-License-Identifier: GPL-2.0

//! `sluice export`: a recording as a timeline, as folded stacks or as a compiler's profile.

mod folded;
mod llvm;
mod output;
mod perfetto;
mod spool;
mod warnings;

use std::env;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use clap::{Args, ValueEnum, ValueHint};
use serde::Serialize;
use sluice_trace::code::{Absence, Finder};
use sluice_trace::flow::{Recording, Selection, Totals};

use crate::report::printable;
use output::Output;
pub use warnings::Warning;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    /// A timeline of every call, for Perfetto's UI
    Perfetto,
    /// Each stack and its instructions, for a flame graph
    Folded,
    /// A profile of one program, for clang -fprofile-sample-use
    Llvm,
}

#[derive(Args, Clone, Debug)]
pub struct Options {
    /// What `perf record -e cs_etm//` wrote, or - for standard input
    #[arg(value_name = "FILE", default_value = "perf.data", value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
    /// What to write
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Format,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "OUTPUT", value_hint = ValueHint::FilePath)]
    pub output: Option<PathBuf>,
    /// Keep only the time around this function's first call
    #[arg(long, value_name = "SYMBOL")]
    pub around: Option<String>,
    /// How long that time is, with the call in its middle
    #[arg(long, value_name = "TIME", default_value = "5ms", requires = "around", value_parser = span)]
    pub span: Duration,
    /// Keep only this thread
    #[arg(long, value_name = "N")]
    pub tid: Option<u32>,
    /// The program that ran, with its debug information. The llvm format needs it
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, required_if_eq("format", "llvm"))]
    pub binary: Option<PathBuf>,
    /// Look for the code in this copy of the recording machine's files
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub symfs: Option<PathBuf>,
    /// perf's cache of files by build ID [default: ~/.debug]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub buildid_dir: Option<PathBuf>,
}

fn span(text: &str) -> Result<Duration> {
    let span = humantime::parse_duration(&text.to_lowercase())?;
    ensure!(!span.is_zero(), "it must be longer than 0");
    Ok(span)
}

/// What has been written.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub instructions: u64,
    pub threads: usize,
    pub gaps: u64,
    pub warnings: Vec<Warning>,
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (self.warnings.iter())
            .try_for_each(|warning| writeln!(f, "sluice: {} {}", warning.cause, warning.cure))
    }
}

pub fn run(options: &Options) -> Result<Summary> {
    ensure!(
        options.around.is_none() || options.format != Format::Llvm,
        "--around does not go with the llvm format, which counts the whole run"
    );
    for (option, directory) in [
        ("--symfs", &options.symfs),
        ("--buildid-dir", &options.buildid_dir),
    ] {
        if let Some(path) = directory.as_deref().filter(|path| !path.is_dir()) {
            bail!("{option} takes a directory, which {} is not", name(path));
        }
    }
    if let Some(path) = options.binary.as_deref().filter(|path| !path.is_file()) {
        bail!("--binary takes a file, which {} is not", name(path));
    }
    let output = Output::prepare(options)?;
    let home = env::var_os("HOME").map(|home| Path::new(&home).join(".debug"));
    let finder = Finder {
        binary: options.binary.clone(),
        symfs: options.symfs.clone(),
        cache: options.buildid_dir.clone().or(home),
        ..Finder::default()
    };
    let summary = write(options, finder, &output).with_context(|| name(&options.file))?;
    output.publish()?;
    Ok(summary)
}

fn write(options: &Options, finder: Finder, output: &Output) -> Result<Summary> {
    let recording = Recording::open(&options.file, finder.clone())?;
    let span = options.span.as_nanos().try_into().unwrap_or(u64::MAX);
    let selection = Selection {
        tid: options.tid,
        around: options.around.as_deref().map(|name| (name, span)),
    };
    let totals = match (options.format, &options.binary) {
        (Format::Perfetto, _) => spool::through(output.draft(), |spool| {
            perfetto::write(&recording, selection, spool)
        }),
        (Format::Folded, _) => folded::write(&recording, selection, output.draft()),
        (Format::Llvm, Some(binary)) => {
            llvm::write(&recording, options.tid, binary, &finder, output.draft())
        }
        (Format::Llvm, None) => bail!("the llvm format needs --binary"),
    };
    for (_, absence) in recording.missing_code() {
        if let Absence::Damaged(path, error) = absence {
            bail!("{} is damaged: {error:#}", name(path));
        }
    }
    // Code that is missing may be why nothing was found.
    let missing = || {
        warnings::of_code(&recording).map(|warning| format!("\n{} {}", warning.cause, warning.cure))
    };
    let totals = totals.and_then(|totals| expect_code(totals, options));
    let totals =
        totals.map_err(|error| anyhow::anyhow!("{error:#}{}", missing().collect::<String>()))?;
    Ok(Summary {
        instructions: totals.instructions,
        threads: totals.threads,
        gaps: totals.gaps,
        warnings: warnings::all(&recording, &totals, options),
    })
}

fn expect_code(totals: Totals, options: &Options) -> Result<Totals> {
    match (totals.threads, totals.instructions, options.tid) {
        (0, _, Some(tid)) => bail!("the trace has no thread {tid}"),
        (_, 0, _) => bail!("none of the trace could be followed"),
        _ => Ok(totals),
    }
}

fn name(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
