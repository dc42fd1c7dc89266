// SPDX-License-Identifier: GPL-2.0

//! Runs `perf record` on the workload, and gathers what came of it.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Context, Result};
use rustix::process::Signal;
use sluice_check::manifest::Manifest;
use sluice_check::report::Report;

use crate::gaps::Allowance;
use crate::ktap::note;
use crate::process::{output_of, wait_until, Process, TIMEOUT};
use crate::rig::Rig;
use crate::sink::{Driver, Stats};
use crate::system;
use crate::workload::{Watch, Workload};
use crate::{KIB, MIB};

pub const NOBODY: u32 = 65534;

/// How to run `perf record`.
#[derive(Clone, Default)]
pub struct Perf {
    /// Bytes in each AUX ring, if not perf's default.
    pub ring: Option<u64>,
    /// The same for each data ring, which needs `ring`.
    pub data_ring: Option<u64>,
    pub kernel: bool,
    /// What goes between the event's slashes.
    pub terms: String,
    /// An event to put in one group with the trace.
    pub companion: Option<String>,
    /// Address filters.
    pub filter: Option<String>,
    /// More options, separated by spaces.
    pub options: String,
    /// The CPU to which perf, and so what it starts, is pinned.
    pub cpu: Option<usize>,
    /// The user to run as, if not root.
    pub user: Option<u32>,
    pub watermark: Option<u64>,
    /// Attach with `-p` to a workload that is running already.
    pub attach: bool,
    /// With `attach`: trace perf itself too.
    pub trace_self: bool,
}

impl Perf {
    pub fn with_ring(bytes: u64) -> Self {
        Self {
            ring: Some(bytes),
            ..Self::default()
        }
    }

    /// A ring with which the loaded driver loses none of a megabyte of trace.
    pub fn lossless(rig: &Rig) -> Self {
        Self::with_ring(match rig.sink.driver() {
            Some(Driver::Sluice) if rig.options.slow_kernel => MIB,
            Some(Driver::Sluice) => 128 * KIB,
            _ => 4 * MIB,
        })
    }

    pub fn options(self, options: impl Into<String>) -> Self {
        Self {
            options: options.into(),
            ..self
        }
    }

    /// Everything but the target.
    pub fn command(&self, rig: &Rig, data: &Path) -> Result<Command> {
        let mut command = Command::new("env");
        if let Some(bytes) = self.watermark {
            command.env("LD_PRELOAD", rig.bring("sluice_watermark.so")?);
            command.env("SLUICE_AUX_WATERMARK", bytes.to_string());
        }
        if let Some(cpu) = self.cpu {
            command.args(["taskset", "-c", &cpu.to_string()]);
        }
        if self.trace_self {
            // The last argument is the list of pids.
            command.args(["bash", "-c", r#"exec "${@:1:$#-1}" "${!#},$$""#, "bash"]);
        }
        let sink = rig
            .options
            .sink
            .iter()
            .filter(|_| !self.terms.contains('@'));
        let mut terms: Vec<_> = sink.map(|name| format!("@{name}")).collect();
        terms.extend(self.terms.split_terminator(',').map(str::to_owned));
        // Kernel code cannot be slowed down, and with a timestamp after every atom it overflows.
        if rig.options.fit_bus && self.kernel && !self.terms.contains("timestamp") {
            terms.push("timestamp=11".to_owned());
        }
        let event = format!(
            "cs_etm/{}/{}",
            terms.join(","),
            if self.kernel { "" } else { "u" }
        );
        let event = match &self.companion {
            Some(other) => format!("{{{event},{other}}}"),
            None => event,
        };
        // Build IDs and BPF events are of no use here, and slow to gather under emulation.
        command.args([
            "perf",
            "record",
            "--no-buildid",
            "--no-bpf-event",
            "-e",
            &event,
        ]);
        command.args(self.filter.iter().map(|list| format!("--filter={list}")));
        let size = |ring: Option<u64>| ring.map(|bytes| format!("{}K", bytes / KIB));
        let data_ring = size(self.data_ring).unwrap_or_default();
        command.args(size(self.ring).map(|ring| format!("--mmap-pages={data_ring},{ring}")));
        command
            .args(self.options.split_whitespace())
            .arg("-o")
            .arg(data);
        if let Some(user) = self.user {
            command.uid(user).gid(user).env("HOME", rig.scratch());
        }
        command.current_dir(rig.scratch());
        Ok(command)
    }

    /// Starts recording, and leaves the workload waiting at its gate.
    pub fn start<'a>(&self, rig: &'a Rig, workload: &Workload) -> Result<Recording<'a>> {
        let (data, messages) = (rig.new_file("data"), rig.new_file("log"));
        let stats_before = rig.sink.stats()?;
        let mut command = self.command(rig, &data)?;
        let acknowledgements = rig.new_file("ack");
        let (attached, watch) = if self.attach {
            let (process, watch) = workload.spawn(rig)?;
            command.args([
                "--control=fd:0,1",
                "-p",
                &process.pid().as_raw_nonzero().to_string(),
            ]);
            command.stdout(File::create(&acknowledgements)?);
            (Some(process), watch)
        } else {
            let (words, watch) = workload.prepare(rig);
            command
                .arg("--")
                .args(words)
                .stdout(File::create(&watch.output)?);
            (None, watch)
        };
        let perf = Process::spawn("perf", command.stderr(File::create(&messages)?))?;
        if self.attach {
            perf.tell("ping")?;
        }
        wait_until("perf is recording", || {
            if perf.ends_within(Duration::ZERO)? {
                bail!("perf record failed: {}", system::read(&messages)?);
            }
            match self.attach {
                true => Ok(system::read(&acknowledgements)?.starts_with("ack")),
                false => watch.is_ready(),
            }
        })?;
        let least_bytes = workload.bytes;
        Ok(Recording {
            rig,
            perf,
            attached,
            watch,
            data,
            messages,
            stats_before,
            least_bytes,
        })
    }

