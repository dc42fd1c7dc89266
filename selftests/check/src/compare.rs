// SPDX-License-Identifier: GPL-2.0

//! Sorts a stream of decoded instructions by thread, and compares each thread's with its path.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::follow::Coverage;
use crate::follow::Follower;
use crate::manifest::{Code, Manifest};
use crate::path::WalkPath;
use crate::sample::Sample;

/// How a decode compares with the run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Decoded {
    pub walkers: Vec<Coverage>,
    /// Instructions of the walk under a tid that is no walker's.
    pub misattributed: u64,
    /// Instructions of the walk on each CPU.
    pub by_cpu: BTreeMap<u32, u64>,
    /// Samples, of any code, that are earlier than the one before on their CPU.
    pub backward_times: u64,
    /// Samples that are later than the one before on their CPU.
    pub forward_times: u64,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Every executed instruction, once, in order, under the right tid.
    Complete,
    /// Every executed instruction, once, but not in order.
    Reordered,
    /// Some executed instructions are missing.
    Gaps,
    /// The decode shows something that did not happen.
    Invented,
}

impl Decoded {
    pub fn sum(&self, of: impl Fn(&Coverage) -> u64) -> u64 {
        self.walkers.iter().map(of).sum()
    }

    pub fn gaps(&self) -> u64 {
        self.sum(|walker| walker.gaps.len() as u64)
    }

    pub fn invented(&self) -> u64 {
        self.misattributed + self.sum(|walker| walker.invented)
    }

    /// The share of executed instructions that were decoded, from 0 to 1.
    pub fn share(&self) -> f64 {
        1.0 - self.sum(Coverage::missing) as f64 / self.sum(|walker| walker.executed) as f64
    }

    /// The same for the walker that has lost the most.
    pub fn least_share(&self) -> f64 {
        let share = |walker: &Coverage| 1.0 - walker.missing() as f64 / walker.executed as f64;
        self.walkers.iter().map(share).fold(1.0, f64::min)
    }

    pub fn verdict(&self) -> Verdict {
        let has_gaps = self.gaps() > 0;
        let has_splices = self.sum(|walker| walker.splices) > 0;
        if self.invented() > 0 || (has_gaps && has_splices) {
            Verdict::Invented
        } else if has_gaps {
            Verdict::Gaps
        } else if self.sum(|walker| walker.reorderings) > 0 {
            Verdict::Reordered
        } else {
            Verdict::Complete
        }
    }
}

struct Thread {
    follower: Follower,
    last_cpu: Option<u32>,
}

/// Its memory grows with the number of gaps, not with the length of the trace.
pub struct Comparison {
    code: Code,
    had_signals: bool,
    threads: BTreeMap<i32, Thread>,
    last_on_cpu: BTreeMap<u32, Sample>,
    decoded: Decoded,
}

impl Comparison {
    pub fn new(manifest: &Manifest) -> Self {
        let threads = manifest.walkers.iter().map(|walker| {
            let thread = Thread {
                follower: Follower::new(walker.tid, WalkPath::new(manifest, walker)),
                last_cpu: None,
            };
            (walker.tid, thread)
        });
        Self {
            code: manifest.code,
            had_signals: manifest.signals > 0,
            threads: threads.collect(),
            last_on_cpu: BTreeMap::new(),
            decoded: Decoded::default(),
        }
    }

    pub fn add(&mut self, sample: Sample) {
        let previous = self.last_on_cpu.insert(sample.cpu, sample);
        if let Some(previous) = previous {
            self.decoded.backward_times += u64::from(sample.time_ns < previous.time_ns);
            self.decoded.forward_times += u64::from(sample.time_ns > previous.time_ns);
        }

        let in_walk = self.code.contains(sample.address);
        let Some(thread) = self.threads.get_mut(&sample.tid) else {
            self.decoded.misattributed += u64::from(in_walk);
            return;
        };
        let migrated = thread.last_cpu.replace(sample.cpu) != Some(sample.cpu);
        if migrated || !previous.is_some_and(|previous| is_unbroken(&previous, &sample)) {
            thread.follower.break_off();
        }
        if sample.follows_kernel {
            thread.follower.leave_kernel();
        }
        if in_walk {
            *self.decoded.by_cpu.entry(sample.cpu).or_default() += 1;
            thread.follower.step_to(sample.address, sample.cpu);
        } else if !sample.is_kernel() {
            let may_start_handler = sample.follows_kernel && self.had_signals;
            thread.follower.step_outside(may_start_handler);
        }
    }

    pub fn finish(mut self) -> Decoded {
        let threads = self.threads.into_values();
        self.decoded.walkers = threads.map(|thread| thread.follower.finish()).collect();
        self.decoded
    }
}

/// Whether perf presents `next` as what the same thread executed right after `previous`.
fn is_unbroken(previous: &Sample, next: &Sample) -> bool {
    let same_range = previous.trace_start && previous.address.wrapping_add(4) == next.address;
    previous.tid == next.tid && (!next.trace_start || same_range)
}
