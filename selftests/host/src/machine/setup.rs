// SPDX-License-Identifier: GPL-2.0

//! The board and the recording that a machine runs.

use coresight_model::{tmc::Kind, trbe::LINE};

use crate::{
    logic::{
        ring::{Ring, FRAME},
        settings::DEFAULT_MAX_RATE,
        time::Nanos,
    },
    trace_buffer::PAGE,
    KIB,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// `perf record CMD`: a ring for each CPU, which any task may use.
    Tasks,
    /// `--per-thread`: a ring for each task, which follows it.
    PerThread,
    /// `-a`.
    CpuWide,
    /// `-S`.
    Snapshot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Board {
    Etr {
        kind: Kind,
        buffer_size: usize,
        has_interrupt: bool,
    },
    /// With `errata`, those of Neoverse N2.
    Trbe { errata: bool },
}

impl Board {
    pub const fn soc400(has_interrupt: bool) -> Self {
        Self::Etr {
            kind: Kind::Etr400,
            buffer_size: 64 * KIB,
            has_interrupt,
        }
    }

    /// Returns whether each CPU has a sink of its own.
    pub fn is_per_cpu(self) -> bool {
        matches!(self, Self::Trbe { .. })
    }

    /// Returns whether an interrupt comes ahead of any loss.
    pub fn has_watermark(self) -> bool {
        match self {
            Self::Etr { has_interrupt, .. } => has_interrupt,
            Self::Trbe { errata } => !errata,
        }
    }

    pub fn has_interrupt(self) -> bool {
        self.is_per_cpu() || self.has_watermark()
    }
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub board: Board,
    /// In the syntax of the lab's `--fault`. Here `trbe-abort` recurs, on each CPU.
    pub faults: &'static str,
    pub cpus: usize,
    pub tasks: usize,
    /// From a timer's expiry or a kick to its handler.
    pub latency: Nanos,
    /// The percentage of each [cost](crate::cost) that the machine pays.
    pub slowness: u64,
    /// From the stop of a source to its last packet.
    pub source_drain: Nanos,
    /// What the driver is told that a sink can receive.
    pub max_rate: u64,
    /// Bytes per microsecond, from all the busy tasks of a sink together.
    pub rate: u64,
    /// Whether a task without work still runs a traced branch whenever it gets the chance.
    pub restless: bool,

    pub mode: Mode,
    pub ring_size: usize,
    /// Stock perf makes all rings alike, but another reader need not.
    pub doubles_first_ring: bool,
    pub aux_watermark: usize,
    pub traces_kernel: bool,
    /// The event turns the throttle off.
    pub no_throttle: bool,
    /// The size of each data ring, or 0 if they never fill.
    pub data_size: usize,
    /// For each ring, how many bytes were read and how many are unread at the start. It spares a
    /// schedule the work of filling them.
    pub backlog: Vec<(usize, usize)>,
    /// Whether the reader empties the rings as soon as it is woken.
    pub prompt_reader: bool,
    /// Whether to print what happens.
    pub narrate: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            board: Board::soc400(false),
            faults: "",
            cpus: 2,
            tasks: 2,
            latency: 0,
            slowness: 0,
            source_drain: 0,
            max_rate: DEFAULT_MAX_RATE.into(),
            rate: DEFAULT_MAX_RATE.into(),
            restless: true,
            mode: Mode::Tasks,
            ring_size: 64 * KIB,
            doubles_first_ring: false,
            aux_watermark: 0,
            traces_kernel: false,
            no_throttle: false,
            data_size: 0,
            backlog: Vec::new(),
            prompt_reader: false,
            narrate: false,
        }
    }
}

impl Setup {
    pub fn ring(&self) -> Ring {
        Ring {
            size: self.ring_size,
            aux_watermark: self.aux_watermark,
            overwrite: self.mode == Mode::Snapshot,
            per_cpu: self.mode != Mode::PerThread,
            task_bound: self.mode != Mode::CpuWide,
            traces_kernel: self.traces_kernel,
            no_throttle: self.no_throttle,
        }
    }

    /// Returns how long this machine takes for what takes a Cortex-A53 `time`.
    pub fn scale(&self, time: Nanos) -> Nanos {
        time * self.slowness / 100
    }

    pub fn rings(&self) -> usize {
        self.ring_of(self.tasks - 1, self.cpus - 1) + 1
    }

    pub fn ring_of(&self, task: usize, cpu: usize) -> usize {
        if self.mode == Mode::PerThread {
            task
        } else {
            cpu
        }
    }

    /// Returns the task that the event which traces `task` belongs to.
    pub fn event_of(&self, task: Option<usize>) -> Option<usize> {
        task.filter(|_| self.mode != Mode::CpuWide)
    }

    pub fn sinks(&self) -> usize {
        self.sink_of(self.cpus - 1) + 1
    }

    pub fn sink_of(&self, cpu: usize) -> usize {
        if self.board.is_per_cpu() {
            cpu
        } else {
            0
        }
    }

    /// Returns how much of a ring's free space the sink may be unable to use: for a TRBE the part
    /// of a page, the page that the errata write to, and what aligns and ends a record.
    pub fn unusable_room(&self) -> usize {
        match self.board {
            Board::Etr { .. } => 0,
            Board::Trbe { errata } => PAGE * (1 + usize::from(errata)) + LINE as usize + 2 * FRAME,
        }
    }

    /// Returns the smallest ring that the manual allows for a recording that holds nobody.
    pub fn least_unthrottled_ring(&self) -> usize {
        KIB * if self.board.is_per_cpu() { 128 } else { 64 }
    }

    /// Returns whether the design promises that no user code goes missing.
    pub fn promises_completeness(&self) -> bool {
        let starts_empty = self.backlog.iter().all(|&(_, unread)| unread == 0);
        let keeps_up = self.prompt_reader && self.aux_watermark <= self.ring_size / 2;
        let is_large_enough = self.ring_size >= self.least_unthrottled_ring();
        !self.loses_trace()
            && !self.no_throttle
            && (self.mode != Mode::CpuWide || (keeps_up && starts_empty && is_large_enough))
    }

    pub fn loses_trace(&self) -> bool {
        (["flush-hang", "bus-error", "trbe-abort"].iter()).any(|name| self.faults.contains(name))
    }
}
