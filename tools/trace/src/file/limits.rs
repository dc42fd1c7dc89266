// SPDX-License-Identifier: GPL-2.0

//! The limits that keep a reader's memory bounded.

use anyhow::{ensure, Result};

/// How many of something a recording may have. A reader keeps a little for each.
#[derive(Clone, Copy)]
pub struct Limit(usize, &'static str);

pub const CPUS: Limit = Limit(4_096, "CPUs");
pub const RINGS: Limit = Limit(65_536, "rings");
pub const CHUNKS: Limit = Limit(1_000_000, "reads of a ring");
pub const EVENT_IDS: Limit = Limit(250_000, "event IDs");
pub const THREADS: Limit = Limit(100_000, "threads");
pub const MAPS: Limit = Limit(500_000, "mappings of code");

impl Limit {
    pub fn check(self, count: usize) -> Result<()> {
        let Self(most, what) = self;
        ensure!(
            count <= most,
            "it has more than {most} {what}, which is the limit: record a shorter run"
        );
        Ok(())
    }
}
