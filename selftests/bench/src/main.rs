// SPDX-License-Identifier: GPL-2.0

//! Measures Sluice and the stock drivers side by side. See Documentation/benchmark.md.

mod decode;
mod export;
mod guest;
mod host;
mod measures;
mod plan;
mod profile;
mod results;
mod table;
mod timed;
mod workload;

use anyhow::{ensure, Context, Result};
use clap::{Parser, Subcommand};
use host::Lab;
use plan::{Platform, Selection};
use results::Results;
use std::path::{Path, PathBuf};
use std::{env, fs, process::ExitCode};
use table::Table;

/// Measures Sluice and the stock drivers side by side, in the lab
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    role: Option<Role>,
    #[command(flatten)]
    selection: Selection,
    /// Where to write the figures and every recording's counts
    #[arg(long, value_name = "FILE", default_value = "build/bench.json")]
    json: PathBuf,
    /// Take the recordings that are not selected from an earlier run's JSON; may be repeated
    #[arg(long, value_name = "FILE")]
    from: Vec<PathBuf>,
    /// Record nothing, and only print what --from has
    #[arg(long, requires = "from")]
    no_run: bool,
    /// Skip perf script, and the figures that need it
    #[arg(long)]
    no_decode: bool,
    /// Print each selected recording's instructions by symbol, in place of the figures
    #[arg(long)]
    profile: bool,
    /// Measure only sluice export, which any other selection leaves out
    #[arg(long, conflicts_with_all = ["Selection", "no_decode", "profile"])]
    export: bool,
}

#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Guest,
    #[command(hide = true)]
    TimedGuest { file: PathBuf },
}

fn dispatch() -> Result<()> {
    // The probe is traced, and clap would add more trace than some workloads make.
    if let Ok(run) = env::var(timed::probe::RUN_VARIABLE) {
        return timed::probe::run(&run);
    }
    let arguments = Arguments::parse();
    match &arguments.role {
        Some(Role::Guest) => guest::run(),
        Some(Role::TimedGuest { file }) => timed::guest::run(file),
        None => benchmark(&arguments),
    }
}

fn main() -> ExitCode {
    match dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn benchmark(arguments: &Arguments) -> Result<()> {
    let mut results = Results::default();
    for path in &arguments.from {
        let earlier = load(path).with_context(|| format!("cannot read {}", path.display()))?;
        earlier.samples.into_iter().for_each(|s| results.add(s));
        results.add_timed(earlier.timed);
        if !earlier.export.is_empty() {
            results.export = earlier.export;
        }
    }
    if !arguments.no_run {
        record(arguments, &mut results)?;
    }
    if arguments.profile {
        let selection = &arguments.selection;
        results.samples.retain(|s| selection.has(&s.case));
        ensure!(
            !results.samples.is_empty(),
            "no selected recording has a profile: only those made with --timing ideal do"
        );
        for sample in &results.samples {
            println!("## {}\n", sample.case);
            profile::tables(sample).iter().for_each(|t| print!("{t}"));
        }
        return Ok(());
    }
    let tables = tables(&results);
    tables.iter().for_each(|table| print!("{table}"));
    let figures = || tables.iter().flat_map(Table::figures);
    let count = |met| figures().filter(|figure| figure.met == Some(met)).count();
    println!("{} targets met, {} missed", count(true), count(false));
    Ok(())
}

fn record(arguments: &Arguments, results: &mut Results) -> Result<()> {
    let plans = Platform::all().map(|platform| (platform, arguments.selection.cases(platform)));
    let plans: Vec<_> = plans
        .filter(|(_, cases)| !cases.is_empty() && !arguments.export)
        .collect();
    let mut boots = timed::boots(&arguments.selection);
    // Only the plugin makes profiles.
    boots.retain(|_| !arguments.profile && !arguments.export);
    let exports =
        arguments.selection == Selection::default() && !(arguments.profile || arguments.no_decode);
    ensure!(
        plans.len() + boots.len() > 0 || exports,
        "no recording matches: see --help"
    );
    let (lab, path) = (Lab::build()?, &arguments.json);
    // What is done so far survives an interruption.
    let keep = |results: &Results| {
        save(results, path).with_context(|| format!("cannot write {}", path.display()))
    };
    for (platform, cases) in plans {
        for sample in lab.measure(platform, &cases, !arguments.no_decode)? {
            results.add(sample);
        }
        keep(results)?;
    }
    timed::host::measure(&lab, &boots, !arguments.no_decode, |outcomes| {
        results.add_timed(outcomes);
        keep(results)
    })?;
    if exports {
        results.export = export::measure(&lab)?;
        keep(results)?;
    }
    eprintln!("bench: wrote {}", path.display());
    Ok(())
}

fn tables(results: &Results) -> Vec<Table> {
    let mut tables = measures::tables(results);
    tables.extend(timed::measures::tables(&results.timed));
    tables.push(export::table(&results.export));
    tables
}

fn load(path: &Path) -> Result<Results> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn save(results: &Results, path: &Path) -> Result<()> {
    let json = serde_json::json!({
        "tables": tables(results),
        "samples": results.samples,
        "timed": results.timed,
        "export": results.export,
    });
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(fs::write(path, serde_json::to_vec_pretty(&json)?)?)
}