    pub fn record(&self, rig: &Rig, workload: &Workload) -> Result<Outcome> {
        self.record_with(Reader::Free, rig, workload)
    }

    pub fn record_with(&self, reader: Reader, rig: &Rig, workload: &Workload) -> Result<Outcome> {
        let recording = self.start(rig, workload)?;
        recording.run_with(reader)?;
        recording.finish()?.check(&[])
    }
}

/// How much perf may run while the workload does.
#[derive(Clone, Copy)]
pub enum Reader {
    Free,
    Cycled {
        stopped: Duration,
        running: Duration,
    },
}

impl Reader {
    pub const SLOW: Self = Self::Cycled {
        stopped: Duration::from_millis(10),
        running: Duration::from_micros(500),
    };
}

pub struct Recording<'a> {
    rig: &'a Rig<'a>,
    pub perf: Process,
    attached: Option<Process>,
    pub watch: Watch,
    pub data: PathBuf,
    messages: PathBuf,
    stats_before: Stats,
    least_bytes: u64,
}

impl<'a> Recording<'a> {
    /// The workload, if perf attached to it.
    pub fn workload(&mut self) -> Result<&mut Process> {
        self.attached
            .as_mut()
            .context("the workload is perf's child")
    }

    pub fn open_gate(&self) -> Result<()> {
        Ok(self.attached.as_ref().unwrap_or(&self.perf).tell("go")?)
    }

    /// Leaves perf only idle CPUs. It would otherwise run as soon as it is woken, and may keep up.
    pub fn demote_reader(&self) -> Result<()> {
        let reader = self.perf.pid().as_raw_nonzero().to_string();
        output_of(Command::new("chrt").args(["--idle", "--pid", "0", &reader])).map(drop)
    }

    pub fn stop_reader(&self) -> Result<()> {
        self.perf.signal(Signal::STOP)?;
        wait_until("perf has stopped", || {
            let status = format!("/proc/{}/status", self.perf.pid().as_raw_nonzero());
            Ok(system::read(status)?.contains("(stopped)")
                || self.perf.ends_within(Duration::ZERO)?)
        })?;
        Ok(())
    }

    pub fn continue_reader(&self) -> Result<()> {
        self.perf.signal(Signal::CONT)
    }

    /// Stops the workload for a moment, if perf attached to it.
    pub fn stop_and_continue(&self) -> Result<()> {
        self.attached.iter().try_for_each(|workload| {
            workload.signal(Signal::STOP)?;
            sleep(Duration::from_millis(1));
            workload.signal(Signal::CONT)
        })
    }

    /// Opens the gate, and hinders perf until the walk is over.
    pub fn run_with(&self, reader: Reader) -> Result<()> {
        let Reader::Cycled { stopped, running } = reader else {
            return self.open_gate();
        };
        self.stop_reader()?;
        self.open_gate()?;
        let start = Instant::now();
        while !self.watch.has_finished()? {
            ensure!(
                start.elapsed() < TIMEOUT + 1000 * stopped,
                "the workload hangs"
            );
            self.perf.signal(Signal::STOP)?;
            sleep(stopped);
            self.continue_reader()?;
            sleep(running);
        }
        self.continue_reader()
    }

    /// The growth of the sink's counters since the recording began.
    pub fn stats(&self) -> Result<Stats> {
        self.rig.sink.stats()?.since(&self.stats_before)
    }

    /// Waits for the workload and for perf.
    pub fn finish(mut self) -> Result<Finished<'a>> {
        if let Some(workload) = &mut self.attached {
            let status = workload.wait()?;
            ensure!(status.success(), "the workload failed ({status})");
            // perf may have seen the exit and gone already.
            let _ = self.perf.tell("stop");
        }
        let status = self.perf.wait()?;
        let messages = system::read(&self.messages)?;
        ensure!(
            status.success(),
            "perf record failed ({status}): {messages}"
        );
        Ok(Finished {
            rig: self.rig,
            stats: self.stats()?,
            data: self.data,
            watch: self.watch,
            messages,
            least_bytes: self.least_bytes,
        })
    }
}

/// A recording that is over, but not decoded yet.
pub struct Finished<'a> {
    rig: &'a Rig<'a>,
    pub data: PathBuf,
    pub watch: Watch,
    messages: String,
    stats: Stats,
    least_bytes: u64,
}

impl Finished<'_> {
    pub fn check(self, flags: &[&str]) -> Result<Outcome> {
        let mut report = self.rig.check(&self.data, &self.watch.output, flags)?;
        let warnings = self.messages.lines().filter(|line| line.contains("lost"));
        report
            .warnings
            .extend(warnings.map(|line| format!("{line} (while recording)")));
        // perf has a line for each record that a snapshot's ring has lost.
        report
            .warnings
            .dedup_by_key(|line| line.split(" for ").next().map(str::to_owned));
        note(format!("{report}\n{}", self.stats));
        Ok(Outcome {
            report,
            manifest: self.watch.manifest()?,
            stats: self.stats,
            least_bytes: self.least_bytes,
            driver: self.rig.sink.driver(),
            allowance: self.rig.allowance.clone(),
        })
    }
}

/// What a test judges; see `expect.rs`.
pub struct Outcome {
    pub report: Report,
    pub manifest: Manifest,
    /// The growth of the sink's counters.
    pub stats: Stats,
    pub least_bytes: u64,
    pub driver: Option<Driver>,
    pub allowance: Option<Allowance>,
}
