// SPDX-License-Identifier: GPL-2.0

//! What was measured, before any arithmetic.

use crate::export;
use crate::plan::Case;
use crate::timed::Outcome;
use serde::{Deserialize, Serialize};
use sluice_check::records::Totals;
use sluice_meter::Counts;
use std::collections::BTreeMap;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    pub case: Case,
    /// From the start of `perf record` to its exit.
    pub guest_ns: u64,
    pub counts: Counts,
    /// Absent if perf wrote no file.
    pub records: Option<Totals>,
    /// The growth of Sluice's `stats/`, summed over the sinks.
    pub stats: BTreeMap<String, u64>,
    /// How long the walk's slowest thread took.
    pub walk_ns: Option<u64>,
    /// What unloading the driver freed, after the boot's last recording.
    pub resident_bytes: u64,
    pub sinks: u64,
    pub decode: Option<Decode>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Decode {
    pub instructions: u64,
    /// The host's CPU time.
    pub seconds: f64,
}

impl Sample {
    pub fn stat(&self, name: &str) -> u64 {
        self.stats.get(name).copied().unwrap_or(0)
    }

    pub fn bytes(&self) -> u64 {
        let in_file = self.records.as_ref().map(|records| records.bytes);
        in_file.unwrap_or(self.stat("bytes"))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub samples: Vec<Sample>,
    #[serde(default)]
    pub timed: Vec<Outcome>,
    #[serde(default)]
    pub export: Vec<export::Outcome>,
}

impl Results {
    /// Replaces any earlier sample of the same case.
    pub fn add(&mut self, sample: Sample) {
        self.samples.retain(|old| old.case != sample.case);
        self.samples.push(sample);
    }

    pub fn add_timed(&mut self, outcomes: Vec<Outcome>) {
        self.timed
            .retain(|old| outcomes.iter().all(|new| new.run != old.run));
        self.timed.extend(outcomes);
    }

    pub fn get(&self, case: Case) -> Option<&Sample> {
        self.samples.iter().find(|sample| sample.case == case)
    }

    pub fn value(&self, case: Case, pick: impl Fn(&Sample) -> u64) -> Option<f64> {
        Some(pick(self.get(case)?) as f64)
    }

    /// Less the same for an empty recording.
    pub fn net(&self, case: Case, pick: impl Fn(&Sample) -> u64) -> Option<f64> {
        Some(self.value(case, &pick)? - self.value(case.empty(), &pick)?)
    }

    pub fn per_byte(&self, case: Case, pick: impl Fn(&Sample) -> u64) -> Option<f64> {
        ratio(self.net(case, pick), self.net(case, Sample::bytes))
    }
}

pub fn ratio(above: Option<f64>, below: Option<f64>) -> Option<f64> {
    Some(above? / below.filter(|&below| below > 0.0)?)
}
