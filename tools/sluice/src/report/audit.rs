// SPDX-License-Identifier: GPL-2.0

//! The second pass: judges each record, in the order in which the driver committed them.

use std::cell::RefCell;
use std::collections::btree_map::{BTreeMap, Entry};
use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use anyhow::Result;
use sluice_trace::etm::is_padding;
use sluice_trace::file::{self, limits, Aux, Event, Input, Origin, Ring, Sorter};
use sluice_trace::opencsd::{Decoder, OpenCsd};

use super::counts::Counts;
use super::holes::{History, Holes};
use super::stream::Stream;
use super::survey::Survey;
use super::threads::Threads;
use super::ties::Ties;
use super::timeline::Timeline;

/// What the trace has shown.
pub struct Outcome {
    /// The counts of each CPU that had a part in the recording.
    pub cpus: BTreeMap<u32, Counts>,
    pub total: Counts,
    /// For each count that shows loss, when a record first did, if that is known.
    pub first_losses: BTreeMap<&'static str, u64>,
    pub threads: Threads,
    pub ties: Ties,
    /// For each process that has run code outside its known mappings, one such page.
    pub unmapped: BTreeMap<u32, u64>,
    pub timeline: Timeline,
    /// For how long the trace in a snapshot recording ran.
    pub kept_ns: u64,
    /// Each record ends as Sluice's do, so whatever the sink lost has a flag.
    pub is_from_sluice: bool,
    /// The CPUs that have a record without frames, and whether any has frames.
    pub raw_cpus: BTreeSet<u32>,
    pub has_frames: bool,
    /// It has trace, but what says from which CPUs is in another file.
    pub is_unreadable: bool,
}

pub fn run(input: &Input, survey: &Survey) -> Result<Outcome> {
    let library = OpenCsd::load()?;
    let streams = (survey.sources.iter())
        .map(|(&cpu, source)| (cpu, RefCell::new(Stream::new(source.unit.thread_ids()))));
    let streams = streams.collect();
    let mut audit = Audit {
        input,
        survey,
        library: &library,
        streams: &streams,
        decoders: BTreeMap::new(),
        covered: BTreeMap::new(),
        holes: Holes::default(),
        ends_as_sluice: None,
        last_times: BTreeMap::new(),
        kept_until: 0,
        found: Outcome {
            cpus: BTreeMap::new(),
            total: Counts::default(),
            first_losses: BTreeMap::new(),
            threads: Threads::default(),
            ties: Ties::default(),
            unmapped: BTreeMap::new(),
            timeline: Timeline::new(survey.axis),
            kept_ns: 0,
            is_from_sluice: false,
            raw_cpus: BTreeSet::new(),
            has_frames: false,
            is_unreadable: false,
        },
    };

    let mut sorter = Sorter::default();
    let mut lost_in_all = (0, 0u64);
    file::walk(input, |event| {
        match event {
            Event::Aux(aux) => sorter
                .add(aux.origin.time, aux)
                .try_for_each(|aux| audit.record(&aux))?,
            Event::Round => sorter.end_round().try_for_each(|aux| audit.record(&aux))?,
            Event::Lost { origin, records } => {
                audit.found.timeline.mark(origin.time);
                let counts = Counts {
                    lost_records: records,
                    ..Counts::default()
                };
                audit.count(origin.cpu, origin.time, &counts)?;
            }
            Event::LostInAll { origin, records } => {
                lost_in_all = (origin.cpu, lost_in_all.1.saturating_add(records));
            }
            _ => {}
        }
        Ok(())
    })?;
    audit.count_unannounced(lost_in_all);
    sorter.finish().try_for_each(|aux| audit.record(&aux))?;
    audit.check_tails()?;
    audit.found.is_from_sluice = audit.ends_as_sluice == Some(true);
    audit.check_starts();
    let mut found = audit.found;
    let has_skipped = found.cpus.values().any(|counts| counts.skipped_bytes > 0);
    let mut nameless = (found.cpus.iter()).filter(|(cpu, _)| !survey.sources.contains_key(cpu));
    found.is_unreadable = survey.is_continuation
        || nameless.any(|(cpu, counts)| counts.bytes > 0 && survey.units.contains_key(cpu))
        || (!survey.has_trace_ids && !found.threads.has_code() && found.has_frames && has_skipped);
    for counts in found.cpus.values_mut().filter(|_| found.is_unreadable) {
        (
            counts.skipped_bytes,
            counts.unreachable_starts,
            counts.missing_starts,
        ) = (0, 0, 0);
    }
    found.cpus.retain(|_, counts| *counts != Counts::default());
    found
        .cpus
        .values()
        .for_each(|counts| found.total.add(counts));
    Ok(found)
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
    holes: Holes,
    /// Whether every whole record so far does.
    ends_as_sluice: Option<bool>,
    /// When each sink had its last record.
    last_times: BTreeMap<Origins, u64>,
    /// The end of the time that is counted as kept.
    kept_until: u64,
    found: Outcome,
}

