// SPDX-License-Identifier: GPL-2.0

//! The threads whose code the trace holds, and where it holds that.

use std::collections::BTreeMap;

use anyhow::Result;
use sluice_trace::file::{limits, Ring};

use super::stream::Visit;
use super::tasks::Tasks;

pub struct Thread {
    /// The ring and the source of its latest trace.
    place: (Ring, u32),
    /// It has a timestamp above 0.
    pub has_time: bool,
    /// Its trace is in several rings, or comes from several sources.
    pub has_moved: bool,
    pub has_user_code: bool,
    pub has_el1_code: bool,
    pub has_kernel_code: bool,
}

/// By context ID, where the trace has one.
#[derive(Default)]
pub struct Threads(pub BTreeMap<Option<u32>, Thread>);

impl Threads {
    pub fn add(&mut self, id: Option<u32>, place: (Ring, u32), visit: Visit) -> Result<()> {
        let thread = self.0.entry(id).or_insert(Thread {
            place,
            has_time: false,
            has_moved: false,
            has_user_code: false,
            has_el1_code: false,
            has_kernel_code: false,
        });
        // Each CPU has an idle task of its own.
        thread.has_moved |= thread.place != place && id != Some(0);
        thread.place = place;
        thread.has_time |= visit.timestamps > Some((0, 0));
        thread.has_user_code |= visit.levels[0];
        thread.has_el1_code |= visit.levels[1];
        thread.has_kernel_code |= visit.levels[1] || visit.levels[2];
        limits::THREADS.check(self.0.len())
    }

    pub fn has_code(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn any(&self, test: impl Fn(&Thread) -> bool) -> bool {
        self.0.values().any(test)
    }

    /// Whether the trace says whose code it holds.
    pub fn are_named(&self) -> bool {
        self.0.keys().any(|&id| id > Some(0))
    }

    pub fn count(&self, tasks: &Tasks) -> usize {
        match self.are_named() {
            true => self.0.keys().filter(|&&id| id > Some(0)).count(),
            false => tasks.scheduled.iter().filter(|&&tid| tid != 0).count(),
        }
    }
}
