// SPDX-License-Identifier: GPL-2.0

//! Command lines for `sluice_workload`, and a view of it while it runs.

use std::fmt::Display;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Result};
use sluice_check::manifest::Manifest;

use crate::process::{wait_until, Process};
use crate::rig::{Rig, WORKLOAD};
use crate::system;

/// A little less trace than a step's nine indirect branches need. Tests check the size they got.
const BYTES_PER_STEP: u64 = 33;

#[derive(Clone)]
pub struct Workload {
    pub walkers: u64,
    pub rounds: u64,
    /// The least trace that it should make.
    pub bytes: u64,
    options: Vec<String>,
    cpus: Option<String>,
    launcher: Vec<String>,
    filler: Option<u64>,
}

impl Workload {
    pub fn of(bytes: u64) -> Self {
        Self {
            walkers: 1,
            rounds: 1,
            bytes,
            options: Vec::new(),
            cpus: None,
            launcher: Vec::new(),
            filler: None,
        }
    }

    pub fn walkers(self, walkers: u64) -> Self {
        Self { walkers, ..self }
    }

    pub fn rounds(self, rounds: u64) -> Self {
        Self { rounds, ..self }
    }

    /// Adds options of `sluice_workload`, separated by spaces.
    pub fn with(mut self, options: impl Display) -> Self {
        self.options
            .extend(options.to_string().split(' ').map(str::to_owned));
        self
    }

    pub fn on(self, cpus: &[usize]) -> Self {
        Self {
            cpus: Some(cpu_list(cpus)),
            ..self
        }
    }

    /// Sets how many barriers `--fit-bus` puts in each step.
    pub fn filler(self, barriers: u64) -> Self {
        Self {
            filler: Some(barriers),
            ..self
        }
    }

    /// Puts words before its command line: a program that ends by running the rest.
    pub fn through<'a>(self, words: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            launcher: words.into_iter().map(str::to_owned).collect(),
            ..self
        }
    }

    /// The command line, which waits at the gate, and the files that the run will write.
    pub fn prepare(&self, rig: &Rig) -> (Vec<String>, Watch) {
        let watch = Watch {
            output: rig.new_file("manifest"),
            progress: rig.new_file("progress"),
            rounds: self.rounds,
        };
        let steps = self
            .bytes
            .div_ceil(BYTES_PER_STEP * self.walkers * self.rounds);
        let mut words = self.launcher.clone();
        if let Some(cpus) = &self.cpus {
            words.extend(["taskset", "-c", cpus].map(str::to_owned));
        }
        words.extend([
            rig.scratch().join(WORKLOAD).display().to_string(),
            "--gate".to_owned(),
            format!("--walkers={}", self.walkers),
            format!("--rounds={}", self.rounds),
            format!("--steps={steps}"),
            format!("--progress={}", watch.progress.display()),
        ]);
        words.extend_from_slice(&self.options);
        if rig.options.fit_bus {
            // A barrier lasts as long as the bus needs for a step, with timestamps.
            let filler = format!(
                "--filler={}",
                self.filler.unwrap_or(self.walkers_at_once(rig))
            );
            words.extend([filler, "--barriers".to_owned()]);
        }
        (words, watch)
    }

    fn walkers_at_once(&self, rig: &Rig) -> u64 {
        let cpus = self.cpus.as_ref();
        let cpus = cpus.map_or(rig.cpus.len(), |list| list.split(',').count());
        self.walkers.min(cpus as u64)
    }

    /// Starts it without perf, and leaves it waiting at the gate.
    pub fn spawn(&self, rig: &Rig) -> Result<(Process, Watch)> {
        let (words, watch) = self.prepare(rig);
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .stdout(File::create(&watch.output)?);
        let process = Process::spawn("the workload", &mut command)?;
        wait_until("the workload is ready", || watch.is_ready())?;
        Ok((process, watch))
    }

    pub fn run_untraced(&self, rig: &Rig) -> Result<Manifest> {
        let (mut process, watch) = self.spawn(rig)?;
        process.tell("go")?;
        ensure!(process.wait()?.success(), "the untraced workload failed");
        watch.manifest()
    }
}

pub fn cpu_list(cpus: &[usize]) -> String {
    cpus.iter()
        .map(usize::to_string)
        .collect::<Vec<_>>()
        .join(",")
}

pub struct Watch {
    pub output: PathBuf,
    progress: PathBuf,
    rounds: u64,
}

impl Watch {
    pub fn is_ready(&self) -> Result<bool> {
        Ok(system::read(&self.output)?.starts_with("ready"))
    }

    /// The rounds that each walker has finished.
    pub fn progress(&self) -> Result<Vec<u64>> {
        let bytes = fs::read(&self.progress)?;
        let counts = bytes
            .chunks_exact(4)
            .map(|count| count.try_into().map(u32::from_ne_bytes));
        counts.map(|count| Ok(count?.into())).collect()
    }

    pub fn has_finished(&self) -> Result<bool> {
        Ok(self.progress()?.iter().all(|&rounds| rounds == self.rounds))
    }

    pub fn wait_for_round(&self, round: u64) -> Result<Duration> {
        wait_until(&format!("every walker has finished round {round}"), || {
            Ok(self.progress()?.iter().all(|&rounds| rounds >= round))
        })
    }

    pub fn manifest(&self) -> Result<Manifest> {
        Manifest::parse(&system::read(&self.output)?)
    }
}
