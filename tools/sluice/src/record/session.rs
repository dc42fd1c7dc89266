// SPDX-License-Identifier: GPL-2.0

//! The events of a program's threads, and a ring for each CPU.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::iter::successors;

use anyhow::{bail, Context, Result};
use indicatif::BinaryBytes;
use perf_event_open_sys::bindings as abi;
use rustix::io::Errno;
use rustix::process::{getrlimit, setrlimit, Resource, Rlimit};
use sluice_trace::file::{Header, Metadata, Record};
use sluice_trace::live::{Attributes, Event, Ring};

use super::{process, say, Machine, Mode, Program};
use crate::report::Allowance;

/// As `sluice report` advises after an overflow. A smaller value asks for more timestamps.
const TIMESTAMP: u64 = 12;
/// That of the kernel's `autofdo` configuration which traces one window of 5,000 cycles in 129.
const PRESET: u64 = 6;
/// A perf before 7.0 knows of timestamps only by this bit.
const OLD_TIMESTAMP_BIT: u64 = 1 << 28;
/// A larger ring saves the program nothing.
const RING: u64 = 16 << 20;
/// What a snapshot ring gets beyond the size to keep, for the trace that follows the event.
const SLACK: u64 = 4 << 20;
/// How often the threads are listed. A new one inherits the events only if its parent has them.
const MOST_PASSES: usize = 8;

pub struct Cpu {
    pub ring: Ring,
    /// It is on the recorder's own thread and never enabled, so it lasts whichever thread exits.
    pub owner: Event,
    /// The `cs_etm` event of each thread.
    traces: Vec<Event>,
}

pub struct Session<'a> {
    pub machine: &'a Machine,
    pub cpus: BTreeMap<u32, Cpu>,
    pub pid: u32,
    /// The events whose records name tasks and their code.
    followers: Vec<Event>,
    breakpoints: Vec<Event>,
    /// As the file describes it.
    trace: Attributes,
    name: String,
    metadata: Metadata,
}

/// Returns the event's name too.
fn trace_attributes(machine: &Machine, mode: Mode) -> Result<(Attributes, String)> {
    let (pmu, most) = (&machine.pmu, machine.pmu.largest("timestamp")?);
    let mut terms = vec![("timestamp", TIMESTAMP.min(most)), ("contextid", 1)];
    let name = format!("cs_etm/timestamp={}/u", TIMESTAMP.min(most));
    if let Mode::Budget(_) = mode {
        let id = pmu.configuration_id("autofdo");
        let id = id.context("--budget needs the kernel's autofdo configuration")?;
        // The windows take both counters, and the largest interval needs none.
        terms[0].1 = most;
        terms.extend([("configid", id), ("preset", PRESET)]);
    }
    let mut attributes = pmu.attributes(&terms)?;
    let attr = &mut attributes.0;
    attr.set_watermark(1);
    attr.__bindgen_anon_2.wakeup_watermark = Ring::DATA_SIZE as u32 / 4;
    Ok((attributes, name))
}

/// Asks for the records that name tasks and their code.
fn follow_tasks(Attributes(mut attr): Attributes, mode: Mode) -> Attributes {
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_build_id(1);
    attr.set_context_switch((!matches!(mode, Mode::Budget(_))).into());
    Attributes(attr)
}

