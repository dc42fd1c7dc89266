// SPDX-License-Identifier: GPL-2.0

//! Finds the gaps that no flag excuses.
//!
//! A flag excuses what a walker ran between the records that are certainly older than the loss and
//! those that are certainly newer. perf does not say which record an instruction came from, so
//! records that stand alike to every loss are decoded together, without the others. Each flagged
//! record is decoded alone: a loss lies at its edges, not within it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use anyhow::Result;

use crate::compare::{Coverage, Decoded};
use crate::records::{AuxRecord, Sighting, TRUNCATED};

/// Counts the gaps in `whole` that no flagged record accounts for.
pub fn unflagged_gaps(
    whole: &Decoded,
    records: &[AuxRecord],
    sightings: &[Sighting],
    decode_alone: impl Fn(&[usize]) -> Result<Decoded>,
) -> Result<u64> {
    let timeline = Timeline::new(records, sightings);
    let losses = timeline.losses(&whole.walkers.iter().map(|walker| walker.tid).collect());
    if whole.gaps() == 0 || losses.is_empty() {
        return Ok(whole.gaps());
    }
    let mut parts = Vec::new();
    for (sides, group) in timeline.groups(&losses) {
        parts.push((sides, decode_alone(&group)?));
    }

    let mut unflagged = 0;
    for (number, walker) in whole.walkers.iter().enumerate() {
        let mut gaps = walker.gaps.clone();
        for (index, loss) in losses.iter().enumerate() {
            if !loss.victims.contains(&walker.tid) {
                continue;
            }
            let (mut excused, mut kept) = (0..walker.executed, None);
            for (sides, part) in &parts {
                match (sides[index], part.walkers[number].extent()) {
                    (Side::Before, Some(seen)) => excused.start = excused.start.max(seen.end),
                    (Side::After, Some(seen)) => excused.end = excused.end.min(seen.start),
                    (Side::Own, seen) => kept = seen,
                    _ => {}
                }
            }
            gaps.retain(|gap| {
                let is_at_edge = |kept| timeline.is_at_edge(loss, kept, walker, gap);
                let is_near = excused.start <= gap.start && gap.end <= excused.end;
                !(is_near && kept.as_ref().is_none_or(is_at_edge))
            });
        }
        unflagged += gaps.len() as u64;
    }
    Ok(unflagged)
}

/// Where the trace of a record lies against a loss.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Before,
    /// It is the flagged record.
    Own,
    Unknown,
    After,
}

/// What one flagged record stands for.
struct Loss {
    /// The index of that record.
    flagged: usize,
    /// The last record of the same sink before the loss.
    previous: Option<usize>,
    /// The first record of the same sink after it.
    resumed: Option<usize>,
    /// The walkers whose trace it may have hit.
    victims: BTreeSet<i32>,
    /// The time for which they fed that sink.
    exposure: RangeInclusive<u64>,
}

/// The records in the order of their commits. Those of one sink follow each other; those of
/// different sinks overlap in time.
struct Timeline<'a> {
    records: &'a [AuxRecord],
    /// For each record, the one before it from the same sink.
    previous: Vec<Option<usize>>,
    sightings: &'a [Sighting],
}

impl<'a> Timeline<'a> {
    fn new(records: &'a [AuxRecord], sightings: &'a [Sighting]) -> Self {
        let mut latest = BTreeMap::new();
        let previous = (records.iter().enumerate())
            .map(|(index, record)| latest.insert(record.private_to(), index))
            .collect();
        Self {
            records,
            previous,
            sightings,
        }
    }

