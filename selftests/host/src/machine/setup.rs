// SPDX-License-Identifier: GPL-2.0

//! The board and the recording that a machine runs.

use coresight_model::tmc::Kind;

use crate::{
    logic::{pace::PEAK_RATE, port::Nanos, ring::Ring},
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

#[derive(Clone, Debug)]
pub struct Setup {
    pub kind: Kind,
    /// In the syntax of the lab's `--fault`.
    pub faults: &'static str,
    pub buffer_size: usize,
    pub has_interrupt: bool,
    pub cpus: usize,
    pub tasks: usize,
    /// From a timer's expiry or a kick to its handler.
    pub latency: Nanos,
    /// From the stop of a source to its last packet.
    pub source_drain: Nanos,
    /// Bytes per microsecond, from all busy tasks together.
    pub rate: u64,
    /// Whether a task without work still runs a traced branch whenever it gets the chance.
    pub restless: bool,

    pub mode: Mode,
    pub ring_size: usize,
    pub aux_watermark: usize,
    pub traces_kernel: bool,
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
            kind: Kind::Etr400,
            faults: "",
            buffer_size: 64 * KIB,
            has_interrupt: false,
            cpus: 2,
            tasks: 2,
            latency: 0,
            source_drain: 0,
            rate: PEAK_RATE,
            restless: true,
            mode: Mode::Tasks,
            ring_size: 64 * KIB,
            aux_watermark: 0,
            traces_kernel: false,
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
            task_bound: self.mode != Mode::CpuWide,
            traces_kernel: self.traces_kernel,
        }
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

    /// Returns whether the design promises that no user code goes missing.
    pub fn promises_completeness(&self) -> bool {
        let starts_empty = self.backlog.iter().all(|&(_, unread)| unread == 0);
        let keeps_up = self.prompt_reader && self.aux_watermark <= self.ring_size / 2;
        !self.loses_trace() && (self.mode != Mode::CpuWide || (keeps_up && starts_empty))
    }

    pub fn loses_trace(&self) -> bool {
        self.faults.contains("flush-hang") || self.faults.contains("bus-error")
    }
}
