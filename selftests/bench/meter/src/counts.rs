// SPDX-License-Identifier: GPL-2.0

//! What the meter reports.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Instructions by symbol.
pub type Profile = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub instructions: u64,
    /// Loads and stores to any device, and accesses to the trace system registers.
    pub register_accesses: u64,
}

/// The times that a source was paused and then resumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pauses {
    pub count: u64,
    /// In the instructions of all CPUs, which is the guest's time.
    pub total: u64,
    pub longest: u64,
    /// The most bytes that the driver copied on a CPU during one pause of its source.
    pub largest_copy: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// All instructions, by CPU.
    pub cpus: Vec<u64>,
    /// In user mode, by tasks two `exec`s away from the start: those that perf runs.
    pub workload_instructions: u64,
    /// Allocating and freeing rings and buffers. `driver` and `switching` leave these out.
    pub setup_instructions: u64,
    /// In and under the sink drivers' modules.
    pub driver: Cost,
    /// The rest of each interrupt that called a sink driver.
    pub interrupt_instructions: u64,
    pub interrupts: u64,
    /// In and under the scheduler or any CoreSight module, so including `driver`.
    pub switching: Cost,
    pub context_switches: u64,
    /// By `memcpy` and `memmove` under a sink driver.
    pub bytes_copied: u64,
    /// Asked of the page allocator and of CMA under a sink driver.
    pub pages_allocated: u64,
    /// The most instructions of `driver` that one CPU ran without unmasking interrupts.
    pub longest_masked: u64,
    /// The function in which that stretch ended.
    #[serde(default)]
    pub longest_masked_end: String,
    pub pauses: Pauses,
    /// Entries to the kernel by no known vector. Any makes the other counts wrong.
    pub unseen_exceptions: u64,
    /// Of `driver`.
    pub driver_profile: Profile,
    /// Of `driver`, by the function through which it was entered.
    pub entry_profile: Profile,
    /// Of what `switching` has beyond `driver`.
    pub switching_profile: Profile,
}

impl Counts {
    pub fn instructions(&self) -> u64 {
        self.cpus.iter().sum()
    }
}