    fn losses(&self, walkers: &BTreeSet<i32>) -> Vec<Loss> {
        let flagged = (0..self.records.len()).filter(|&index| self.records[index].is_flagged());
        let losses = flagged.map(|flagged| {
            let record = &self.records[flagged];
            // TRUNCATED disables an event, whatever the sink goes on to deliver to other rings.
            let own_ring_only = record.flags & TRUNCATED != 0 || record.private_to().is_some();
            let resumed = (flagged + 1..self.records.len()).find(|&index| {
                let later = &self.records[index];
                later.size > 0 && (later.ring == record.ring || !own_ring_only)
            });
            self.narrow(Loss {
                flagged,
                previous: self.previous[flagged],
                resumed,
                victims: walkers.clone(),
                exposure: 0..=u64::MAX,
            })
        });
        losses.filter(|loss| !loss.victims.is_empty()).collect()
    }

    /// A CPU's own sink can lose a thread's trace only while the thread is on that CPU.
    fn narrow(&self, loss: Loss) -> Loss {
        let cpu = self.records[loss.flagged].private_to();
        let Some(cpu) = cpu.filter(|_| !self.sightings.is_empty()) else {
            return loss;
        };
        let meanwhile =
            self.time(loss.previous).unwrap_or(0)..=self.time(loss.resumed).unwrap_or(u64::MAX);
        let is_exposed = |seen: &&Sighting| {
            seen.cpu.unwrap_or(cpu) == cpu
                && meanwhile.contains(&seen.time)
                && loss.victims.contains(&seen.tid)
        };
        let exposed = self.sightings.iter().filter(is_exposed);
        let times = exposed.clone().map(|seen| seen.time);
        Loss {
            victims: exposed.map(|seen| seen.tid).collect(),
            exposure: times.clone().min().unwrap_or(0)..=times.max().unwrap_or(u64::MAX),
            ..loss
        }
    }

    fn time(&self, index: Option<usize>) -> Option<u64> {
        self.records[index?].time
    }

    fn side(&self, index: usize, loss: &Loss) -> Side {
        let is_same_sink =
            self.records[index].private_to() == self.records[loss.flagged].private_to();
        // Of another sink's record, only the commit before it tells when it began.
        let began = match is_same_sink {
            true => Some(index),
            false => self.previous[index],
        };
        let elsewhere = |index| self.time(index).filter(|_| !is_same_sink);
        let ended_first = elsewhere(Some(index)).is_some_and(|end| end < *loss.exposure.start());
        let began_later = elsewhere(began).is_some_and(|start| start > *loss.exposure.end());
        if index == loss.flagged {
            Side::Own
        } else if ended_first || Some(index) <= loss.previous {
            Side::Before
        } else if began_later || (loss.resumed.is_some() && began >= loss.resumed) {
            Side::After
        } else {
            Side::Unknown
        }
    }

    /// Whether `tid` made more than one visit to the CPU of a per-CPU sink while that could lose
    /// trace, so that all of one may be missing.
    fn may_hide_a_visit(&self, loss: &Loss, tid: i32) -> bool {
        let record = &self.records[loss.flagged];
        let Some(committed) = record.time.filter(|_| !self.sightings.is_empty()) else {
            return true;
        };
        let mut seen = Vec::from_iter(self.sightings.iter().filter(|seen| seen.tid == tid));
        seen.sort_by_key(|seen| seen.time);
        let visits = seen.chunk_by(|one, next| one.cpu == next.cpu);
        let exposed = visits.filter(|visit| {
            let (came, left) = (visit[0].time, visit[visit.len() - 1].time);
            (visit[0].cpu.is_none() || visit[0].cpu == record.ring)
                && Some(left) > self.time(loss.previous)
                && (came <= committed || left < self.time(loss.resumed).unwrap_or(u64::MAX))
        });
        exposed.count() > 1
    }

    /// Whether `gap` can be at an edge of the flagged record, which holds `kept` of the walker.
    fn is_at_edge(
        &self,
        loss: &Loss,
        kept: &Range<u64>,
        walker: &Coverage,
        gap: &Range<u64>,
    ) -> bool {
        let is_within = kept.start < gap.start && gap.end < kept.end;
        let [before, after] = walker.cpus_around(gap);
        match self.records[loss.flagged].private_to() {
            // Each source of a shared sink has an edge of its own: its first sync.
            None => !is_within || before != after,
            ring => {
                let is_in_ring = before == ring || after == ring;
                !is_within && (is_in_ring || self.may_hide_a_visit(loss, walker.tid))
            }
        }
    }

