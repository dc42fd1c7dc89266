// SPDX-License-Identifier: GPL-2.0

//! Finds the records that a snapshot lacks between two that it kept.
//!
//! perf cuts each ring at a place of its own, so one can keep trace that is older than what another
//! has lost.

use std::collections::BTreeMap;

use anyhow::Result;
use sluice_trace::file::limits;

/// A trace that should be unbroken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum History {
    /// That of all the threads which feed a shared sink.
    Sink(Option<u32>),
    /// That of a thread, which may move between sinks.
    Thread(u32),
}

#[derive(Default)]
pub struct Holes {
    /// The snapshot that has the last record that was kept, and whether one has been missing since.
    last: BTreeMap<History, (u32, bool)>,
}

impl Holes {
    /// Takes the next record, which is in `snapshot` if in any. Returns whether a hole ends there.
    pub fn add(&mut self, history: History, snapshot: Option<u32>) -> Result<bool> {
        let Some(snapshot) = snapshot else {
            self.last
                .entry(history)
                .and_modify(|(_, is_missing)| *is_missing = true);
            return Ok(false);
        };
        let before = self.last.insert(history, (snapshot, false));
        limits::THREADS.check(self.last.len())?;
        Ok(before == Some((snapshot, true)))
    }
}
