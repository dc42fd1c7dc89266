// SPDX-License-Identifier: GPL-2.0

//! Runs the command line, and turns what came of it into output and an exit status.

use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use clap::{CommandFactory, FromArgMatches};
use serde::Serialize;
use sluice::check::{Bundle, Check};
use sluice::cli::{Action, Arguments, Exit};
use sluice::report::{self, printable, Allowance, Report, Text};
use sluice::system::{Busy, Kmod, Status, Swap, Swapped, Sysfs, User};
use sluice::{export, record};
use sluice_trace::file::is_recording;

/// It is set here, so that neither the library nor the manual pages change with each commit.
#[cfg(feature = "commit")]
const VERSION: &str = git_version::git_version!(
    args = ["--always", "--abbrev=12", "--exclude=*"],
    fallback = concat!(env!("CARGO_PKG_VERSION"), " (commit unknown)"),
    prefix = concat!(env!("CARGO_PKG_VERSION"), " (commit "),
    suffix = ")"
);
#[cfg(not(feature = "commit"))]
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (commit unknown)");

fn main() -> ExitCode {
    let matches = Arguments::command().version(VERSION).get_matches();
    let Arguments { json, action } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = match action {
        Action::Status => status(json),
        Action::Check { bundle } => check(bundle.as_deref(), json),
        Action::Attach { module } => {
            let reload = module.is_some();
            swap(module, json, |swap| swap.attach(reload))
        }
        Action::Detach => swap(None, json, |swap| swap.detach()),
        Action::Report {
            files,
            svg,
            strict,
            verbose,
        } => report(&files, svg.as_deref(), strict, |report| {
            print(report, Text { report, verbose }, json)
        }),
        Action::Export(options) => export(&options, json),
        Action::Record(options) => match record(&options, json) {
            Ok(status) => return status.into(),
            Err(error) => Err(error),
        },
    };
    ExitCode::from(outcome.unwrap_or_else(complain) as u8)
}

fn complain(error: anyhow::Error) -> Exit {
    // With standard error gone, the status is all that is left to say it.
    let _ = writeln!(io::stderr(), "sluice: {error:#}");
    if error.is::<Busy>() {
        Exit::Busy
    } else {
        Exit::Failed
    }
}

fn print(value: &impl Serialize, text: impl Display, json: bool) -> Result<()> {
    let text = match json {
        true => serde_json::to_string(value)? + "\n",
        false => text.to_string(),
    };
    match io::stdout().write_all(text.as_bytes()) {
        // As after `| head`, which must not change the verdict.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

fn status(json: bool) -> Result<Exit> {
    let status = Status::of(&Sysfs("/".into()), &User::current());
    print(&status, &status, json)?;
    Ok(if status.is_good() {
        Exit::Good
    } else {
        Exit::Finding
    })
}

fn check(bundle: Option<&Path>, json: bool) -> Result<Exit> {
    let sysfs = Sysfs("/".into());
    let bundle = bundle.map(Bundle::create).transpose()?;
    let check = Check::run(&sysfs);
    if let Ok(check) = &check {
        print(check, check, json)?;
    }
    if let Some(bundle) = bundle {
        (bundle.write(&sysfs, VERSION, &check)).context("cannot write the bundle")?;
    }
    Ok(if check?.pass {
        Exit::Good
    } else {
        Exit::Finding
    })
}

fn swap(
    module: Option<PathBuf>,
    json: bool,
    act: impl Fn(&Swap) -> Result<Swapped>,
) -> Result<Exit> {
    let swap = Swap {
        sysfs: &Sysfs("/".into()),
        kernel: &Kmod::new(module)?,
        timeout: Duration::from_secs(2),
    };
    let swapped = act(&swap)?;
    print(&swapped, &swapped, json)?;
    Ok(Exit::Good)
}

fn export(options: &export::Options, json: bool) -> Result<Exit> {
    ensure!(
        !json
            || options
                .output
                .as_deref()
                .is_some_and(|path| path != Path::new("-")),
        "--json prints to standard output, so name a file with -o"
    );
    let summary = export::run(options)?;
    match json {
        true => print(&summary, "", true)?,
        false => drop(write!(io::stderr(), "{summary}")),
    }
    Ok(Exit::Good)
}

/// Returns the status to pass on. Standard output is the program's, so the text goes elsewhere.
fn record(options: &record::Options, json: bool) -> Result<u8> {
    record::run(options, |summary| match json {
        true => print(summary, "", true),
        false => {
            let _ = write!(io::stderr(), "{summary}");
            Ok(())
        }
    })
}

fn report(
    files: &[PathBuf],
    svg: Option<&Path>,
    strict: bool,
    print: impl Fn(&Report) -> Result<()>,
) -> Result<Exit> {
    let name = |path: &Path| printable(&path.to_string_lossy());
    // `--svg perf.data` is an easy slip.
    if let Some(path) = svg.filter(|path| is_recording(path)) {
        bail!(
            "{} is a recording: --svg takes the name of the picture to write",
            name(path)
        );
    }
    let mut worst = Exit::Good;
    let mut reports = Vec::new();
    for file in files {
        match Report::of(file, Allowance::current()) {
            Ok(report) => {
                print(&report)?;
                if !report.complete || (strict && report.is_misread()) {
                    worst = worst.max(Exit::Finding);
                }
                reports.push(report);
            }
            Err(error) => worst = complain(error.context(name(file))),
        }
    }
    if let Some(path) = svg.filter(|_| worst != Exit::Failed) {
        fs::write(path, report::Picture(&reports).to_string())
            .with_context(|| format!("cannot write {}", name(path)))?;
    }
    Ok(worst)
}
