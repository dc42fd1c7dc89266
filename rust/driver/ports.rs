// SPDX-License-Identifier: GPL-2.0

//! The logic's ports, on the kernel.

use super::{recorder::RingState, sink::Sink};
use crate::{
    logic::{
        port::{AuxRing, Clock, Cpu, EtrPort, Nanos, ReadRegs, Regs},
        record::Flags,
        ring::{Ring, Window},
        stall::{Hold, Progress, Task},
        stats::{Event, Loss},
    },
    os::{
        aux_ring::{self, Link},
        clock,
        cti::Cti,
        irq,
        links::Borrow,
        mmio::Registers,
        task,
        task_hold::Outcome,
        tmc::Tmc,
        trace,
    },
};
use core::ops::Range;
use kernel::{
    cpu::CpuId,
    interrupt::LocalInterruptDisabled,
    prelude::*,
    sync::atomic::{Acquire, Relaxed, Release},
};

impl ReadRegs for Registers {
    fn read(&self, offset: usize) -> u32 {
        Registers::read(self, offset)
    }
}

impl ReadRegs for Cti {
    fn read(&self, offset: usize) -> u32 {
        Cti::read(self, offset)
    }
}

impl Regs for Cti {
    fn write(&self, offset: usize, value: u32) {
        Cti::write(self, offset, value);
    }
}

impl ReadRegs for Tmc {
    fn read(&self, offset: usize) -> u32 {
        Tmc::read(self, offset)
    }
}

impl Regs for Tmc {
    fn write(&self, offset: usize, value: u32) {
        Tmc::write(self, offset, value);
    }
}

impl EtrPort for Tmc {
    fn buffer_size(&self) -> usize {
        Tmc::buffer_size(self)
    }

    fn capture(&mut self, rewind: bool) {
        Tmc::capture(self, rewind);
    }

    fn halt(&mut self) {
        Tmc::halt(self);
    }

    fn retire(&mut self) -> Option<usize> {
        Tmc::retire(self)
    }

    fn read_retired(&mut self, range: Range<usize>, reader: impl FnOnce(&[u8])) {
        Tmc::read_retired(self, range, reader);
    }
}

/// `CLOCK_MONOTONIC`.
pub(super) struct KernelClock;

impl Clock for KernelClock {
    fn now(&self) -> Nanos {
        clock::now()
    }

    fn relax(&self) {
        kernel::processor::cpu_relax();
    }
}

/// This CPU's view of a sink. Without a link it has no ring and no source.
pub(super) struct ThisCpu<'a> {
    id: usize,
    sink: &'a Sink,
    link: Option<Borrow<'a, RingState>>,
    irqs_off: &'a LocalInterruptDisabled,
}

impl<'a> ThisCpu<'a> {
    pub(super) fn new(sink: &'a Sink, irqs_off: &'a LocalInterruptDisabled) -> Self {
        Self {
            id: CpuId::current().as_u32() as usize,
            sink,
            link: sink.links.get(irqs_off),
            irqs_off,
        }
    }

    pub(super) fn ring(&self) -> Option<Ring> {
        let link = self.link.as_ref()?;
        Some(Ring {
            task_bound: link.follows_task(),
            traces_kernel: !link.excludes_kernel(),
            ..link.data().ring
        })
    }

    pub(super) fn task(&self) -> Task {
        Task {
            exiting: task::is_exiting(),
            killed: task::is_killed(),
            freezing: task::is_freezing(),
            kernel_thread: task::is_kernel_thread(),
            real_time: task::is_real_time(),
            reader: (self.link.as_ref()).is_some_and(|link| link.data().reader.is_current()),
        }
    }

    fn with_link(&mut self, f: impl FnOnce(&mut Link<RingState>)) {
        self.link.as_deref_mut().map(f);
    }

    fn set_holding(&self, value: bool) {
        if let Some(holding) = self.sink.holding.get(self.id) {
            holding.store(value, Relaxed);
        }
    }
}

