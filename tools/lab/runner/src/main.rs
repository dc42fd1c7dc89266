// SPDX-License-Identifier: GPL-2.0

//! Builds and boots the emulated CoreSight boards. See Documentation/lab.md.

#![forbid(unsafe_code)]

mod acpi;
mod archive;
mod cache;
mod checkout;
mod debian_kernel;
mod extra_modules;
mod host_command;
mod initramfs;
mod kernel;
mod machine;
mod options;
mod parts;
mod paths;
mod perf;
mod plan;
mod qemu;
mod run;
mod scratch;
mod series;
mod session;
mod step;
mod stock_modules;
mod terminal;
mod upstream_kernel;
mod userland;
mod verdict;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use kernel::Kernel;
use options::{Driver, KernelChoice, PerfBuild, RunOptions};
use parts::Parts;
use paths::Paths;
use plan::PlanOptions;
use rustix::fs::Mode;
use scratch::Scratch;
use series::Series;
use std::process::ExitCode;
use step::Step;

/// As in `env` and `timeout`, which also pass another command's status through.
const LAB_FAILED: u8 = 125;

/// Builds and boots the emulated CoreSight boards
#[derive(Parser)]
#[command(name = "lab")]
enum Action {
    /// Boot a board, run a command on it and exit with the command's status
    Run(RunOptions),
    /// Run the test plan on standard input, as selftests/lab/test does
    Plan(PlanOptions),
    /// Build everything that a run needs
    Setup,
    /// Print the kernel tree to build the module against
    KernelTree {
        /// As for `run`
        #[arg(long, value_name = "NAME", default_value = "debian")]
        kernel: KernelChoice,
    },
    /// Print a directory in which these Debian packages are unpacked, for the build root
    HostPackages {
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
    /// Print a directory with the source of this Debian package
    Source { name: String },
    /// Print each series whose source Debian's backports hold
    KernelSeries {
        /// Leave out those before this one
        #[arg(long, value_name = "SERIES")]
        from: Option<Series>,
    },
}

fn main() -> ExitCode {
    let status = perform(Action::parse()).unwrap_or_else(|error| {
        eprintln!("lab: {error:#}");
        LAB_FAILED
    });
    status.into()
}

fn perform(action: Action) -> Result<u8> {
    // What we create ends up in the guest, whose unprivileged user must be able to read it.
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    let paths = Paths::from_environment()?;
    match action {
        Action::Run(options) => {
            if let Some(conflict) = options.conflict() {
                Action::command()
                    .error(ErrorKind::ArgumentConflict, conflict)
                    .exit();
            }
            return run::run(&paths, &options);
        }
        Action::Plan(options) => return plan::run(&paths, &options),
        Action::Setup => {
            Parts::gather(
                &paths,
                Driver::Sluice,
                KernelChoice::Debian,
                PerfBuild::Debian,
                &Scratch::new(&paths.cache)?,
            )?;
        }
        Action::KernelTree { kernel } => {
            println!("{}", Kernel::get(&paths, kernel)?.tree(&paths)?.display());
        }
        Action::HostPackages { names } => {
            println!(
                "{}",
                archive::host_packages(&paths, &names.join(" "))?.display()
            );
        }
        Action::Source { name } => println!("{}", archive::source(&paths, &name)?.display()),
        Action::KernelSeries { from } => {
            let step = Step::new(paths.build.join("kernel-series.log"))?;
            let mut versions = upstream_kernel::versions_on_offer(&paths.build, &step)?;
            versions.retain(|version| Some(version.series) >= from);
            versions.dedup_by_key(|version| version.series);
            for version in versions {
                println!("{}", version.series);
            }
        }
    }
    Ok(0)
}
