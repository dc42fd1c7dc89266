// SPDX-License-Identifier: GPL-2.0

//! The command line. The manual pages and completions under `share/` are made from it.

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueHint};

/// The exit statuses. clap uses 2, for a bad command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Good = 0,
    Finding = 1,
    Failed = 3,
    Busy = 4,
}

const EXIT_STATUS: &str = "\
Exit status:
  0  Done, and nothing is wrong
  1  report found loss, or status found something that stops or degrades a recording
  2  The command line is wrong
  3  The job could not be done; standard error says why
  4  attach or detach refused because a recording is active";

/// Check CoreSight recordings, and manage the Sluice sink driver
#[derive(Parser)]
#[command(name = "sluice", version, after_help = EXIT_STATUS, disable_help_subcommand = true)]
pub struct Arguments {
    /// Print JSON, one object on each line
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Say whether a recording is complete
    ///
    /// Counts, for each CPU and in total, the records by flag, the bytes that the decoder will
    /// skip, overflows, lost records, and repeated or backward timestamps. It reads recordings
    /// made with any sink driver, compressed or in pipe mode too, and needs neither the traced
    /// programs nor the machine that ran them.
    #[command(after_help = EXIT_STATUS)]
    Report {
        /// What `perf record -e cs_etm//` wrote, or - for standard input
        #[arg(value_name = "FILE", default_value = "perf.data", value_hint = ValueHint::FilePath)]
        files: Vec<PathBuf>,
        /// Draw trace rate and gaps over time, with a panel for each FILE
        #[arg(long, value_name = "OUTPUT", value_hint = ValueHint::FilePath)]
        svg: Option<PathBuf>,
    },
}
