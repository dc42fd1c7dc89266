// SPDX-License-Identifier: GPL-2.0

//! Turns a stream of blocks into counts.

use crate::block::{Block, End, Start};
use crate::counts::{Cost, Counts, Profile};
use crate::symbols::{Role, Symbols};
use crate::task::{Scope, Task};
use std::collections::HashMap;
use std::mem::replace;

const PSTATE_IRQ_MASKED: u64 = 1 << 7;
const INSTRUCTION_ABORT_FROM_USER: u64 = 0x20;
/// perf is the first program, and what it records the second.
const WORKLOAD_EXECS: u32 = 2;

#[derive(Clone, Copy)]
pub enum Register {
    /// `x0` to `x3`.
    Argument(usize),
    Pstate,
    /// `ELR` and `ESR` of the level at which the kernel runs.
    ExceptionLink,
    Syndrome,
}

struct Pause {
    since: u64,
    bytes_copied: u64,
}

#[derive(Default)]
struct Cpu<'a> {
    task: Task,
    /// The driver's instructions since interrupts were last seen unmasked.
    masked: u64,
    is_masked: bool,
    pause: Option<Pause>,
    /// The latest block and how much of it runs, which is certain only when the next one starts.
    running: Option<(&'a Block, u64)>,
}

#[derive(Clone, Copy, Default)]
struct FunctionCounts {
    driver: u64,
    entry: u64,
    switching: u64,
}

pub struct Meter<'a> {
    symbols: &'a Symbols,
    counts: Counts,
    functions: Vec<FunctionCounts>,
    longest_masked_end: Option<usize>,
    cpus: Vec<Cpu<'a>>,
    /// By the address of their `task_struct`.
    sleepers: HashMap<u64, Task>,
    /// The instructions of all CPUs.
    clock: u64,
}

impl<'a> Meter<'a> {
    pub fn new(symbols: &'a Symbols, cpus: usize) -> Self {
        Self {
            symbols,
            counts: Counts {
                cpus: vec![0; cpus],
                ..Counts::default()
            },
            functions: vec![FunctionCounts::default(); symbols.functions.len()],
            longest_masked_end: None,
            cpus: (0..cpus).map(|_| Cpu::default()).collect(),
            sleepers: HashMap::new(),
            clock: 0,
        }
    }

    /// A CPU starts a block. `read` gives a register's value before it.
    pub fn execute(
        &mut self,
        index: usize,
        block: &'a Block,
        mut read: impl FnMut(Register) -> u64,
    ) {
        if let Some((last, mut executed)) = self.cpus[index].running.replace((block, block.length))
        {
            match block.start {
                // A failed fetch comes after the block. Any other trap may be from inside it.
                Start::Trap
                    if (read(Register::Syndrome) >> 26) & 0x3f != INSTRUCTION_ABORT_FROM_USER =>
                {
                    executed = last.position_of(read(Register::ExceptionLink));
                }
                Start::Other | Start::Function(_) if last.start == Start::User => {
                    self.counts.unseen_exceptions += 1;
                }
                _ => {}
            }
            self.retire(index, last, executed);
        }

        let cpu = &mut self.cpus[index];
        match block.start {
            Start::User | Start::Other => {}
            Start::Trap => cpu.task.take_exception(false),
            Start::Interrupt => {
                // It may have come before any block ran unmasked.
                cpu.masked = 0;
                cpu.task.take_exception(true);
            }
            Start::Function(role) => self.enter(index, role, block.function, &mut read),
        }

        // A change of mask ends a block. Reading it is slow, so do that only while it matters.
        let cpu = &mut self.cpus[index];
        if cpu.masked > 0 || cpu.task.frame.is_in(Scope::Driver) {
            cpu.is_masked = read(Register::Pstate) & PSTATE_IRQ_MASKED != 0;
            if !cpu.is_masked {
                cpu.masked = 0;
            }
        }
    }

