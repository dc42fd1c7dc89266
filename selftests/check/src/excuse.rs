// SPDX-License-Identifier: GPL-2.0

//! Finds the gaps that no flag excuses.
//!
//! perf does not say which record an instruction came from. So each span of records between two
//! flags is decoded alone: whatever it holds of a walker must be one unbroken stretch.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;

use crate::compare::Decoded;
use crate::records::{AuxRecord, TRUNCATED};

/// Marks the records of per-CPU sinks. Those of different CPUs overlap in time, so what a span
/// lacks may be in a record outside it.
const RAW: u64 = 0x100;

/// Counts the gaps in `whole` that do not touch a flagged record.
pub fn unflagged_gaps(
    whole: &Decoded,
    records: &[AuxRecord],
    decode_alone: impl Fn(Range<usize>) -> Result<Decoded>,
) -> Result<u64> {
    if whole.gaps() == 0 || !records.iter().any(AuxRecord::is_flagged) {
        return Ok(whole.gaps());
    }
    let may_overlap = records.iter().any(|record| record.flags & RAW != 0);
    let mut unflagged = 0;
    for span in clean_spans(records) {
        let (flag_before, flag_after) = (span.start > 0, span.end < records.len());
        for (walker, in_whole) in decode_alone(span)?.walkers.iter().zip(&whole.walkers) {
            let is_excused = |gap: &&Range<u64>| {
                (gap.start == 0 && flag_before)
                    || (gap.end == walker.executed && flag_after)
                    || (may_overlap && !is_within(gap, &in_whole.gaps))
            };
            unflagged += walker.gaps.iter().filter(|gap| !is_excused(gap)).count() as u64;
        }
    }
    Ok(unflagged)
}

fn is_within(gap: &Range<u64>, others: &[Range<u64>]) -> bool {
    (others.iter()).any(|other| other.start <= gap.start && gap.end <= other.end)
}

/// The spans of records in which nothing may be missing. TRUNCATED disables an event, so it
/// excuses other rings' records too, until its own ring has a record again.
fn clean_spans(records: &[AuxRecord]) -> Vec<Range<usize>> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    let mut disabled = BTreeSet::new();
    for (index, record) in records.iter().enumerate() {
        if record.flags & TRUNCATED != 0 {
            disabled.insert(record.ring);
        } else if record.size > 0 {
            disabled.remove(&record.ring);
        }
        if record.is_flagged() || !disabled.is_empty() {
            continue;
        }
        match spans.last_mut() {
            Some(span) if span.end == index => span.end += 1,
            _ => spans.push(index..index + 1),
        }
    }
    spans.retain(|span| records[span.clone()].iter().any(|record| record.size > 0));
    spans
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::PARTIAL;

    fn spans(records: &[(u32, u64)]) -> Vec<Range<usize>> {
        let records = records.iter().map(|&(ring, flags)| {
            let mut record = AuxRecord::default();
            (record.ring, record.flags, record.size) = (Some(ring), flags, 4096);
            record
        });
        clean_spans(&records.collect::<Vec<_>>())
    }

    #[test]
    fn partial_excuses_only_its_own_edges() {
        assert_eq!(
            spans(&[(0, 0), (1, 0), (0, PARTIAL), (1, 0), (0, 0)]),
            [0..2, 3..5]
        );
    }

    #[test]
    fn a_span_of_per_cpu_records_may_lack_what_another_record_has() {
        let with_gaps = |gaps: &[Range<u64>]| {
            let mut decoded = Decoded::default();
            decoded.walkers.push(Default::default());
            (decoded.walkers[0].executed, decoded.walkers[0].gaps) = (100, gaps.to_vec());
            decoded
        };
        let count = |format, in_span: &[Range<u64>]| {
            let list = [format, format | PARTIAL].map(|flags| {
                let mut record = AuxRecord::default();
                (record.flags, record.size) = (flags, 4096);
                record
            });
            let whole = with_gaps(&[20..30, 90..95]);
            unflagged_gaps(&whole, &list, |_| Ok(with_gaps(in_span))).unwrap()
        };
        assert_eq!(count(RAW, &[10..30, 80..100]), 0);
        assert_eq!(count(RAW, &[20..30, 80..100]), 1);
        assert_eq!(count(0, &[10..30, 80..100]), 1);
    }

    #[test]
    fn truncated_excuses_until_its_ring_resumes() {
        assert_eq!(
            spans(&[(0, 0), (0, TRUNCATED), (1, 0), (0, 0), (1, 0)]),
            [0..1, 3..5]
        );
    }
}
