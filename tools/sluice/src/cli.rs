// SPDX-License-Identifier: GPL-2.0

//! The command line. The manual pages and completions under `share/` are made from it.

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueHint};

use crate::{export, record};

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
  1  report found loss or, with --strict, that perf will misread a recording;
     status found something that stops or degrades a recording; check failed
  2  The command line is wrong
  3  The job could not be done; standard error says why
  4  attach, detach or check refused because a recording is active, or record
     because the ETR is busy";

/// Make, check and read CoreSight recordings, and manage the Sluice sink driver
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
    /// Show the sinks, and what would stop or degrade a recording
    ///
    /// Shows who drives each sink, and Sluice's mode, settings and counters. Then gives the cause
    /// and the cure of whatever would stop or degrade a recording by this user on this machine.
    #[command(after_help = EXIT_STATUS)]
    Status,
    /// Try Sluice on this board, and say how to record on it
    ///
    /// Records a built-in program on each sink, and compares the trace with what ran. Names each
    /// assumption about the hardware that does not hold, measures what tracing costs, and gives the
    /// settings and the perf command that suit the board. Needs root, takes under a minute, and
    /// restores the settings that it changes.
    #[command(after_help = EXIT_STATUS)]
    Check {
        /// Also write what a bug report needs, and no trace, to this new tar archive
        #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
        bundle: Option<PathBuf>,
    },
    /// Swap the stock sink drivers for Sluice
    ///
    /// Unloads the stock TMC, CTI and TRBE drivers, lets Sluice take the devices that it drives,
    /// and loads them again for the rest. Needs root. Refuses while a recording is active, and
    /// restores the drivers and their settings if a step fails.
    #[command(after_help = EXIT_STATUS)]
    Attach {
        /// Load this coresight_sluice.ko, in place of the installed or the loaded one
        #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
        module: Option<PathBuf>,
    },
    /// Give the sinks back to the stock drivers
    ///
    /// Unloads Sluice, until the next attach or boot. Needs root. Refuses while a recording is
    /// active, and restores the drivers and their settings if a step fails.
    #[command(after_help = EXIT_STATUS)]
    Detach,
    /// Record a complete trace, the history of a crash, or a profile
    ///
    /// Traces the user code of a command or a running process, with its threads and children, and
    /// writes a file that stock perf reads. It chooses the rings and the timestamps itself, needs
    /// no more privilege than perf, and ends with the verdict of report. Once it has written the
    /// file, it exits with the status of the program, or with 0 if that goes on.
    #[command(after_help = EXIT_STATUS)]
    Record(record::Options),
    /// Say whether a recording is complete, and whether perf will decode it rightly
    ///
    /// Gives the cause and the cure of each loss, and of whatever makes stock perf decode a whole
    /// trace wrongly or not at all. It reads recordings made with any sink driver, compressed or
    /// in pipe mode too, and needs neither the traced programs nor the machine that ran them.
    #[command(after_help = EXIT_STATUS)]
    Report {
        /// What `perf record -e cs_etm//` wrote, or - for standard input
        #[arg(value_name = "FILE", default_value = "perf.data", value_hint = ValueHint::FilePath)]
        files: Vec<PathBuf>,
        /// Draw trace rate and gaps over time, with a panel for each FILE
        #[arg(long, value_name = "OUTPUT", value_hint = ValueHint::FilePath)]
        svg: Option<PathBuf>,
        /// Exit with 1 also if perf will misread a complete recording
        #[arg(long)]
        strict: bool,
        /// Also show the counts that are 0
        #[arg(short, long)]
        verbose: bool,
    },
    /// Write a recording as a timeline of calls, as folded stacks or as a profile for clang
    ///
    /// Follows every instruction of the trace, on all CPUs, and keeps each thread's stack through
    /// interrupts, signals and migrations. It reads any recording that report does, and needs the
    /// programs and libraries that ran. It names each that it cannot find.
    #[command(after_help = EXIT_STATUS)]
    Export(export::Options),
}
