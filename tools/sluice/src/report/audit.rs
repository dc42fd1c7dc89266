// SPDX-License-Identifier: GPL-2.0

//! The second pass: judges each record, in the order in which the driver committed them.

use std::cell::RefCell;
use std::collections::btree_map::{BTreeMap, Entry};
use std::mem;
use std::ops::Range;

use anyhow::Result;

use super::counts::Counts;
use super::event::{Aux, Event, Ring};
use super::framing;
use super::input::Input;
use super::opencsd::{Decoder, OpenCsd};
use super::stream::{is_padding, Stream};
use super::survey::Survey;
use super::timeline::Timeline;

/// Returns the counts of each CPU that had a part in the recording.
pub fn run(input: &Input, survey: &Survey) -> Result<(BTreeMap<u32, Counts>, Timeline)> {
    let library = OpenCsd::load()?;
    let streams = survey.sources.keys().map(|&cpu| (cpu, RefCell::default()));
    let streams = streams.collect();
    let mut audit = Audit {
        input,
        survey,
        library: &library,
        streams: &streams,
        decoders: BTreeMap::new(),
        covered: BTreeMap::new(),
        cpus: BTreeMap::new(),
        timeline: Timeline::new(survey.axis),
    };

    // perf reads its rings in turn, so a record may be older than one that it wrote before. It
    // is never older than those of the round before last.
    let mut waiting: Vec<Aux> = Vec::new();
    let mut settled = None;
    let mut lost_in_all = (0, 0u64);
    framing::walk(input, |event| {
        match event {
            Event::Aux(aux) => waiting.push(aux),
            Event::Round => {
                waiting.sort_by_key(|aux| aux.origin.time);
                let ready = waiting.partition_point(|aux| aux.origin.time <= settled);
                settled = waiting.last().and_then(|aux| aux.origin.time).max(settled);
                waiting
                    .drain(..ready)
                    .try_for_each(|aux| audit.record(&aux))?;
            }
            Event::Lost { origin, records } => {
                audit.timeline.mark(origin.time);
                let lost = &mut audit.cpus.entry(origin.cpu).or_default().lost_records;
                *lost = lost.saturating_add(records);
            }
            Event::LostInAll { origin, records } => {
                lost_in_all = (origin.cpu, lost_in_all.1.saturating_add(records));
            }
            _ => {}
        }
        Ok(())
    })?;
    audit.count_unannounced(lost_in_all);
    waiting.sort_by_key(|aux| aux.origin.time);
    waiting.iter().try_for_each(|aux| audit.record(aux))?;
    audit.check_tails()?;
    audit.cpus.retain(|_, counts| *counts != Counts::default());
    Ok((audit.cpus, audit.timeline))
}

/// Whose trace a record can hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origins {
    /// That of every CPU which feeds this sink, in formatter frames.
    Sink(Option<u32>),
    Cpu(u32),
}

struct Audit<'a> {
    input: &'a Input,
    survey: &'a Survey,
    library: &'a OpenCsd,
    streams: &'a BTreeMap<u32, RefCell<Stream>>,
    decoders: BTreeMap<Origins, Decoder<'a>>,
    /// For each ring, where its last record ended, and on which CPU.
    covered: BTreeMap<Ring, (u64, u32)>,
    cpus: BTreeMap<u32, Counts>,
    timeline: Timeline,
}