impl<'a> Session<'a> {
    /// The events of a child start with its `exec`, and others with [`Session::start`].
    pub fn open(machine: &'a Machine, program: &Program, mode: Mode) -> Result<Self> {
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: most,
                maximum: most,
            },
        )?;
        let (mut trace, name) = trace_attributes(machine, mode)?;
        let mut metadata = machine.pmu.metadata(&trace)?;
        let online = machine.online_cpus();
        metadata.units.retain(|cpu, _| online.contains(cpu));
        metadata.snapshot = matches!(mode, Mode::Last(_));
        for cpu in online
            .iter()
            .filter(|cpu| !metadata.units.contains_key(cpu))
        {
            say(format_args!(
                "CPU {cpu} has no trace unit: keep the program off it with taskset"
            ));
        }

        // This one goes on while a full ring has disabled the other.
        let tasks = Attributes::new(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
        let mut tasks = follow_tasks(tasks, mode);
        if metadata.snapshot && !machine.has_one_sink() {
            // With this, perf stops the trace at each switch between two of the program's threads.
            // Each record is then one thread's, so that a cut between records leaves no hole.
            tasks.0.sample_type |= u64::from(abi::PERF_SAMPLE_READ);
        }
        let mut session = Self {
            machine,
            cpus: BTreeMap::new(),
            pid: program.pid,
            followers: Vec::new(),
            breakpoints: Vec::new(),
            trace,
            name,
            metadata,
        };
        session.map_rings(mode)?;
        for Attributes(attr) in [&mut trace, &mut tasks] {
            attr.set_inherit(1);
            attr.set_enable_on_exec(program.is_child.into());
        }
        let attached = session.attach(trace, tasks);
        attached.map_err(|error| machine.explain_open(error, program.pid))?;
        session.trace = follow_tasks(trace, mode);
        Ok(session)
    }

    /// Makes them as large as this user may lock.
    fn map_rings(&mut self, mode: Mode) -> Result<()> {
        let (least, best) = match mode {
            Mode::Last(size) => (size.next_power_of_two(), (size + SLACK).next_power_of_two()),
            _ => (0, RING),
        };
        let count = self.metadata.units.len() as u64;
        let spare = Allowance::spare_memory() / count;
        let sizes = successors(Some(best), |size| Some(size / 2));
        let sizes = sizes.take_while(|&size| size >= self.machine.least_ring().max(64 << 10));
        for size in sizes.filter(|&size| size <= spare) {
            match (self.try_rings(size)?, size >= least) {
                (None, _) => continue,
                (Some(cpus), true) => self.cpus = cpus,
                (Some(_), false) => bail!(
                    "each of {count} CPUs needs a ring of {}, and you may lock only {} for each: \
                     ask for --last {}K, or raise `ulimit -l` to {} if the machine has the memory",
                    BinaryBytes(least),
                    BinaryBytes(size),
                    size >> 10,
                    (count * (best + 2 * Ring::DATA_SIZE as u64)) >> 10
                ),
            }
            return Ok(());
        }
        bail!(
            "you may not lock the memory for even the smallest rings: end your other recordings, or \
             raise `ulimit -l`"
        )
    }

    /// Returns nothing if that is more memory than this user may lock.
    fn try_rings(&self, size: u64) -> Result<Option<BTreeMap<u32, Cpu>>> {
        let mut cpus = BTreeMap::new();
        for &cpu in self.metadata.units.keys() {
            let owner = Event::open(self.trace, 0, Some(cpu));
            let owner = owner.map_err(|error| self.machine.explain_open(error, self.pid))?;
            let ring = match Ring::map(&owner, size, self.metadata.snapshot) {
                Ok(ring) => ring,
                Err(error) if Errno::from_io_error(&error) == Some(Errno::PERM) => return Ok(None),
                Err(error) => return Err(self.machine.explain_refusal(error, cpu, size)),
            };
            let traces = Vec::new();
            cpus.insert(
                cpu,
                Cpu {
                    ring,
                    owner,
                    traces,
                },
            );
        }
        Ok(Some(cpus))
    }

    /// Gives each thread its events.
    fn attach(&mut self, trace: Attributes, tasks: Attributes) -> io::Result<()> {
        let mut known = BTreeSet::new();
        for pass in 0..MOST_PASSES {
            let threads = process::threads(self.pid).into_iter();
            for tid in threads.filter(|&tid| known.insert(tid)) {
                for (&number, cpu) in &mut self.cpus {
                    let follower = cpu.open(tasks, tid, number)?;
                    match cpu.open(trace, tid, number) {
                        // A task can have only one such event, and this one has inherited ours.
                        Err(error) if pass > 0 && error.kind() == io::ErrorKind::ResourceBusy => {}
                        opened => {
                            cpu.traces.extend(opened?);
                            self.followers.extend(follower);
                        }
                    }
                }
            }
        }
        match self.followers.is_empty() {
            true => Err(Errno::SRCH.into()),
            false => Ok(()),
        }
    }

    /// Gives each thread this one, whose hits go to the rings.
    pub fn add_breakpoint(&mut self, mut attributes: Attributes) -> io::Result<()> {
        attributes.0.set_inherit(1);
        attributes.0.set_disabled(0);
        for tid in process::threads(self.pid) {
            for (&number, cpu) in &self.cpus {
                self.breakpoints.extend(cpu.open(attributes, tid, number)?);
            }
        }
        Ok(())
    }

    /// Returns the records of what is older than the recording.
    pub fn start(&self, program: &Program) -> Result<Vec<Record>> {
        if program.is_child {
            return Ok(Vec::new());
        }
        twice(|| self.followers.iter().try_for_each(Event::enable))?;
        let known = process::describe(self.pid).context("cannot read the process's mappings")?;
        twice(|| self.cpus.values().try_for_each(Cpu::enable))?;
        Ok(known)
    }

    fn traces(&self) -> impl Iterator<Item = &Event> {
        self.cpus.values().flat_map(|cpu| &cpu.traces)
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        self.traces()
            .chain(&self.breakpoints)
            .chain(&self.followers)
    }

    /// When it returns, all the trace is in the rings, and no more records come.
    pub fn stop(&self) -> io::Result<()> {
        twice(|| self.traces().try_for_each(Event::disable))?;
        self.events().try_for_each(Event::disable)
    }

    /// How many records have found a data ring full.
    pub fn lost(&self) -> io::Result<u64> {
        self.events().map(Event::lost).sum()
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn header(&self) -> Header {
        let mut attributes = self.trace;
        attributes.0.config |= OLD_TIMESTAMP_BIT;
        // The event has no samples, but perf shows no addresses without this.
        attributes.0.sample_type |= u64::from(abi::PERF_SAMPLE_IP);
        Header {
            attributes: attributes.as_bytes().into(),
            name: self.name.clone(),
            metadata: self.metadata.clone(),
            clock: self.cpus.values().find_map(|cpu| cpu.ring.clock()),
            release: self.machine.sysfs.release(),
            pid: self.pid,
        }
    }
}

/// A thread that is being created can inherit the state which an event is just leaving.
fn twice(act: impl Fn() -> io::Result<()>) -> io::Result<()> {
    act().and_then(|()| act())
}

impl Cpu {
    /// Opens an event that writes to this ring, unless the thread has exited.
    fn open(&self, attributes: Attributes, tid: u32, number: u32) -> io::Result<Option<Event>> {
        match Event::open(attributes, tid, Some(number)) {
            Ok(event) => event.redirect(&self.owner).map(|()| Some(event)),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn enable(&self) -> io::Result<()> {
        self.traces.iter().try_for_each(Event::enable)
    }
}