impl Audit<'_> {
    fn count(&mut self, cpu: u32, time: Option<u64>, counts: &Counts) -> Result<()> {
        self.found.cpus.entry(cpu).or_default().add(counts);
        if let Some(offset) = self.survey.axis.offset(time) {
            for name in counts.losses() {
                self.found.first_losses.entry(name).or_insert(offset);
            }
        }
        limits::CPUS.check(self.found.cpus.len())
    }

    fn record(&mut self, aux: &Aux) -> Result<()> {
        let Origin { cpu, time, .. } = aux.origin;
        let origins = match aux.has(Aux::RAW) {
            true => Origins::Cpu(cpu),
            false => Origins::Sink(self.survey.sources.get(&cpu).map(|source| source.sink)),
        };
        self.count(cpu, time, &Counts::default())?;
        let located = self.survey.rings.locate(aux);
        let is_flagged = aux.is_flagged();
        let mut counts = Counts {
            records: 1,
            unflagged_records: (!is_flagged).into(),
            truncated_records: aux.has(Aux::TRUNCATED).into(),
            partial_records: aux.has(Aux::PARTIAL).into(),
            collision_records: aux.has(Aux::COLLISION).into(),
            bytes: (located.as_ref()).map_or(aux.size, |(_, trace)| trace.end - trace.start),
            ..Counts::default()
        };
        if aux.has(Aux::OVERWRITE) {
            let snapshot = located.as_ref().map(|(chunk, _)| chunk.snapshot);
            counts.snapshot_holes = self
                .follow_snapshot(aux, origins, snapshot, counts.bytes)?
                .into();
            if located.is_none() {
                // Overwritten before a snapshot was taken, as the user asked.
                self.found.timeline.add(origins, time, &Counts::default());
                return Ok(());
            }
        } else if aux.size > 0 {
            let ring = self.survey.rings.ring_of(aux.origin);
            let end = aux.offset.saturating_add(aux.size);
            let (covered, _) = self.covered.insert(ring, (end, cpu)).unwrap_or_default();
            limits::RINGS.check(self.covered.len())?;
            let missing = if located.is_none() { aux.size } else { 0 };
            let unowned = self.trace_in(ring, covered..aux.offset)?;
            counts.unmatched_bytes = unowned.saturating_add(missing);
        }

        let mut is_cut = false;
        let has_trace = located.as_ref().is_some_and(|(_, trace)| !trace.is_empty());
        if let Some((chunk, trace)) = located.filter(|_| has_trace) {
            // A snapshot begins wherever its size says, and so before a sync.
            is_cut = aux.has(Aux::OVERWRITE) && trace.start == chunk.position;
            self.note_format(aux, &trace, is_flagged)?;
            counts.skipped_bytes = self.decode(origins, trace)? * u64::from(!is_cut);
        }
        self.count(cpu, time, &counts)?;
        for (&cpu, stream) in self.streams.iter().filter(|_| has_trace) {
            let mut stream = stream.borrow_mut();
            let mut found = mem::take(&mut stream.counts);
            found.skipped_bytes *= u64::from(!is_cut);
            self.count(cpu, time, &found)?;
            counts.add(&found);
            let ring = self.survey.rings.ring_of(aux.origin);
            for (id, visit) in stream.take_visits() {
                self.found.threads.add(id, (ring, cpu), visit)?;
            }
            for (id, time) in mem::take(&mut stream.edges) {
                self.found.ties.add_edge(id, time, ring);
            }
            for (id, page) in mem::take(&mut stream.pages) {
                let tasks = &self.survey.tasks;
                let pid = self.survey.tid_of(id).map(|tid| tasks.pid_of(tid));
                let unmapped = pid.filter(|&pid| !tasks.is_mapped(pid, page));
                self.found.unmapped.extend(unmapped.map(|pid| (pid, page)));
            }
            // Without times, nothing says in which order the records of different rings belong.
            if time.is_none() && self.survey.rings.chunks.len() > 1 {
                stream.last_timestamp = None;
            }
        }
        self.found.timeline.add(origins, time, &counts);
        Ok(())
    }

    /// Takes a record whose last `kept` bytes are in `snapshot`, if in any. Returns whether a hole
    /// comes before them.
    fn follow_snapshot(
        &mut self,
        aux: &Aux,
        origins: Origins,
        snapshot: Option<u32>,
        kept: u64,
    ) -> Result<bool> {
        if let Some(end) = self.survey.axis.offset(aux.origin.time) {
            let start = self.last_times.insert(origins, end).unwrap_or(0);
            if snapshot.is_some() {
                self.found.kept_ns += end.saturating_sub(start.max(self.kept_until));
                self.kept_until = end.max(self.kept_until);
            }
        }
        let history = match origins {
            Origins::Sink(sink) => History::Sink(sink),
            Origins::Cpu(_) => History::Thread(aux.origin.tid),
        };
        if kept < aux.size {
            self.holes.add(history, None)?;
        }
        // Each CPU has an idle task of its own.
        Ok(aux.size > 0 && history != History::Thread(0) && self.holes.add(history, snapshot)?)
    }

    fn note_format(&mut self, aux: &Aux, trace: &Range<u64>, is_flagged: bool) -> Result<()> {
        let trailer: &[u8] = match aux.has(Aux::RAW) {
            true => {
                self.found.raw_cpus.insert(aux.origin.cpu);
                &[0x70]
            }
            false => {
                self.found.has_frames = true;
                &1u128.to_le_bytes()
            }
        };
        // What a TRBE has cut short gets no trailer.
        if self.ends_as_sluice != Some(false) && !(is_flagged && aux.has(Aux::RAW)) {
            let mut end = vec![0; trailer.len().min((trace.end - trace.start) as usize)];
            self.input.read_at(trace.end - end.len() as u64, &mut end)?;
            self.ends_as_sluice = Some(end == trailer);
        }
        Ok(())
    }

    /// Looks for the starts of a source that have left no trace.
    fn check_starts(&mut self) {
        let survey = self.survey;
        // Only a shared sink drops a start. Sluice drops the syncs of a task that it throttles, and
        // flags all else. Filters and pauses may keep a source from sending any. And a flag already
        // tells of a loss.
        let counts_syncs = self.found.has_frames
            && self.found.threads.has_code()
            && !(self.found.is_from_sluice
                || survey.snapshot
                || survey.attributes.starts_paused
                || survey.is_filtered
                || self.found.cpus.values().any(Counts::shows_loss));
        for (&cpu, &starts) in &survey.starts {
            let counts = self.found.cpus.entry(cpu).or_default();
            match self.streams.get(&cpu) {
                None if counts.is_refused() => {}
                None => counts.unreachable_starts = starts,
                Some(stream) if counts_syncs && !self.found.raw_cpus.contains(&cpu) => {
                    counts.missing_starts = starts.saturating_sub(stream.borrow().restarts)
                }
                Some(_) => {}
            }
        }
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
        let chunks = self.survey.rings.chunks_of(ring);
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
        let announced = self.found.cpus.values().map(|counts| counts.lost_records);
        let unannounced = announced.fold(lost_in_all, u64::saturating_sub);
        self.found.cpus.entry(cpu).or_default().lost_records += unannounced;
    }

    /// Looks for trace after each ring's last record.
    fn check_tails(&mut self) -> Result<()> {
        for &ring in self
            .survey
            .rings
            .chunks
            .keys()
            .filter(|_| !self.survey.snapshot)
        {
            let (end, cpu) = match (self.covered.get(&ring), ring) {
                (Some(&last), _) => last,
                (None, Ring::Cpu(cpu)) => (0, cpu),
                (None, Ring::Thread(_)) => (0, 0),
            };
            let counts = Counts {
                unmatched_bytes: self.trace_in(ring, end..u64::MAX)?,
                ..Counts::default()
            };
            self.found.cpus.entry(cpu).or_default().add(&counts);
        }
        Ok(())
    }
}
