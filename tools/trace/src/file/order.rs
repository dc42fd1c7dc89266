// SPDX-License-Identifier: GPL-2.0

//! Puts records in the order in which they were written.
//!
//! perf reads its rings in turn, so a record may be older than one that it wrote before. It is
//! never older than those of the round before last.

/// How many are kept to be put in order. perf's data rings seldom hold a tenth of that.
const MOST_WAITING: usize = 1 << 18;

/// Takes records in the file's order, and gives them back by time.
pub struct Sorter<T> {
    waiting: Vec<(Option<u64>, T)>,
    settled: Option<u64>,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self {
            waiting: Vec::new(),
            settled: None,
        }
    }
}

impl<T> Sorter<T> {
    /// Returns the oldest, if too many are waiting.
    pub fn add(&mut self, time: Option<u64>, record: T) -> impl Iterator<Item = T> + '_ {
        self.waiting.push((time, record));
        let is_full = self.waiting.len() == MOST_WAITING;
        if is_full {
            self.sort();
        }
        self.take(usize::from(is_full) * MOST_WAITING / 2)
    }

    /// Takes an [`Event::Round`](super::Event::Round). Returns those that nothing can precede now.
    pub fn end_round(&mut self) -> impl Iterator<Item = T> + '_ {
        self.sort();
        let ready = (self.waiting).partition_point(|(time, _)| *time <= self.settled);
        self.settled = (self.waiting.last().and_then(|(time, _)| *time)).max(self.settled);
        self.take(ready)
    }

    /// Returns the rest.
    pub fn finish(&mut self) -> impl Iterator<Item = T> + '_ {
        self.sort();
        self.take(self.waiting.len())
    }

    fn sort(&mut self) {
        self.waiting.sort_by_key(|(time, _)| *time);
    }

    fn take(&mut self, count: usize) -> impl Iterator<Item = T> + '_ {
        self.waiting.drain(..count).map(|(_, record)| record)
    }
}
