// SPDX-License-Identifier: GPL-2.0

//! The records of the newest trace in a snapshot's rings, and where to cut those.
//!
//! A thread's history has no hole if, of any two of its records, the later is kept with the
//! earlier. That holds for a cut at one time, as long as the records of a thread are committed in
//! the order in which it ran. They are on one sink, and on a sink for each CPU if each is one
//! thread's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use sluice_trace::file::{Aux, Event, Record};

use super::past::Past;

/// An ETR moves a ring's contents by a multiple of this, when it commits them again.
const BLOCK: u64 = 4096;

/// A shared sink is already taking the next chunk while it commits one. So what runs at some time
/// is in one of the next two records.
const SHARED_COMMITS: usize = 2;

pub struct History {
    /// How much trace to keep.
    size: u64,
    /// By time, and then as they came.
    recent: BTreeMap<(u64, u64), Record>,
    count: u64,
    /// How much trace those have.
    bytes: u64,
    past: Past,
    /// Some trace is older than any in `recent`.
    has_dropped: bool,
    /// By CPU, its sink and its trace ID.
    sources: BTreeMap<u32, (u32, u8)>,
    /// For each ring, where its last record ends, and how far its contents have moved since.
    ends: BTreeMap<u32, (u64, u64)>,
    /// The time of the newest record.
    pub newest: u64,
    /// How many records the data rings had lost before any in `recent`.
    old_losses: u64,
    /// When a breakpoint was first hit, and by which thread.
    pub hit: Option<(u64, u32)>,
}

/// What a file gets.
pub struct Cut {
    /// In order. Each `PERF_RECORD_AUX` has the offset that its ring has now.
    pub records: Vec<Record>,
    /// How much trace they have.
    pub bytes: u64,
    /// Less than three quarters of the size is left, or nothing from before the event.
    pub is_short: bool,
    /// How many records the data rings had lost before these.
    pub old_losses: u64,
}

fn aux_of(record: &Record) -> Option<Aux> {
    match record.event() {
        Ok(Some(Event::Aux(aux))) => Some(aux),
        _ => None,
    }
}

fn lost_by(record: &Record) -> u64 {
    match record.event() {
        Ok(Some(Event::Lost { records, .. })) => records,
        _ => 0,
    }
}

impl History {
    pub fn new(size: u64) -> Self {
        Self {
            size,
            recent: BTreeMap::new(),
            count: 0,
            bytes: 0,
            past: Past::default(),
            has_dropped: false,
            sources: BTreeMap::new(),
            ends: BTreeMap::new(),
            newest: 0,
            old_losses: 0,
            hit: None,
        }
    }

    /// Takes each ring's records in order. The AUX rings have `ring_size` bytes.
    pub fn add(&mut self, record: Record, ring_size: u64) -> Result<()> {
        let time = record.time();
        self.newest = self.newest.max(time);
        match record.event()? {
            Some(Event::TraceId { cpu, sink, id }) => {
                self.sources.insert(cpu, (sink, id));
                return Ok(());
            }
            Some(Event::Aux(aux)) => {
                let (end, moved) = self.ends.entry(aux.origin.cpu).or_default();
                if aux.size == ring_size {
                    *moved += (aux.offset - *end) / BLOCK * BLOCK;
                    return Ok(());
                }
                *end = aux.offset;
                self.bytes += aux.size;
            }
            Some(_) => {}
            None => {
                let hit = record.is_sample().then(|| (time, record.task().tid));
                self.hit = self.hit.into_iter().chain(hit).min();
                return Ok(());
            }
        }
        self.count += 1;
        self.recent.insert((time, self.count), record);
        Ok(())
    }

    /// Drops what no cut from now on can need.
    pub fn trim(&mut self) -> Result<()> {
        // A switch between tasks makes four records, and rarely under 32 bytes of trace.
        let most_records = self.size as usize / 8 + (64 << 10);
        // A signal may have come before the newest records.
        let mut excess = self.bytes.saturating_sub(2 * self.size);
        let mut last = None;
        for (index, (&key, record)) in self.recent.iter().enumerate() {
            let size = aux_of(record).map_or(0, |aux| aux.size);
            let is_too_many = self.recent.len() - index > most_records;
            if size > excess && !is_too_many {
                break;
            }
            excess = excess.saturating_sub(size);
            last = (size > 0 || is_too_many).then_some(key).or(last);
        }
        last.map_or(Ok(()), |key| self.drop_through(key))
    }