    fn enter(
        &mut self,
        index: usize,
        role: Role,
        function: usize,
        read: &mut impl FnMut(Register) -> u64,
    ) {
        let (cpu, counts) = (&mut self.cpus[index], &mut self.counts);
        let frame = &mut cpu.task.frame;
        let in_driver = frame.is_in(Scope::Driver);
        let mut argument = |number| read(Register::Argument(number));
        match role {
            Role::SinkDriver if !in_driver => {
                frame.entry = function;
                // Preemption on the way out of an interrupt is not what it was raised for.
                frame.called_driver |= !frame.is_in(Scope::Scheduler);
                frame.enter(Scope::Driver);
            }
            Role::CoreSight => frame.enter(Scope::CoreSight),
            Role::Schedule => frame.enter(Scope::Scheduler),
            Role::Setup => frame.enter(Scope::Setup),
            Role::PauseSource => {
                cpu.pause.get_or_insert(Pause {
                    since: self.clock,
                    bytes_copied: 0,
                });
            }
            Role::ResumeSource => {
                if let Some(pause) = cpu.pause.take() {
                    let (pauses, length) = (&mut counts.pauses, self.clock - pause.since);
                    pauses.count += 1;
                    pauses.total += length;
                    pauses.longest = pauses.longest.max(length);
                    pauses.largest_copy = pauses.largest_copy.max(pause.bytes_copied);
                }
            }
            Role::DisableSource => cpu.pause = None,
            Role::SwitchTask => {
                counts.context_switches += 1;
                let next = self.sleepers.remove(&argument(1)).unwrap_or_default();
                let previous = replace(&mut cpu.task, next);
                self.sleepers.insert(argument(0), previous);
            }
            Role::NewTask => _ = self.sleepers.insert(argument(0), cpu.task.child()),
            Role::Exec => cpu.task.execs += 1,
            _ if !in_driver => {}
            Role::SinkDriver | Role::Vectors => {}
            Role::Copy => {
                let bytes = argument(2);
                counts.bytes_copied += bytes;
                if let Some(pause) = &mut cpu.pause {
                    pause.bytes_copied += bytes;
                }
            }
            // The upper half of a 32-bit argument is undefined.
            Role::AllocateOrder => counts.pages_allocated += 1 << (argument(1) as u32),
            Role::AllocateBulk => counts.pages_allocated += u64::from(argument(3) as u32),
            Role::AllocateContiguous => counts.pages_allocated += argument(1),
        }
    }

    fn retire(&mut self, index: usize, block: &Block, executed: u64) {
        let (cpu, counts) = (&mut self.cpus[index], &mut self.counts);
        self.clock += executed;
        counts.cpus[index] += executed;
        let end = match executed == block.length {
            true => block.end,
            false => End::Other,
        };
        if block.start == Start::User {
            if cpu.task.execs >= WORKLOAD_EXECS {
                counts.workload_instructions += executed;
            }
            return;
        }

        let frame = &mut cpu.task.frame;
        if frame.is_in(Scope::Driver) && cpu.is_masked {
            cpu.masked += executed;
            if cpu.masked > counts.longest_masked {
                counts.longest_masked = cpu.masked;
                self.longest_masked_end = Some(block.function);
            }
        }
        if frame.is_in(Scope::Setup) {
            counts.setup_instructions += executed;
        } else if frame.is_in_any() {
            let add = |cost: &mut Cost| {
                cost.instructions += executed;
                cost.register_accesses += block.trace_accesses_in_first(executed);
            };
            add(&mut counts.switching);
            if frame.is_in(Scope::Driver) {
                add(&mut counts.driver);
                self.functions[block.function].driver += executed;
                self.functions[frame.entry].entry += executed;
            } else {
                self.functions[block.function].switching += executed;
            }
        } else {
            frame.unscoped += executed;
        }
        match end {
            End::Call => frame.call(),
            End::Return => frame.ret(),
            End::ExceptionReturn => {
                let frame = cpu.task.return_from_exception();
                if frame.is_interrupt && frame.called_driver {
                    counts.interrupts += 1;
                    counts.interrupt_instructions += frame.unscoped;
                }
            }
            End::Other => {}
        }
    }

    /// The instruction at `address` has accessed a device, which makes QEMU abandon the rest of
    /// its block.
    pub fn device_access(&mut self, index: usize, address: u64) {
        if let Some((block, executed)) = &mut self.cpus[index].running {
            *executed = block.length.min(block.position_of(address) + 1);
        }
        let frame = &self.cpus[index].task.frame;
        if frame.is_in_any() && !frame.is_in(Scope::Setup) {
            self.counts.switching.register_accesses += 1;
            self.counts.driver.register_accesses += u64::from(frame.is_in(Scope::Driver));
        }
    }

    pub fn finish(mut self) -> Counts {
        for index in 0..self.cpus.len() {
            if let Some((block, executed)) = self.cpus[index].running.take() {
                self.retire(index, block, executed);
            }
        }
        let profile = |pick: fn(&FunctionCounts) -> u64| {
            let mut profile = Profile::new();
            for (function, counts) in self.symbols.functions.iter().zip(&self.functions) {
                if pick(counts) > 0 {
                    *profile.entry(function.name.clone()).or_default() += pick(counts);
                }
            }
            profile
        };
        let name = |index: usize| self.symbols.functions[index].name.clone();
        Counts {
            longest_masked_end: self.longest_masked_end.map(name).unwrap_or_default(),
            driver_profile: profile(|counts| counts.driver),
            entry_profile: profile(|counts| counts.entry),
            switching_profile: profile(|counts| counts.switching),
            ..self.counts
        }
    }
}
