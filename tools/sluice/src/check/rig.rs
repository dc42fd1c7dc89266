// SPDX-License-Identifier: GPL-2.0

//! Records walks on one sink.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use indicatif::ProgressBar;
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::thread::{sched_setaffinity, CpuSet};
use sluice_trace::file::Unit;
use sluice_trace::live::Pmu;

use super::event::{Event, Record};
use super::interrupts::Interrupts;
use super::walk::Walk;
use super::walker::Walker;
use crate::system::{Sink, Sysfs};

/// No walk takes a tenth of this on the slowest board.
const WALK_TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel frees a ring a moment after it is unmapped.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_PERIOD: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// What the rigs of all sinks share.
pub struct Machine<'a> {
    pub sysfs: &'a Sysfs,
    /// The CPUs that this process could use when it began.
    pub allowed: CpuSet,
    pub is_interrupted: &'a AtomicBool,
    pub progress: ProgressBar,
    /// No recording goes on past this.
    pub deadline: Instant,
}

/// One recording to make.
pub struct Plan {
    /// Where in the sink's CPUs those that it uses begin.
    pub first_cpu: usize,
    /// One for each of them.
    pub walks: Vec<Walk>,
    /// Without one, the walks are not traced.
    pub ring_size: Option<usize>,
    /// The value of the event's `timestamp` term.
    pub timestamp: u64,
    pub keeps_trace: bool,
    pub counts_interrupts: bool,
}

pub struct Recording {
    /// In the order of their times.
    pub records: Vec<Record>,
    /// For each walk, the unit that traced it, if that ever started.
    pub units: Vec<Option<Unit>>,
    /// That of the first walk, unless any did not end in time.
    pub elapsed: Option<Duration>,
    /// On the first walk's CPU.
    pub interrupts: Interrupts,
    /// What it added to the sink's counters.
    pub stats: BTreeMap<String, u64>,
}

impl Recording {
    pub fn bytes(&self) -> u64 {
        self.records.iter().map(|record| record.size).sum()
    }
}

/// The sink gets its settings back when this is dropped.
pub struct Rig<'a> {
    machine: &'a Machine<'a>,
    /// As it was found.
    pub sink: &'a Sink,
    /// Those that trace into it, the fastest first.
    pub cpus: Vec<u32>,
    changed: Vec<&'static str>,
}

impl Machine<'_> {
    /// Waits for the kernel to free the rings of the last recording.
    pub fn wait_until_idle(&self) {
        let start = Instant::now();
        while self.sysfs.activity().is_some() && start.elapsed() < IDLE_TIMEOUT {
            sleep(Duration::from_millis(2));
        }
    }

    fn read(&self, path: &str) -> Result<String> {
        (self.sysfs.read(path)).with_context(|| format!("cannot read /{path}"))
    }

    pub fn pmu(&self) -> Pmu {
        Pmu::under(&self.sysfs.0)
    }

    /// Keeps this process, which reads the rings, off `cpus` if there is any other.
    fn avoid(&self, cpus: &[u32]) -> Result<()> {
        let mut others = self.allowed;
        cpus.iter().for_each(|&cpu| others.unset(cpu as usize));
        let own = if others.count() > 0 {
            others
        } else {
            self.allowed
        };
        Ok(sched_setaffinity(None, &own)?)
    }
}

impl<'a> Rig<'a> {
    pub fn new(machine: &'a Machine<'a>, sink: &'a Sink, mut cpus: Vec<u32>) -> Self {
        cpus.sort_by_cached_key(|cpu| {
            let capacity = machine
                .sysfs
                .read(format!("sys/devices/system/cpu/cpu{cpu}/cpu_capacity"));
            Reverse(capacity.and_then(|text| text.parse::<u32>().ok()))
        });
        Self {
            machine,
            sink,
            cpus,
            changed: Vec::new(),
        }
    }

