// SPDX-License-Identifier: GPL-2.0

//! The first pass: what must be known before any trace can be judged.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use byteorder::{ByteOrder, LittleEndian};

use super::command::Command;
use super::event::{Aux, Chunk, Event, Origin, Ring};
use super::input::{self, Input};
use super::metadata::{Metadata, Unit};
use super::tasks::Tasks;
use super::timeline::Axis;
use super::{features, framing, limits};

#[derive(Clone, Copy)]
pub struct Source {
    pub unit: Unit,
    pub sink: u32,
}

/// What the trace's event asks for.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub has_no_throttle: bool,
    pub starts_paused: bool,
    /// The `timestamp` term of Linux 7.0 and later. A larger value asks for fewer.
    pub timestamp_interval: u64,
    /// That of earlier kernels, which is only on or off.
    pub has_timestamp_bit: bool,
}

impl Attributes {
    /// Returns the PMU too. `linux-perf-event-reader` keeps neither `config1` nor `aux_action`.
    fn parse(attr: &[u8]) -> (u32, Self) {
        let word = |at: usize| attr.get(at..at + 8).map_or(0, LittleEndian::read_u64);
        let size = word(0) >> 32;
        let attributes = Self {
            has_no_throttle: word(56) & (1 << 63) != 0,
            starts_paused: size >= 120 && word(112) & (1 << 32) != 0,
            timestamp_interval: (word(8) >> 4) & 0xf,
            has_timestamp_bit: word(8) & (1 << 28) != 0,
        };
        (word(0) as u32, attributes)
    }
}

pub struct Survey {
    pub snapshot: bool,
    pub is_compressed: bool,
    /// The trace units are described only after some trace.
    pub is_described_late: bool,
    /// Two parts of the header differ on how many CPUs were online.
    pub has_torn_header: bool,
    /// A ring's first trace is in an earlier file.
    pub is_continuation: bool,
    /// Known only where the file has its command line.
    pub is_filtered: bool,
    pub command: Command,
    pub attributes: Attributes,
    /// The trace unit of each CPU that perf could have used.
    pub units: BTreeMap<u32, Unit>,
    /// Whether the kernel has announced any trace ID.
    pub has_trace_ids: bool,
    /// By CPU. One that never traced may be absent.
    pub sources: BTreeMap<u32, Source>,
    /// How often each CPU's source was to start.
    pub starts: BTreeMap<u32, u64>,
    /// Each ring's chunks, by offset.
    pub chunks: BTreeMap<Ring, Vec<Chunk>>,
    /// The thread to which perf gives any trace that names none.
    pub default_tid: Option<u32>,
    pub tasks: Tasks,
    pub axis: Axis,
}

/// A survey that is under way.
#[derive(Default)]
struct Notes {
    metadata: Option<Metadata>,
    is_compressed: bool,
    is_described_late: bool,
    online_cpus: usize,
    cpus_with_domains: Option<usize>,
    command_line: Vec<String>,
    event_names: Vec<String>,
    /// By PMU.
    attributes: BTreeMap<u32, Attributes>,
    /// The sink and the trace ID of each CPU.
    announced: BTreeMap<u32, (u32, u8)>,
    starts: BTreeMap<u32, u64>,
    chunks: BTreeMap<Ring, Vec<Chunk>>,
    chunk_count: usize,
    /// The number of the last chunk's snapshot, and the index of its ring.
    last_chunk: Option<(u32, u32)>,
    default_tid: Option<u32>,
    tasks: Tasks,
    times: Option<(u64, u64)>,
    records: u64,
}

impl Notes {
    fn time(&mut self, time: Option<u64>) {
        if let Some(time) = time {
            let (first, last) = self.times.unwrap_or((time, time));
            self.times = Some((first.min(time), last.max(time)));
        }
    }

    /// Not every perf stores its command line, but the file shows the options that matter most.
    fn likely_command(&self, snapshot: bool) -> Command {
        let event = self
            .event_names
            .iter()
            .find(|name| name.starts_with("cs_etm/"));
        let mut words = vec!["-e", event.map_or("cs_etm//u", String::as_str)];
        match self.chunks.keys().next() {
            Some(Ring::Thread(_)) => words.push("--per-thread"),
            Some(Ring::Cpu(_)) if self.default_tid.is_none() => words.push("-a"),
            _ => {}
        }
        words.extend(snapshot.then_some("-Se"));
        words.push("PROGRAM");
        Command::default().with(&words)
    }

