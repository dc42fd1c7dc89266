// SPDX-License-Identifier: GPL-2.0

//! The programs that are recorded.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// In memory, so that running it never waits for the host.
pub const WALK: &str = "/tmp/sluice_workload";
pub const GZIP_INPUT: &str = "/tmp/input";
/// The input is the start of this file, which makes about 8 MiB of trace.
pub const GZIP_SOURCE: (&str, u64) = ("/usr/bin/bash", 256 << 10);

/// About 20 MiB of trace: more than four rings of 4 MiB.
const DENSE_STEPS: u32 = 400_000;
/// How many times one of the two threads takes over from the other.
pub const HANDOVERS: u32 = 4000;
const STEPS_PER_TURN: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// One step of the walk
    Empty,
    /// The walk at its densest, shared out among a thread for each CPU
    Dense,
    /// gzip, compressing the start of bash
    Gzip,
    /// Two threads that take short turns, on two CPUs if there are two
    Switching,
    /// Ten times as much as `dense`, in one thread
    Long,
    /// Timed only: a loop that makes next to no trace
    Quiet,
    /// Timed only: a sleep, under `perf record -a`
    Idle,
    /// Timed only: a loop with thin trace on every CPU
    Sparse,
    /// Timed only: the same loop in one thread
    Short,
    /// Timed only: `gzip` with perf's default timestamps
    Stamped,
}

pub fn switching(handovers: u32) -> String {
    let rounds = handovers / 2;
    format!("{WALK} --ping-pong --spread --walkers=2 --rounds={rounds} --steps={STEPS_PER_TURN}")
}

impl Workload {
    /// Those that every driver records.
    pub const COMPARED: [Self; 3] = [Self::Dense, Self::Gzip, Self::Switching];

    pub fn command(self, cpus: u8) -> Vec<String> {
        let line = match self {
            Self::Empty => format!("{WALK} --steps=1"),
            Self::Dense => {
                let steps = DENSE_STEPS / u32::from(cpus);
                format!("{WALK} --far --spread --walkers={cpus} --steps={steps}")
            }
            Self::Gzip | Self::Stamped => format!("/usr/bin/gzip --stdout {GZIP_INPUT}"),
            Self::Switching => switching(HANDOVERS),
            Self::Long => format!("{WALK} --far --steps={}", 10 * DENSE_STEPS),
            _ => unreachable!("{self:?} runs inside the probe"),
        };
        line.split(' ').map(str::to_owned).collect()
    }

    /// Roughly how long it takes to make `bytes` of trace, for a user who tunes a flush timer.
    pub fn time_to_trace(self, bytes: u64) -> Duration {
        let bytes_per_microsecond = match self {
            Self::Gzip | Self::Switching => 150,
            _ => 2000,
        };
        Duration::from_micros(bytes / bytes_per_microsecond)
    }
}
