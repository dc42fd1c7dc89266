// SPDX-License-Identifier: GPL-2.0

//! Sluice's kselftests. They record `sluice_workload` with stock perf, and have `sluice-check`
//! judge what stock perf decodes.

mod control;
mod damage;
mod demo;
mod disturb;
mod events;
mod expect;
mod footprint;
mod gaps;
mod ktap;
mod process;
mod raw;
mod record;
mod rig;
mod sink;
mod source;
mod starve;
mod system;
mod tests;
mod timeline;
mod traced;
mod workload;
mod writers;
mod xfail;

use std::process::ExitCode;

use anyhow::{ensure, Result};
use clap::Parser;

use rig::Rig;
use tests::Test;
use xfail::Mark;

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// Tests the driver of a TMC-ETR or TRBE, and reports in KTAP. Needs root, and perf with OpenCSD.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Tests, or groups such as `throttle` or `single.per_cpu` [default: all]
    names: Vec<String>,
    /// Print the tests' names instead of running them
    #[arg(long)]
    list: bool,
    /// Print the demo's rows for the loaded driver instead of running tests
    #[arg(long, conflicts_with_all = ["names", "list"])]
    demo: bool,
    /// Print the demo's rows of what a recording costs the program
    #[arg(long, conflicts_with_all = ["names", "list", "demo"])]
    demo_cost: bool,
    /// TEST, or each test of that group, must fail as this known fault makes it; may be repeated
    #[arg(long, value_name = "FAULT=TEST")]
    xfail: Vec<Mark>,
    #[command(flatten)]
    options: rig::Options,
}

fn select(Arguments { names, xfail, .. }: &Arguments) -> Result<Vec<Test>> {
    let mut tests = tests::all();
    for name in names {
        ensure!(
            tests.iter().any(|test| test.is_in(name)),
            "no test is named {name}: see --list"
        );
    }
    tests.retain(|test| names.is_empty() || names.iter().any(|name| test.is_in(name)));
    for Mark { tests: name, .. } in xfail {
        ensure!(
            tests.iter().any(|test| test.is_in(name)),
            "--xfail names {name}, which does not run"
        );
    }
    Ok(tests)
}

fn run(arguments: Arguments) -> Result<ExitCode> {
    let tests = select(&arguments)?;
    if arguments.list {
        tests.iter().for_each(|test| println!("{}", test.name));
    } else if arguments.demo {
        demo::print_rows(&arguments.options)?;
    } else if arguments.demo_cost {
        demo::print_costs(&arguments.options)?;
    } else {
        return Ok(ktap::run(&tests, &arguments.xfail, |test| {
            let rig = Rig::new(&arguments.options, &test.name, test.driver)?;
            let rate = arguments.options.set_max_rate;
            let _rate = (rate.map(|rate| rig.sink.set_flow("max_rate_mbps", rate))).transpose()?;
            (test.run)(&rig)?;
            Ok(rig.allowance.and_then(|allowance| allowance.worst()))
        }));
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("sluice_selftest: {error:#}");
        ExitCode::FAILURE
    })
}
