// SPDX-License-Identifier: GPL-2.0

//! What the workload says about its own run.

use std::path::PathBuf;

use anyhow::{ensure, Context, Result};
use serde::Deserialize;

/// Where the walk's code was in memory.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Code {
    pub step: u64,
    pub leaf: u64,
    pub pads: u64,
    /// NOPs or barriers executed in each step.
    pub filler: u16,
    filler_end: Option<u64>,
}

impl Code {
    /// The return that follows the filler.
    pub fn filler_end(&self) -> u64 {
        self.filler_end.unwrap_or(self.leaf)
    }
}

/// One thread or process.
#[derive(Clone, Debug, Deserialize)]
pub struct Walker {
    pub tid: i32,
    /// The counter of its first step.
    pub first: u32,
    pub elapsed_ns: u64,
    pub longest_round_ns: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Manifest {
    /// The executable's path on the traced machine.
    pub program: PathBuf,
    pub code: Code,
    pub rounds: u32,
    /// Steps in each round.
    pub steps: u32,
    pub signals: u32,
    pub interruptions: u32,
    pub priority_changes: u32,
    pub walkers: Vec<Walker>,
}

impl Manifest {
    /// Parses the workload's standard output, whose last line is the manifest.
    pub fn parse(output: &str) -> Result<Self> {
        let line = output.lines().last();
        let line = line.context("the manifest is empty: the workload did not finish")?;
        let manifest: Self =
            serde_json::from_str(line).context("not a manifest of sluice_workload")?;
        let steps = manifest.rounds.checked_mul(manifest.steps);
        ensure!(
            steps.is_some_and(|steps| steps > 0) && !manifest.walkers.is_empty(),
            "the manifest needs a walker, and from 1 to 2^32 - 1 steps for each"
        );
        let code = manifest.code;
        let addresses = [code.step, code.leaf, code.pads, code.filler_end()];
        ensure!(
            addresses.iter().all(|&address| address < 1 << 52)
                && code.filler_end() >= 4 * u64::from(code.filler),
            "the manifest's code addresses are not those of a user program"
        );
        Ok(manifest)
    }
}