    /// The records with trace in the file, by their side of each loss. perf crashes if it finds the
    /// trace of none.
    fn groups(&self, losses: &[Loss]) -> BTreeMap<Vec<Side>, Vec<usize>> {
        let mut groups: BTreeMap<Vec<Side>, Vec<usize>> = BTreeMap::new();
        for (index, record) in self.records.iter().enumerate() {
            if record.size > 0 && !record.is_absent {
                let sides = losses.iter().map(|loss| self.side(index, loss));
                groups.entry(sides.collect()).or_default().push(index);
            }
        }
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::follow::Run;
    use crate::records::{PARTIAL, RAW};

    const TID: i32 = 7;
    const NOTHING: Range<u64> = 0..0;

    /// Each record is its ring, its flags, and what it holds of a walker's 100 instructions.
    /// The nth is committed at time 10 n.
    fn count(format: u64, list: &[(u32, u64, Range<u64>)], sightings: &[(u32, u64)]) -> u64 {
        let whole = |(ring, flags, run): &(u32, u64, Range<u64>)| {
            (*ring, *flags, vec![(*ring, run.clone())])
        };
        count_runs(format, &Vec::from_iter(list.iter().map(whole)), sightings)
    }

    /// A ring, flags, and runs with their CPUs.
    type Record = (u32, u64, Vec<(u32, Range<u64>)>);

    fn count_runs(format: u64, list: &[Record], sightings: &[(u32, u64)]) -> u64 {
        let records = (1..).zip(list).map(|(number, (ring, flags, _))| {
            let mut record = AuxRecord::default();
            (record.ring, record.flags) = (Some(*ring), format | flags);
            (record.size, record.time) = (4096, Some(10 * number));
            record
        });
        let sightings = sightings.iter().map(|&(cpu, time)| Sighting {
            tid: TID,
            cpu: Some(cpu),
            time,
        });
        let decode = |chosen: &[usize]| {
            let runs = chosen.iter().flat_map(|&index| &list[index].2);
            let mut runs = Vec::from_iter(runs.map(|(cpu, run)| Run {
                start: run.start,
                end: run.end,
                first_cpu: *cpu,
                last_cpu: *cpu,
            }));
            runs.retain(|run| run.start < run.end);
            runs.sort_by_key(|run| run.start);
            let starts = runs.iter().map(|run| run.start).chain([100]);
            let ends = [0].into_iter().chain(runs.iter().map(|run| run.end));
            let gaps = ends.zip(starts).map(|(start, end)| start..end);
            let walker = Coverage {
                tid: TID,
                executed: 100,
                gaps: gaps.filter(|gap| !gap.is_empty()).collect(),
                runs,
                ..Coverage::default()
            };
            Ok(Decoded {
                walkers: vec![walker],
                ..Decoded::default()
            })
        };
        let whole = decode(&Vec::from_iter(0..list.len())).unwrap();
        let (records, sightings) = (Vec::from_iter(records), Vec::from_iter(sightings));
        unflagged_gaps(&whole, &records, &sightings, decode).unwrap()
    }

    #[test]
    fn no_flag_excuses_a_gap_within_a_record() {
        let with = |format, cpu| {
            let list = [
                (0, PARTIAL, vec![(0, 0..20)]),
                (0, PARTIAL, vec![(0, 30..40), (cpu, 50..60)]),
                (0, PARTIAL, vec![(0, 70..100)]),
            ];
            count_runs(format, &list, &[])
        };
        assert_eq!([with(0, 0), with(RAW, 0)], [1, 1]);
        // The walker has moved to a source that has not sent a sync yet.
        assert_eq!(with(0, 1), 0);
    }

    #[test]
    fn a_per_cpu_flag_excuses_no_gap_in_another_ring() {
        let list = [
            (1, 0, 0..10),
            (1, PARTIAL, 15..20),
            (0, 0, 20..30),
            (0, 0, 40..50),
            (1, 0, 50..100),
        ];
        assert_eq!(count(RAW, &list, &[(1, 20), (0, 25), (0, 40), (1, 50)]), 1);
        // A visit to the flagged ring's CPU has left no record.
        let visit = [(1, 20), (0, 25), (1, 32), (0, 40), (1, 50)];
        assert_eq!(count(RAW, &list, &visit), 0);
    }

    #[test]
    fn partial_excuses_only_its_own_edges() {
        let with = |flags| {
            let list = [
                (0, 0, 0..10),
                (1, 0, 20..30),
                (0, flags, 40..50),
                (1, 0, 60..70),
                (0, 0, 80..100),
            ];
            count(0, &list, &[])
        };
        assert_eq!((with(0), with(PARTIAL)), (4, 2));
    }

    #[test]
    fn truncated_excuses_until_its_ring_resumes() {
        let list = [
            (0, 0, 0..10),
            (0, TRUNCATED, 10..20),
            (1, 0, 30..40),
            (0, 0, 50..60),
            (1, 0, 70..100),
        ];
        assert_eq!(count(0, &list, &[]), 1);
    }

    #[test]
    fn a_per_cpu_flag_excuses_a_gap_between_records_committed_later() {
        let list = [
            (1, 0, 0..10),
            (1, PARTIAL, NOTHING),
            (0, 0, 10..20),
            (1, 0, 30..100),
        ];
        assert_eq!(count(RAW, &list, &[(1, 15)]), 0);
        assert_eq!(count(0, &list, &[(1, 15)]), 1);
    }

    #[test]
    fn a_per_cpu_flag_excuses_nothing_earlier_or_later() {
        let list = [
            (0, 0, 0..10),
            (0, 0, 20..30),
            (1, 0, NOTHING),
            (1, PARTIAL, NOTHING),
            (1, 0, NOTHING),
            (0, 0, 40..50),
            (0, 0, 50..60),
            (0, 0, 70..100),
        ];
        assert_eq!(count(RAW, &list, &[(1, 35)]), 2);
    }

    #[test]
    fn a_per_cpu_flag_excuses_only_threads_that_were_on_its_cpu() {
        let list = [
            (1, 0, NOTHING),
            (0, 0, 0..10),
            (1, PARTIAL, NOTHING),
            (0, 0, 20..100),
            (1, 0, NOTHING),
        ];
        assert_eq!(count(RAW, &list, &[(1, 25)]), 0);
        assert_eq!(count(RAW, &list, &[(0, 25)]), 1);
        assert_eq!(count(RAW, &list, &[(1, 5), (1, 55)]), 1);
        assert_eq!(count(RAW, &list, &[]), 0);
    }

    #[test]
    fn the_last_record_of_a_cpu_excuses_nothing_after_the_thread_has_left() {
        let list = [
            (0, 0, NOTHING),
            (1, 0, 0..10),
            (1, PARTIAL, 10..20),
            (0, 0, 25..30),
            (0, 0, 30..40),
            (0, 0, 50..60),
            (0, 0, 70..100),
        ];
        assert_eq!(count(RAW, &list, &[(1, 30), (0, 35)]), 2);
    }

    #[test]
    fn the_first_record_of_a_cpu_excuses_nothing_before_the_thread_came() {
        let list = [
            (0, 0, 0..10),
            (0, 0, 20..30),
            (1, PARTIAL, 40..50),
            (1, 0, 50..100),
        ];
        assert_eq!(count(RAW, &list, &[(0, 20), (1, 25)]), 1);
    }
}