    fn add(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Info(body) => {
                self.is_described_late |= self.metadata.is_none() && self.chunk_count > 0;
                self.metadata = Some(Metadata::parse(body)?);
            }
            Event::Attributes(attr) => self.attributes.extend([Attributes::parse(attr)]),
            Event::Feature(input::COMMAND_LINE, body) => {
                self.command_line = features::command_line(body)
            }
            Event::Feature(input::EVENT_NAMES, body) => {
                self.event_names = features::event_names(body)
            }
            Event::Feature(input::CPU_COUNTS, body) => {
                self.online_cpus = features::online_cpus(body)
            }
            Event::Feature(input::SCHEDULER_DOMAINS, body) => {
                self.cpus_with_domains = Some(features::cpus_with_domains(body))
            }
            Event::Compressed => self.is_compressed = true,
            Event::TraceId { cpu, sink, id } => drop(self.announced.insert(cpu, (sink, id))),
            Event::Chunk {
                ring,
                index,
                tid,
                mut chunk,
            } => {
                // perf reads the rings in order, each at most once for a snapshot.
                chunk.snapshot = self
                    .last_chunk
                    .map_or(0, |(last, at)| last + u32::from(index <= at));
                self.last_chunk = Some((chunk.snapshot, index));
                self.default_tid = self.default_tid.or(tid);
                self.chunks.entry(ring).or_default().push(chunk);
                self.chunk_count += 1;
                limits::CHUNKS.check(self.chunk_count)?;
                limits::RINGS.check(self.chunks.len())?;
            }
            Event::Started(origin, task) => {
                self.time(origin.time);
                *self.starts.entry(origin.cpu).or_default() += 1;
                self.tasks.add_scheduled(task)?;
            }
            Event::Switched(task) => self.tasks.add_scheduled(task)?,
            Event::Named(task) => self.tasks.add(task)?,
            Event::Created { task, parent, time } => self.tasks.add_created(task, parent, time)?,
            Event::Exited(task, time) => self.tasks.add_exited(task, time)?,
            Event::Mapped(task, map) => self.tasks.add_map(task, map)?,
            Event::Aux(aux) => {
                self.time(aux.origin.time);
                self.records += 1;
            }
            Event::Feature(..) | Event::Lost { .. } | Event::LostInAll { .. } | Event::Round => {}
        }
        limits::EVENT_IDS.check(self.attributes.len())?;
        limits::CPUS.check(self.announced.len().max(self.starts.len()))
    }
}

impl Survey {
    pub fn of(input: &Input) -> Result<Self> {
        let mut notes = Notes {
            attributes: input
                .attributes
                .iter()
                .map(|attr| Attributes::parse(attr))
                .collect(),
            ..Notes::default()
        };
        for (number, body) in &input.features {
            notes.add(Event::Feature(*number, body))?;
        }
        framing::walk(input, |event| notes.add(event))?;
        let metadata = notes.metadata.take().context(
            "it is not a CoreSight recording, or perf inject has replaced its trace: \
             record with -e cs_etm//",
        )?;
        let source = |(&cpu, &unit): (&u32, &Unit)| {
            let (sink, trace_id) = match notes.announced.is_empty() {
                true => (0, unit.trace_id),
                false => *notes.announced.get(&cpu)?,
            };
            let unit = Unit { trace_id, ..unit };
            Some((cpu, Source { unit, sink }))
        };
        for chunks in notes.chunks.values_mut() {
            chunks.sort_unstable_by_key(|chunk| (chunk.offset, chunk.size));
        }
        notes.tasks.settle();
        Ok(Self {
            snapshot: metadata.snapshot,
            is_compressed: notes.is_compressed,
            is_described_late: notes.is_described_late,
            has_torn_header: notes
                .cpus_with_domains
                .is_some_and(|listed| listed < notes.online_cpus),
            is_continuation: !metadata.snapshot
                && notes.chunks.values().any(|chunks| chunks[0].offset > 0),
            is_filtered: (notes.command_line.iter())
                .any(|word| word.starts_with("--filter") || word.starts_with("--addr-filter")),
            command: Command::parse(&notes.command_line)
                .filter(|_| !input.is_from_simpleperf)
                .unwrap_or_else(|| notes.likely_command(metadata.snapshot)),
            attributes: notes
                .attributes
                .get(&metadata.pmu)
                .copied()
                .unwrap_or_default(),
            has_trace_ids: !notes.announced.is_empty(),
            sources: metadata.units.iter().filter_map(source).collect(),
            units: metadata.units,
            starts: notes.starts,
            chunks: notes.chunks,
            default_tid: notes.default_tid,
            tasks: notes.tasks,
            axis: match notes.times {
                Some((first, last)) => Axis::Time { first, last },
                None => Axis::Records(notes.records),
            },
        })
    }

    pub fn is_per_thread(&self) -> bool {
        matches!(self.chunks.keys().next(), Some(Ring::Thread(_)))
    }

    /// The thread to which perf gives trace with this context ID.
    pub fn tid_of(&self, id: Option<u32>) -> Option<u32> {
        id.filter(|&id| id != 0).or(self.default_tid)
    }

    pub fn ring_of(&self, origin: Origin) -> Ring {
        match self.is_per_thread() {
            true => Ring::Thread(origin.tid),
            false => Ring::Cpu(origin.cpu),
        }
    }

    pub fn chunks_of(&self, ring: Ring) -> &[Chunk] {
        self.chunks.get(&ring).map_or(&[], Vec::as_slice)
    }

    /// The chunk that has the trace of `aux`, and where the file has that. perf decodes a record
    /// only if one chunk has it all.
    pub fn locate(&self, aux: &Aux) -> Option<(&Chunk, Range<u64>)> {
        let chunks = self.chunks_of(self.ring_of(aux.origin));
        let (chunk, range) = if aux.has(Aux::OVERWRITE) {
            let chunk = chunks.get(chunks.partition_point(|chunk| chunk.end() < aux.offset))?;
            let start = aux.offset.checked_sub(aux.size.min(chunk.size))?;
            (chunk, start..aux.offset)
        } else {
            let earlier = chunks.partition_point(|chunk| chunk.offset <= aux.offset);
            let end = aux.offset.checked_add(aux.size)?;
            (chunks[..earlier].last()?, aux.offset..end)
        };
        (chunk.offset <= range.start && range.end <= chunk.end())
            .then(|| (chunk, chunk.in_file(&range)))
    }
}
