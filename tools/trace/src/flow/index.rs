// SPDX-License-Identifier: GPL-2.0

//! All that must be known of a recording before its trace can be followed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::ops::Range;

use anyhow::{ensure, Context, Result};

use super::losses::Losses;
use super::spaces::Spaces;
use super::tasks::Tasks;
use crate::code::Finder;
use crate::etm;
use crate::file::{self, features, limits, Aux, Event, Input, Mapping, Metadata, Name, Origin};
use crate::file::{Rings, Sorter, Task, TimeConversion, Unit};

/// A PERF_RECORD_AUX that has trace.
pub struct Record {
    /// Where the file has that.
    pub trace: Range<u64>,
    /// From about when its sink began to take it, to its commit.
    pub times: Range<u64>,
    pub tid: u32,
    pub sink: u32,
    pub precedes_gap: bool,
}

/// A TRBE, or a sink that takes formatted trace.
pub struct Sink {
    /// By trace ID, each with its CPU. A TRBE has only `unit`.
    pub units: Option<BTreeMap<u8, (u32, Unit)>>,
    /// It also stands for a unit whose ID the file lacks.
    pub unit: Unit,
    pub cpu: u32,
    /// The indexes of its records.
    pub records: Vec<u32>,
    pub starts_with_gap: bool,
}

pub struct Index {
    /// In the order of their commits.
    pub records: Vec<Record>,
    pub sinks: Vec<Sink>,
    pub tasks: Tasks,
    pub spaces: Spaces,
    /// If not, a counter stands in for the times.
    pub has_times: bool,
    /// Present if the trace units take their timestamps from the CPU's counter.
    pub conversion: Option<TimeConversion>,
    pub is_snapshot: bool,
    pub flagged: u64,
    pub losses: Losses,
    /// The time of the last record of any kind.
    pub end: u64,
}

/// A record whose place among the others matters.
enum Timed {
    Aux(Aux),
    Started(u32, Task),
    Seen(u32, Task),
    Named(Task, Name),
    Created(Task, Task),
    Exited(Task),
    Mapped(Task, Mapping),
}

/// An index that is under way.
#[derive(Default)]
struct Notes {
    metadata: Option<Metadata>,
    announced: BTreeMap<u32, (u32, u8)>,
    rings: Rings,
    conversion: Option<TimeConversion>,
    release: Option<String>,
    build_ids: HashMap<Vec<u8>, Vec<u8>>,
    tasks: Tasks,
    spaces: Spaces,
    now: u64,
    has_times: bool,
    /// Each with the time of its CPU's first start since the one before, or 0.
    commits: Vec<(Aux, u64)>,
    starts: HashMap<u32, u64>,
}

impl Notes {
    /// Returns the event if it must wait for its turn.
    fn add(&mut self, event: Event) -> Result<Option<(Option<u64>, Timed)>> {
        match event {
            Event::Aux(aux) => return Ok(Some((aux.origin.time, Timed::Aux(aux)))),
            // Some of them may have been commits.
            Event::Lost { origin, .. } => {
                let aux = Aux {
                    origin,
                    offset: 0,
                    size: 0,
                    flags: Aux::PARTIAL,
                };
                return Ok(Some((origin.time, Timed::Aux(aux))));
            }
            Event::Started(origin, task) => {
                return Ok(Some((origin.time, Timed::Started(origin.cpu, task))))
            }
            Event::Switched {
                task,
                origin,
                has_left: false,
            } => return Ok(Some((origin.time, Timed::Seen(origin.cpu, task)))),
            Event::Named(task, name) => return Ok(Some((name.time, Timed::Named(task, name)))),
            Event::Created { task, parent, time } => {
                return Ok(Some((time, Timed::Created(task, parent))))
            }
            Event::Mapped(task, mapping) => {
                return Ok(Some((mapping.time, Timed::Mapped(task, mapping))))
            }
            Event::Exited(task, time) => return Ok(Some((time, Timed::Exited(task)))),
            Event::Info(body) => self.metadata = Some(Metadata::parse(body)?),
            Event::TraceId { cpu, sink, id } => drop(self.announced.insert(cpu, (sink, id))),
            Event::Chunk {
                ring,
                index,
                tid,
                chunk,
            } => self.rings.add(ring, index, tid, chunk)?,
            Event::Clock(conversion) => self.conversion = Some(conversion),
            Event::BuildId { misc, body } => self.build_ids.extend(features::build_id(misc, body)),
            Event::Feature(features::BUILD_IDS, body) => {
                self.build_ids.extend(features::build_ids(body))
            }
            Event::Feature(features::KERNEL_RELEASE, body) => {
                self.release = features::kernel_release(body)
            }
            _ => {}
        }
        limits::MAPS.check(self.build_ids.len())?;
        limits::CPUS.check(self.announced.len())?;
        Ok(None)
    }

    fn add_in_turn(&mut self, (time, event): (Option<u64>, Timed)) -> Result<()> {
        self.now = time.map_or(self.now.saturating_add(1), |time| time.max(self.now));
        match event {
            Timed::Aux(mut aux) => {
                self.has_times |= time.is_some();
                if time.is_none() {
                    self.now = self.now.saturating_add(aux.size.saturating_mul(8));
                }
                aux.origin.time = Some(self.now);
                self.commits
                    .push((aux, self.starts.remove(&aux.origin.cpu).unwrap_or(0)));
            }
            Timed::Started(cpu, task) => {
                self.starts.entry(cpu).or_insert(self.now);
                limits::CPUS.check(self.starts.len())?;
                self.tasks.add_arrival(cpu, task, self.now)?;
            }
            Timed::Exited(task) => self.tasks.add_exited(task, self.now)?,
            Timed::Seen(cpu, task) => self.tasks.add_arrival(cpu, task, self.now)?,
            Timed::Named(task, name) => {
                let process = self.tasks.add_named(task, name.text)?;
                if name.is_exec {
                    self.spaces.add_exec(process, self.now)?;
                }
            }
            Timed::Created(task, parent) => {
                if let Some((process, parent)) = self.tasks.add_created(task, parent, self.now)? {
                    self.spaces.add_fork(process, parent, self.now);
                }
            }
            Timed::Mapped(task, mapping) => {
                self.spaces
                    .add_mapping(self.tasks.add(task)?, mapping, self.now)?
            }
        }
        Ok(())
    }
}