    pub fn machine(&self) -> &Machine<'a> {
        self.machine
    }

    /// Changes a setting under `flow/`.
    pub fn set(&mut self, name: &'static str, value: u64) -> Result<()> {
        self.changed.push(name);
        self.write(name, value)
    }

    fn write(&self, name: &str, value: u64) -> Result<()> {
        let path = self
            .machine
            .sysfs
            .0
            .join(self.sink.file(&format!("flow/{name}")));
        std::fs::write(&path, value.to_string())
            .with_context(|| format!("cannot write to {}", path.display()))
    }

    fn stats(&self) -> BTreeMap<String, u64> {
        Sink::read(self.machine.sysfs, self.sink.name.clone()).stats
    }

    pub fn record(&self, plan: &Plan) -> Result<Recording> {
        let (machine, cpus) = (
            self.machine,
            &self.cpus[plan.first_cpu..][..plan.walks.len()],
        );
        // Rings of one process that overlap on an ETR are one recording, with the first's mode.
        if self.sink.is_etr() {
            machine.wait_until_idle();
        }
        machine.avoid(cpus)?;
        let walkers = plan.walks.iter().zip(cpus);
        let walkers = walkers.map(|(&walk, &cpu)| Walker::spawn(walk, cpu));
        let mut walkers = walkers.collect::<Result<Vec<_>>>()?;
        let stats_before = self.stats();
        let (pmu, mut events) = (machine.pmu(), Vec::new());
        let sink = pmu.sink_id(&self.sink.name)?;
        let attributes = pmu.attributes(&[("timestamp", plan.timestamp), ("sinkid", sink)])?;
        if let Some(size) = plan.ring_size {
            for (walker, &cpu) in walkers.iter().zip(cpus) {
                events.push(Event::open(attributes, size, walker.pid, cpu)?);
            }
        }

        let interrupts = || match plan.counts_interrupts {
            true => machine
                .read("proc/interrupts")
                .map(|table| Interrupts::parse(&table, cpus[0])),
            false => Ok(Interrupts::default()),
        };
        let interrupts_before = interrupts()?;
        walkers.iter_mut().try_for_each(Walker::start)?;
        let mut records = self.read_to_end(&walkers, &mut events, plan.keeps_trace)?;
        let interrupts = interrupts()? - interrupts_before;

        records.sort_by_key(|record| record.time);
        let mut stats = self.stats();
        for (name, count) in &mut stats {
            *count = count.saturating_sub(stats_before.get(name).copied().unwrap_or(0));
        }
        let units = events.iter().zip(cpus).map(|(event, &cpu)| {
            let unit = |trace_id| {
                Ok(Unit {
                    trace_id,
                    ..pmu.unit(cpu, &attributes)?
                })
            };
            event.trace_id.map(unit).transpose()
        });
        let has_ended = walkers.iter().all(|walker| walker.elapsed().is_some());
        Ok(Recording {
            records,
            units: units.collect::<Result<_>>()?,
            elapsed: walkers[0].elapsed().filter(|_| has_ended),
            interrupts,
            stats,
        })
    }

    /// Reads the rings until every walker has exited, or the time is up.
    fn read_to_end(
        &self,
        walkers: &[Walker],
        events: &mut [Event],
        keeps_trace: bool,
    ) -> Result<Vec<Record>> {
        let (start, mut records) = (Instant::now(), Vec::new());
        let mut running: Vec<_> = (0..walkers.len()).collect();
        while !running.is_empty() && start.elapsed() < WALK_TIMEOUT {
            let exits = running
                .iter()
                .map(|&index| PollFd::from_borrowed_fd(walkers[index].exit(), PollFlags::IN));
            let mut files: Vec<_> = exits.collect();
            // The event of a task that has gone is always ready, but its ring gets no more.
            let live = running.iter().filter_map(|&index| events.get(index));
            files.extend(live.map(|event| PollFd::new(event, PollFlags::IN)));
            match poll(&mut files, Some(&POLL_PERIOD)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            ensure!(
                !self.machine.is_interrupted.load(Ordering::Relaxed),
                "interrupted"
            );
            ensure!(Instant::now() < self.machine.deadline, "the time is up");
            let mut exits = files.iter();
            running.retain(|_| exits.next().is_some_and(|exit| exit.revents().is_empty()));
            events
                .iter_mut()
                .try_for_each(|event| event.read(keeps_trace, &mut records))?;
        }
        Ok(records)
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        for &name in &self.changed {
            // The sink has taken this value before, so only its removal can fail this.
            let _ = self
                .sink
                .flow
                .get(name)
                .map(|&value| self.write(name, value));
        }
    }
}
