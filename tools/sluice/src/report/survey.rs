// SPDX-License-Identifier: GPL-2.0

//! The first pass: what must be known before any trace can be judged.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use byteorder::{ByteOrder, LittleEndian};
use sluice_trace::file::{
    self, features, limits, Event, Input, Metadata, Ring, Rings, Source, Unit,
};

use super::command::Command;
use super::tasks::Tasks;
use super::timeline::Axis;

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
    pub rings: Rings,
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
    rings: Rings,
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
        match self.rings.chunks.keys().next() {
            Some(Ring::Thread(_)) => words.push("--per-thread"),
            Some(Ring::Cpu(_)) if self.rings.default_tid.is_none() => words.push("-a"),
            _ => {}
        }
        words.extend(snapshot.then_some("-Se"));
        words.push("PROGRAM");
        Command::default().with(&words)
    }

    fn add(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Info(body) => {
                self.is_described_late |= self.metadata.is_none() && !self.rings.chunks.is_empty();
                self.metadata = Some(Metadata::parse(body)?);
            }
            Event::Attributes(attr) => self.attributes.extend([Attributes::parse(attr)]),
            Event::Feature(features::COMMAND_LINE, body) => {
                self.command_line = features::command_line(body)
            }
            Event::Feature(features::EVENT_NAMES, body) => {
                self.event_names = features::event_names(body)
            }
            Event::Feature(features::CPU_COUNTS, body) => {
                self.online_cpus = features::online_cpus(body)
            }
            Event::Feature(features::SCHEDULER_DOMAINS, body) => {
                self.cpus_with_domains = Some(features::cpus_with_domains(body))
            }
            Event::Compressed => self.is_compressed = true,
            Event::TraceId { cpu, sink, id } => drop(self.announced.insert(cpu, (sink, id))),
            Event::Chunk {
                ring,
                index,
                tid,
                chunk,
            } => self.rings.add(ring, index, tid, chunk)?,
            Event::Started(origin, task) => {
                self.time(origin.time);
                *self.starts.entry(origin.cpu).or_default() += 1;
                self.tasks.add_scheduled(task)?;
            }
            Event::Switched { task, .. } => self.tasks.add_scheduled(task)?,
            Event::Found(task) | Event::Named(task, _) => self.tasks.add(task)?,
            Event::Created { task, parent, time } => {
                self.tasks
                    .add_created(task, parent.pid, time.unwrap_or(0))?
            }
            Event::Exited(task, time) => self.tasks.add_exited(task, time.unwrap_or(0))?,
            Event::Mapped(task, map) => self.tasks.add_map(task, map.into())?,
            Event::Aux(aux) => {
                self.time(aux.origin.time);
                self.records += 1;
            }
            Event::Feature(..)
            | Event::BuildId { .. }
            | Event::Clock(_)
            | Event::Lost { .. }
            | Event::LostInAll { .. }
            | Event::Round => {}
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
        file::walk(input, |event| notes.add(event))?;
        let metadata = notes.metadata.take().context(Metadata::MISSING)?;
        notes.rings.settle();
        notes.tasks.settle();
        Ok(Self {
            snapshot: metadata.snapshot,
            is_compressed: notes.is_compressed,
            is_described_late: notes.is_described_late,
            has_torn_header: notes
                .cpus_with_domains
                .is_some_and(|listed| listed < notes.online_cpus),
            is_continuation: !metadata.snapshot
                && notes
                    .rings
                    .chunks
                    .values()
                    .any(|chunks| chunks[0].offset > 0),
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
            sources: metadata.sources(&notes.announced),
            units: metadata.units,
            starts: notes.starts,
            rings: notes.rings,
            tasks: notes.tasks,
            axis: match notes.times {
                Some((first, last)) => Axis::Time { first, last },
                None => Axis::Records(notes.records),
            },
        })
    }

    /// The thread to which perf gives trace with this context ID.
    pub fn tid_of(&self, id: Option<u32>) -> Option<u32> {
        id.filter(|&id| id != 0).or(self.rings.default_tid)
    }
}
