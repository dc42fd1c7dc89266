// SPDX-License-Identifier: GPL-2.0

//! Trace and loss over the length of a recording, in a fixed number of bins.

use std::collections::BTreeMap;

use super::audit::Origins;
use super::counts::Counts;

pub const BINS: usize = 200;

#[derive(Clone, Copy, Debug)]
pub enum Axis {
    /// In nanoseconds of perf's clock.
    Time { first: u64, last: u64 },
    /// For a recording without times, as `--per-thread` makes: the number of records.
    Records(u64),
}

impl Axis {
    pub fn duration(self) -> Option<u64> {
        match self {
            Self::Time { first, last } => Some(last - first),
            Self::Records(_) => None,
        }
    }

    /// How long after the start `time` is.
    pub fn offset(self, time: Option<u64>) -> Option<u64> {
        match self {
            Self::Time { first, .. } => Some(time?.saturating_sub(first)),
            Self::Records(_) => None,
        }
    }

    pub fn length(self) -> f64 {
        match self {
            Self::Time { first, last } => last - first,
            Self::Records(count) => count,
        }
        .max(1) as f64
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Bin {
    pub bytes: f64,
    pub lossy: bool,
}

pub struct Timeline {
    pub axis: Axis,
    pub bins: [Bin; BINS],
    records: u64,
    /// Where each sink's last record lies, in bins.
    last: BTreeMap<Origins, f64>,
}

impl Timeline {
    pub fn new(axis: Axis) -> Self {
        Self {
            axis,
            bins: [Bin::default(); BINS],
            records: 0,
            last: BTreeMap::new(),
        }
    }

    /// Where the present lies, in bins.
    fn place(&self, time: Option<u64>) -> f64 {
        let along = match self.axis {
            Axis::Time { first, last } => time.unwrap_or(first).clamp(first, last) - first,
            Axis::Records(_) => self.records,
        };
        along as f64 / self.axis.length() * BINS as f64
    }

    /// A record says only when it ended, so it is spread over the time since its sink's last one.
    pub fn add(&mut self, origins: Origins, time: Option<u64>, counts: &Counts) {
        let before = self.place(time);
        self.records += 1;
        let end = self.place(time);
        let start = match self.axis {
            Axis::Time { .. } => self.last.insert(origins, end).unwrap_or(0.0).min(end),
            Axis::Records(_) => before,
        };
        let first = (start as usize).min(BINS - 1);
        let past = (end.ceil() as usize).clamp(first + 1, BINS);
        for (index, bin) in self.bins.iter_mut().enumerate().take(past).skip(first) {
            let overlap = end.min(index as f64 + 1.0) - start.max(index as f64);
            let share = if past - first == 1 {
                1.0
            } else {
                overlap / (end - start)
            };
            bin.bytes += counts.bytes as f64 * share;
            bin.lossy |= counts.shows_loss();
        }
    }

    /// Notes a loss that belongs to no record.
    pub fn mark(&mut self, time: Option<u64>) {
        self.bins[(self.place(time) as usize).min(BINS - 1)].lossy = true;
    }
}
