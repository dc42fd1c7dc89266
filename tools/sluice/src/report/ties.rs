// SPDX-License-Identifier: GPL-2.0

//! The threads whose trace has gone on in another ring before the clock ticked.
//!
//! perf orders the rings by time alone, so it may swap or interleave such pieces.

use std::collections::{BTreeMap, BTreeSet};

use sluice_trace::file::Ring;

/// Bounds the memory. A clock that is slow enough to tie has few values, so these reach far back.
const MOST_EDGES: usize = 100_000;

#[derive(Default)]
pub struct Ties {
    /// By time and context ID, the ring in which a piece of a thread's trace begins or ends.
    edges: BTreeMap<(u64, Option<u32>), Ring>,
    pub threads: BTreeSet<Option<u32>>,
}

impl Ties {
    pub fn add_edge(&mut self, id: Option<u32>, time: u64, ring: Ring) {
        // Each CPU has an idle task of its own.
        if id == Some(0) {
            return;
        }
        let other = self.edges.insert((time, id), ring);
        if other.is_some_and(|other| other != ring) {
            self.threads.insert(id);
        }
        if self.edges.len() > MOST_EDGES {
            self.edges.pop_first();
        }
    }
}
