// SPDX-License-Identifier: GPL-2.0

//! What a test works with: the sink, a scratch directory and the checker.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use rustix::thread::{sched_getaffinity, CpuSet};
use sluice_check::report::Report;
use tempfile::TempDir;

use crate::gaps::Allowance;
use crate::ktap::skip_unless;
use crate::sink::{Driver, Sink};

pub const WORKLOAD: &str = "sluice_workload";

#[derive(clap::Args)]
pub struct Options {
    /// The ETR to name to perf [default: none; the tests expect the TRBEs, or else tmc_etr0]
    #[arg(long, value_name = "NAME")]
    pub sink: Option<String>,
    /// What flow/mode must read on this board
    #[arg(long, value_parser = ["timer", "cti", "irq", "trigger"])]
    pub mode: Option<String>,
    /// What flow/max_rate_mbps must read on this board, if not 2500
    #[arg(long, value_name = "MB/S")]
    pub max_rate: Option<String>,
    /// Write this to flow/max_rate_mbps, for a board that outruns the default
    #[arg(long, value_name = "MB/S", conflicts_with = "max_rate")]
    pub set_max_rate: Option<u32>,
    /// Accept a few flagged gaps, on a machine whose timers and interrupts can be very late
    #[arg(long, default_value_if("slow_kernel", "true", "true"))]
    pub allow_gaps: bool,
    /// Kernel code takes many times its usual instructions, as with KASAN. Implies --allow-gaps
    #[arg(long)]
    pub slow_kernel: bool,
    /// Slow the workload down, so that its trace fits a bus that has a limit
    #[arg(long)]
    pub fit_bus: bool,
    /// The timestamp clock of this board ticks only once in several records
    #[arg(long)]
    pub slow_clock: bool,
    /// The timestamp clock of this board stands at 0
    #[arg(long)]
    pub dead_clock: bool,
    /// This board delays the watermark interrupt by this many microseconds
    #[arg(long, value_name = "US")]
    pub irq_delay: Option<u64>,
    /// Words, joined by commas, of a line that the driver must have logged on this board
    #[arg(long, value_name = "WORDS")]
    pub logged: Option<String>,
    /// The counter that this board's injected fault must raise
    #[arg(long, value_name = "NAME")]
    pub fault_counter: Option<String>,
    /// What is wrong with this board, for the tests in `faults`; may be repeated
    #[arg(long, value_parser = [
        "slow-flush", "no-flush", "late-irq", "lost-irq", "spurious-irq", "stuck-irq", "recurring",
        "source-overflow", "claimed-sink",
    ])]
    pub fault: Vec<String>,
    /// The finding with which `sluice check` must fail this board
    #[arg(long, value_name = "ID")]
    pub finding: Option<String>,
    /// All of this machine's devices survive a suspend
    #[arg(long)]
    pub suspend_devices: bool,
    /// How long the soak lasts at least
    #[arg(long, value_name = "N")]
    pub minutes: Option<u64>,
    /// How many recordings each test in `record.last` makes
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub tries: usize,
    /// Seeds the tests that choose at random
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// The module to load again after unloading it [default: the one modprobe finds]
    #[arg(long, value_name = "FILE")]
    pub module: Option<PathBuf>,
    /// Where to leave each recording for the checker, and to find it afterwards
    #[arg(long, value_name = "DIR")]
    pub keep: Option<PathBuf>,
    /// Run this instead of the sluice-check beside this program, in the --keep directory
    #[arg(long, value_name = "COMMAND", requires = "keep")]
    checker: Option<String>,
}

pub struct Rig<'a> {
    pub options: &'a Options,
    pub sink: Sink,
    pub allowance: Option<Allowance>,
    /// The CPUs that tests may use.
    pub cpus: Vec<usize>,
    name: &'a str,
    /// Open to all, for the tests that give up root.
    scratch: TempDir,
    files_named: Cell<u32>,
}

impl<'a> Rig<'a> {
    pub fn new(options: &'a Options, name: &'a str, driver: Option<Driver>) -> Result<Self> {
        let sink = Sink::new(options.sink.as_deref());
        skip_unless(rustix::process::geteuid().is_root(), "needs root")?;
        skip_unless(
            sink.driver().is_some() || options.logged.is_some(),
            format!("this machine has no {}", sink.name),
        )?;
        if let Some(driver) = driver {
            let reason = format!("needs the {driver:?} driver on {}", sink.name);
            skip_unless(sink.driver() == Some(driver), reason)?;
        }

        let scratch = TempDir::with_prefix("sluice.")?;
        fs::set_permissions(&scratch, Permissions::from_mode(0o1777))?;
        let allowed = sched_getaffinity(None)?;
        let rig = Self {
            options,
            sink,
            allowance: Allowance::of(options),
            cpus: (0..CpuSet::MAX_CPU)
                .filter(|&cpu| allowed.is_set(cpu))
                .collect(),
            name,
            scratch,
            files_named: Cell::new(0),
        };
        rig.bring(WORKLOAD)?;
        Ok(rig)
    }

    /// Copies one of the files installed beside this program into the scratch directory.
    pub fn bring(&self, name: &str) -> Result<PathBuf> {
        let (original, copy) = (installed(name)?, self.scratch().join(name));
        fs::copy(&original, &copy)
            .with_context(|| format!("cannot read {}", original.display()))?;
        Ok(copy)
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn new_file(&self, extension: &str) -> PathBuf {
        let number = self.files_named.replace(self.files_named.get() + 1);
        self.scratch()
            .join(format!("{}.{number}.{extension}", self.name))
    }

    pub fn last_cpu(&self) -> usize {
        self.cpus[self.cpus.len() - 1]
    }

    pub fn need_cpus(&self, count: usize) -> Result<()> {
        skip_unless(self.cpus.len() >= count, format!("needs {count} CPUs"))
    }

    /// `usual`, or on a slow machine a wider bound that is still below the faults that tests inject.
    pub fn time_bound(&self, usual: Duration) -> Duration {
        usual * if self.options.allow_gaps { 2 } else { 1 }
    }

    /// Runs sluice-check on two files of the scratch directory.
    pub fn check(&self, recording: &Path, manifest: &Path, flags: &[&str]) -> Result<Report> {
        let mut checker = match &self.options.checker {
            Some(line) => {
                let mut words = line.split_whitespace();
                let mut command = Command::new(words.next().context("--checker is empty")?);
                command.args(words);
                command
            }
            None => Command::new(installed("sluice-check")?),
        };
        checker.current_dir(self.options.keep.as_deref().unwrap_or(self.scratch()));
        checker.args(flags).args(["--json", "--program"]);
        for file in [&self.scratch().join(WORKLOAD), recording, manifest] {
            let name = file.strip_prefix(self.scratch())?;
            if let Some(keep) = &self.options.keep {
                fs::copy(file, keep.join(name))
                    .with_context(|| format!("cannot write to {}", keep.display()))?;
            }
            checker.arg(name);
        }
        let output = checker.output().context("cannot run the checker")?;
        ensure!(
            matches!(output.status.code(), Some(0 | 1 | 3)),
            "the checker failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        serde_json::from_slice(&output.stdout).context("cannot read the checker's report")
    }
}

fn installed(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}