impl Audit<'_> {
    fn record(&mut self, aux: &Aux) -> Result<()> {
        let cpu = aux.origin.cpu;
        let origins = match aux.has(Aux::RAW) {
            true => Origins::Cpu(cpu),
            false => Origins::Sink(self.survey.sources.get(&cpu).map(|source| source.sink)),
        };
        let trace = self.survey.locate(aux);
        let mut counts = Counts {
            records: 1,
            unflagged_records: (!aux.has(Aux::TRUNCATED | Aux::PARTIAL | Aux::COLLISION)).into(),
            truncated_records: aux.has(Aux::TRUNCATED).into(),
            partial_records: aux.has(Aux::PARTIAL).into(),
            collision_records: aux.has(Aux::COLLISION).into(),
            bytes: trace
                .as_ref()
                .map_or(aux.size, |trace| trace.end - trace.start),
            ..Counts::default()
        };
        if aux.has(Aux::OVERWRITE) {
            if trace.is_none() {
                // Overwritten before a snapshot was taken, as the user asked.
                self.timeline
                    .add(origins, aux.origin.time, &Counts::default());
                return Ok(());
            }
        } else if aux.size > 0 {
            let ring = self.survey.ring_of(aux.origin);
            let end = aux.offset.saturating_add(aux.size);
            let (covered, _) = self.covered.insert(ring, (end, cpu)).unwrap_or_default();
            let missing = if trace.is_none() { aux.size } else { 0 };
            let unowned = self.trace_in(ring, covered..aux.offset)?;
            counts.unmatched_bytes = unowned.saturating_add(missing);
        }

        // A snapshot begins wherever its size says, and so before a sync.
        let is_cut =
            |trace: &Range<u64>| aux.has(Aux::OVERWRITE) && self.survey.begins_chunk(aux, trace);
        let counts_skips = !trace.as_ref().is_some_and(is_cut);
        if let Some(trace) = trace {
            counts.skipped_bytes = self.decode(origins, trace)? * u64::from(counts_skips);
        }
        self.cpus.entry(cpu).or_default().add(&counts);
        for (&cpu, stream) in self.streams {
            let mut stream = stream.borrow_mut();
            let mut found = mem::take(&mut stream.counts);
            found.skipped_bytes *= u64::from(counts_skips);
            self.cpus.entry(cpu).or_default().add(&found);
            counts.add(&found);
            // Without times, nothing says in which order the records of different rings belong.
            if aux.origin.time.is_none() && self.survey.chunks.len() > 1 {
                stream.last_timestamp = None;
            }
        }
        self.timeline.add(origins, aux.origin.time, &counts);
        Ok(())
    }

    /// Returns how many bytes were skipped without reaching the stream of any CPU.
    fn decode(&mut self, origins: Origins, trace: Range<u64>) -> Result<u64> {
        let decoder = match self.decoders.entry(origins) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let sources = self.survey.sources.iter().zip(self.streams.values());
                let sources = sources.filter_map(|((&cpu, source), stream)| {
                    let own = [Origins::Cpu(cpu), Origins::Sink(Some(source.sink))];
                    own.contains(&origins).then_some((source.unit, stream))
                });
                let formatted = matches!(origins, Origins::Sink(_));
                entry.insert(Decoder::new(self.library, formatted, sources)?)
            }
        };
        self.input.blocks(trace, |block| decoder.feed(block))?;
        Ok(decoder.finish())
    }

    /// How much trace the file has for `range` of `ring`, which no record covers. Drivers may pad
    /// a ring between records.
    fn trace_in(&self, ring: Ring, range: Range<u64>) -> Result<u64> {
        let chunks = self.survey.chunks_of(ring);
        let first = chunks.partition_point(|chunk| chunk.end() <= range.start);
        let mut found = 0;
        for chunk in chunks[first..]
            .iter()
            .take_while(|chunk| chunk.offset < range.end)
        {
            self.input.blocks(chunk.in_file(&range), |block| {
                found += if is_padding(block) {
                    0
                } else {
                    block.len() as u64
                };
            })?;
        }
        Ok(found)
    }

    /// The kernel announces a loss with the next record that fits, so not one at the very end.
    fn count_unannounced(&mut self, (cpu, lost_in_all): (u32, u64)) {
        let announced = self.cpus.values().map(|counts| counts.lost_records);
        let unannounced = announced.fold(lost_in_all, u64::saturating_sub);
        self.cpus.entry(cpu).or_default().lost_records += unannounced;
    }

    /// Looks for trace after each ring's last record.
    fn check_tails(&mut self) -> Result<()> {
        for &ring in self.survey.chunks.keys().filter(|_| !self.survey.snapshot) {
            let (end, cpu) = match (self.covered.get(&ring), ring) {
                (Some(&last), _) => last,
                (None, Ring::Cpu(cpu)) => (0, cpu),
                (None, Ring::Thread(_)) => (0, 0),
            };
            let counts = Counts {
                unmatched_bytes: self.trace_in(ring, end..u64::MAX)?,
                ..Counts::default()
            };
            self.cpus.entry(cpu).or_default().add(&counts);
        }
        Ok(())
    }
}