impl Clock for ThisCpu<'_> {
    fn now(&self) -> Nanos {
        KernelClock.now()
    }

    fn relax(&self) {
        KernelClock.relax();
    }
}

impl AuxRing for ThisCpu<'_> {
    fn window(&self) -> Option<Window> {
        let transaction = self.link.as_ref()?.transaction()?;
        Some(Window {
            head: transaction.head,
            free: transaction.free,
            wakeup: transaction.wakeup,
        })
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.with_link(|link| link.write(offset, bytes));
    }

    fn skip(&mut self, len: usize) {
        self.with_link(|link| link.skip(len));
    }

    fn commit(&mut self, len: usize, flags: Flags) {
        self.with_link(|link| link.end(len, perf_flags(flags)));
    }

    fn reopen(&mut self) {
        self.with_link(Link::begin);
    }

    fn with_progress<R>(&self, f: impl FnOnce(&mut Progress) -> R) -> Option<R> {
        Some(f(&mut self.link.as_ref()?.data().progress.lock()))
    }
}

impl Cpu for ThisCpu<'_> {
    fn id(&self) -> usize {
        self.id
    }

    fn interrupted_address(&self) -> usize {
        irq::interrupted_address(self.irqs_off)
    }

    fn pause_source(&mut self) {
        self.with_link(Link::pause_source);
    }

    fn resume_source(&mut self) {
        self.with_link(|link| {
            if !link.is_paused_by_user() {
                link.resume_source();
            }
        });
    }

    fn is_source_idle(&self) -> bool {
        self.link.as_ref().is_none_or(|link| link.is_source_idle())
    }

    fn arm(&mut self, delay: Nanos) {
        self.sink.arm(self.irqs_off, delay);
    }

    fn disarm(&mut self) {
        self.sink.disarm(self.irqs_off);
    }

    fn kick(&mut self, cpu: usize) {
        if let Some(cpu) = CpuId::from_u32(cpu as u32) {
            self.sink.ring(self.irqs_off, cpu);
        }
    }

    fn hold(&mut self) -> Hold {
        self.set_holding(true);
        self.task()
            .exemption()
            .unwrap_or_else(|| match self.sink.holder.hold(self.irqs_off) {
                Outcome::Held => Hold::Held,
                Outcome::Rescheduling => Hold::Requested,
                Outcome::Impossible => Hold::Escaped,
            })
    }

    fn stop_holding(&mut self) {
        self.set_holding(false);
    }

    fn unmask_interrupt(&mut self) {
        if let Some(watermark) = &self.sink.watermark {
            watermark.unmask();
        }
    }

    fn post(&mut self, word: u32) {
        self.sink.posted.store(word, Release);
    }

    fn posted(&self) -> u32 {
        self.sink.posted.load(Acquire)
    }

    fn trace(&mut self, event: Event) {
        let name = &self.sink.name;
        match event {
            Event::Switch { sources, paused } => trace::switch(name, sources as u32, paused),
            Event::Commit { len, flags, room } => trace::commit(name, len, perf_flags(flags), room),
            Event::Throttle { held } => trace::throttle(name, held),
            Event::Loss { cause, bytes } => trace::loss(name, loss_name(cause), bytes),
            Event::Sleep | Event::ThrottleTimeout => {}
        }
    }
}

fn perf_flags(flags: Flags) -> u64 {
    let gap = if flags.gap {
        aux_ring::PARTIAL | aux_ring::COLLISION
    } else {
        0
    };
    gap | if flags.truncated {
        aux_ring::TRUNCATED
    } else {
        0
    }
}

fn loss_name(cause: Loss) -> &'static CStr {
    match cause {
        Loss::Wrap => c"wrap",
        Loss::FlushTimeout => c"flush_timeout",
        Loss::BusError => c"bus_error",
        Loss::RingFull => c"ring_full",
        Loss::UnpausedSource => c"forced_switch",
    }
}
