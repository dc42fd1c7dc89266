// SPDX-License-Identifier: GPL-2.0

//! The times at which some sink may have lost trace.

use std::ops::Range;

#[derive(Default)]
pub struct Losses {
    /// In order, and apart from each other.
    times: Vec<Range<u64>>,
}

impl Losses {
    pub fn new(mut times: Vec<Range<u64>>) -> Self {
        times.sort_by_key(|times| times.start);
        times.dedup_by(|later, kept| {
            let is_joined = later.start <= kept.end;
            if is_joined {
                kept.end = kept.end.max(later.end);
            }
            is_joined
        });
        Self { times }
    }

    /// Whether any has a moment of `times`, ends included.
    pub fn overlap(&self, times: Range<u64>) -> bool {
        let next = self.times.partition_point(|loss| loss.end < times.start);
        (self.times.get(next)).is_some_and(|loss| loss.start <= times.end)
    }

    /// The end of the last that has begun before `time`, or `time` if that is going on.
    pub fn last_before(&self, time: u64) -> Option<u64> {
        let begun = &self.times[..self.times.partition_point(|loss| loss.start < time)];
        begun.last().map(|loss| loss.end.min(time))
    }
}