impl Index {
    pub fn of(input: &Input, mut finder: Finder) -> Result<Self> {
        let (mut notes, mut sorter) = (Notes::default(), Sorter::default());
        for (number, body) in &input.features {
            notes.add(Event::Feature(*number, body))?;
        }
        file::walk(input, |event| match event {
            Event::Round => sorter
                .end_round()
                .try_for_each(|timed| notes.add_in_turn(timed)),
            event => match notes.add(event)? {
                Some(timed) => sorter
                    .add(timed.0, timed)
                    .try_for_each(|timed| notes.add_in_turn(timed)),
                None => Ok(()),
            },
        })?;
        sorter
            .finish()
            .try_for_each(|timed| notes.add_in_turn(timed))?;
        let metadata = notes.metadata.context(Metadata::MISSING)?;
        notes.rings.settle();

        let running = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        finder.has_same_kernel = notes.release.as_deref() == Some(running.trim());
        notes.spaces.settle(finder, &notes.build_ids);
        let has_virtual_time = metadata.units.values().all(|unit| unit.has_virtual_time);
        let mut index = Self {
            records: Vec::new(),
            sinks: Vec::new(),
            tasks: notes.tasks,
            spaces: notes.spaces,
            has_times: notes.has_times,
            conversion: notes.conversion.filter(|_| has_virtual_time),
            is_snapshot: metadata.snapshot,
            flagged: 0,
            losses: Losses::default(),
            end: notes.now,
        };
        index.add_records(notes.commits, &notes.rings, &metadata, &notes.announced)?;
        ensure!(
            !index.records.is_empty(),
            "the recording holds no trace: nothing ran that the event's filters let through, or no \
             snapshot was taken"
        );
        Ok(index)
    }

    fn add_records(
        &mut self,
        commits: Vec<(Aux, u64)>,
        rings: &Rings,
        metadata: &Metadata,
        announced: &BTreeMap<u32, (u32, u8)>,
    ) -> Result<()> {
        let sources = metadata.sources(announced);
        // An empty record does not say which format its sink has.
        let raw = commits.iter().filter(|(aux, _)| aux.has(Aux::RAW));
        let raw_cpus: BTreeSet<_> = raw.map(|(aux, _)| aux.origin.cpu).collect();
        let (mut known, mut losses) = (HashMap::new(), Vec::<Range<u64>>::new());
        // For each sink that perf has stopped, the loss that lasts until it starts again.
        let mut stopped: HashMap<u32, usize> = HashMap::new();
        for (aux, started) in commits {
            let Origin { cpu, tid, time } = aux.origin;
            let Some(&unit) = metadata.units.get(&cpu) else {
                continue;
            };
            let is_raw = aux.has(Aux::RAW) || (aux.size == 0 && raw_cpus.contains(&cpu));
            let own = sources.get(&cpu).map(|source| source.sink);
            let key = if is_raw {
                (Some(cpu), None)
            } else {
                (None, own)
            };
            let (number, last_time) = known.entry(key).or_insert_with(|| {
                let feeding = sources
                    .iter()
                    .filter(|(_, source)| Some(source.sink) == own);
                let units =
                    feeding.map(|(&cpu, source)| (source.unit.trace_id, (cpu, source.unit)));
                self.sinks.push(Sink {
                    units: (!is_raw).then(|| units.collect()),
                    unit,
                    cpu,
                    records: Vec::new(),
                    starts_with_gap: false,
                });
                (self.sinks.len() as u32 - 1, 0)
            });
            let (sink, time) = (&mut self.sinks[*number as usize], time.unwrap_or(0));
            let began = started.max(std::mem::replace(last_time, time));
            let trace = rings
                .locate(&aux)
                .map(|(_, trace)| trace)
                .filter(|trace| !trace.is_empty());
            self.flagged += u64::from(aux.is_flagged());
            if let Some(loss) = stopped.remove(number) {
                losses[loss].end = began;
            }
            // A flag does not say at which edge of the record the gap lies.
            if aux.is_flagged() || (aux.size > 0 && trace.is_none()) {
                let is_stopped = aux.has(Aux::TRUNCATED);
                stopped.extend(is_stopped.then_some((*number, losses.len())));
                losses.push(began..if is_stopped { u64::MAX } else { time });
                match sink.records.last() {
                    Some(&last) => self.records[last as usize].precedes_gap = true,
                    None => sink.starts_with_gap = true,
                }
            }
            if let Some(trace) = trace {
                sink.records.push(self.records.len().try_into()?);
                self.records.push(Record {
                    trace,
                    times: began..time,
                    tid,
                    sink: *number,
                    precedes_gap: aux.is_flagged(),
                });
            }
        }
        self.losses = Losses::new(losses);
        let shared = self.sinks.iter().flat_map(|sink| {
            sink.units
                .iter()
                .flat_map(BTreeMap::values)
                .map(|(_, unit)| unit)
        });
        (self.sinks.iter().map(|sink| &sink.unit).chain(shared)).try_for_each(etm::check_support)
    }
}