    fn drop_through(&mut self, last: (u64, u64)) -> Result<()> {
        while let Some(entry) = self
            .recent
            .first_entry()
            .filter(|entry| *entry.key() <= last)
        {
            let record = entry.remove();
            let size = aux_of(&record).map_or(0, |aux| aux.size);
            (self.bytes, self.has_dropped) = (self.bytes - size, self.has_dropped || size > 0);
            self.old_losses += lost_by(&record);
            self.past.add(record)?;
        }
        Ok(())
    }

    fn sink(&self, cpu: u32) -> Option<u32> {
        self.sources.get(&cpu).map(|&(sink, _)| sink)
    }

    fn is_shared(&self, cpu: u32) -> bool {
        (self.sources.keys()).any(|&other| other != cpu && self.sink(other) == self.sink(cpu))
    }

    /// Whether any sink has had the trace of several CPUs.
    pub fn has_shared_sink(&self) -> bool {
        self.sources.keys().any(|&cpu| self.is_shared(cpu))
    }

    /// Whether a thread that has moved between sinks can have a hole all the same.
    pub fn has_unordered_sinks(&self) -> bool {
        let sinks = BTreeSet::from_iter(self.sources.values().map(|(sink, _)| sink));
        sinks.len() > 1 && self.has_shared_sink()
    }

    /// Whether a shared sink is sure to have committed all that ran until `time`.
    pub fn reaches(&self, time: u64) -> bool {
        let later = self.recent.range((time, 0)..);
        later.filter_map(|(_, record)| aux_of(record)).count() >= SHARED_COMMITS
    }

    /// Drops the trace that began after `end`, and all that follows the last which did not.
    fn drop_after(&mut self, end: u64) {
        let (mut commits, mut later) = (BTreeMap::new(), self.recent.split_off(&(end, 0)));
        later.retain(|_, record| match record.event() {
            Ok(Some(Event::Aux(Aux { origin, .. }))) => {
                let count = commits.entry(self.sink(origin.cpu)).or_insert(0);
                *count += 1;
                *count
                    <= if self.is_shared(origin.cpu) {
                        SHARED_COMMITS
                    } else {
                        1
                    }
            }
            Ok(Some(Event::Started(origin, _))) if !self.is_shared(origin.cpu) => {
                commits.insert(self.sink(origin.cpu), 1);
                false
            }
            _ => true,
        });
        let last = later.iter().rfind(|(_, record)| aux_of(record).is_some());
        let last = last.map(|(&key, _)| key);
        // A loss is told of only after it is over.
        later.retain(|&key, record| Some(key) <= last || lost_by(record) > 0);
        self.recent.append(&mut later);
    }

    /// Keeps what ran during the times at which the `event` may have come, and the size before
    /// those. The ring of a CPU is intact from `oldest(cpu)` on.
    pub fn cut(mut self, event: Range<u64>, oldest: impl Fn(u32) -> u64) -> Result<Cut> {
        self.drop_after(event.end);
        let (mut bytes, mut before, mut last_dropped) = (0, 0, None);
        for (&key, record) in self.recent.iter_mut().rev() {
            let Some(mut aux) = aux_of(record) else {
                continue;
            };
            let cpu = aux.origin.cpu;
            aux.offset += self.ends[&cpu].1;
            if before >= self.size || (aux.size > 0 && aux.offset - aux.size < oldest(cpu)) {
                last_dropped = Some(key);
                break;
            }
            bytes += aux.size;
            before += if key.0 < event.start { aux.size } else { 0 };
            *record = Record::of_aux(record.task().pid, aux);
        }
        last_dropped.map_or(Ok(()), |key| self.drop_through(key))?;
        let sources = self.sources.iter();
        let sources = sources.map(|(&cpu, &(sink, id))| Record::of_trace_id(cpu, sink, id));
        Ok(Cut {
            records: (self.past.records().chain(sources))
                .chain(self.recent.into_values())
                .collect(),
            bytes,
            old_losses: self.old_losses,
            is_short: self.has_dropped && (before == 0 || bytes < self.size / 4 * 3),
        })
    }
}
