// SPDX-License-Identifier: GPL-2.0

//! Compares a recording with the walks that ran.

use std::cell::RefCell;
use std::ops::Range;

use anyhow::Result;
use sluice_trace::file::Unit;
use sluice_trace::opencsd::{Decoder, Follower, OpenCsd};

use super::event::Record;
use super::walk::{Walk, INSTRUCTION};
use crate::report::{Counts, Stream};

/// How the decoded instructions stand to those that ran, from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    #[default]
    Exact,
    /// They are right as far as they go.
    EndsEarly,
    Differs,
}

struct Comparison<I> {
    /// The address of the walk's code.
    base: u64,
    expected: I,
    has_begun: bool,
    has_differed: bool,
}

impl<I: Iterator<Item = u64>> Comparison<I> {
    fn new(base: u64, expected: I) -> Self {
        Self {
            base,
            expected,
            has_begun: false,
            has_differed: false,
        }
    }

    fn outcome(&mut self) -> Match {
        match self.expected.next() {
            _ if self.has_differed || !self.has_begun => Match::Differs,
            Some(_) => Match::EndsEarly,
            None => Match::Exact,
        }
    }
}

impl<I: Iterator<Item = u64>> Follower for Comparison<I> {
    fn ran(&mut self, addresses: Range<u64>) {
        for address in addresses.step_by(INSTRUCTION as usize) {
            self.has_begun = true;
            self.has_differed |= self.expected.next() != Some(address.wrapping_sub(self.base));
        }
    }
}

/// Each record is decoded alone, as perf does it.
fn decode(mut decoder: Decoder<'_>, records: &[Record]) {
    for record in records {
        decoder.feed(&record.trace);
        decoder.finish();
    }
}

fn is_formatted(records: &[Record]) -> bool {
    records.iter().all(Record::is_formatted)
}

/// Returns how the trace of `unit` in `records` stands to `walk`, whose instructions are `code`.
pub fn compare(records: &[Record], unit: Unit, walk: Walk, code: &[u8]) -> Result<Match> {
    let library = OpenCsd::load()?;
    let comparison = RefCell::new(Comparison::new(code.as_ptr() as u64, walk.path()));
    let decoder = Decoder::following(&library, is_formatted(records), unit, code, &comparison)?;
    decode(decoder, records);
    Ok(comparison.into_inner().outcome())
}

/// Counts what is wrong with the packets of `units`.
pub fn count(records: &[Record], units: &[Option<Unit>]) -> Result<Counts> {
    let library = OpenCsd::load()?;
    let streams: Vec<_> = units
        .iter()
        .map(|_| RefCell::new(Stream::default()))
        .collect();
    let sources = units.iter().flatten().copied().zip(&streams);
    decode(
        Decoder::new(&library, is_formatted(records), sources)?,
        records,
    );
    let mut total = Counts::default();
    for stream in streams {
        total.add(&stream.into_inner().counts);
    }
    Ok(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(ranges: &[Range<u64>]) -> Match {
        let mut comparison = Comparison::new(100, [0, 4, 8, 40, 44].into_iter());
        for range in ranges {
            comparison.ran(range.clone());
        }
        comparison.outcome()
    }

    #[test]
    fn only_the_very_path_is_exact_however_it_is_split() {
        assert_eq!(outcome(&[100..112, 140..148]), Match::Exact);
        assert_eq!(outcome(&[100..104, 104..112, 140..148]), Match::Exact);
        assert_eq!(outcome(&[100..112, 140..144]), Match::EndsEarly);
        assert_eq!(outcome(&[100..108, 140..148]), Match::Differs);
        assert_eq!(outcome(&[100..112, 140..152]), Match::Differs);
        assert_eq!(outcome(&[]), Match::Differs);
    }
}
