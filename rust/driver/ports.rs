// SPDX-License-Identifier: GPL-2.0

//! The logic's view of a CPU, on the kernel.

use super::{
    recording::RingState,
    sink::{Family, Kind, Sink},
};
use crate::{
    logic::{
        port::{AuxRing, Clock, Cpu, Nanos},
        record::Flags,
        ring::{Ring, Window},
        stall::{Hold, Patience, Progress, Task},
        stats::{Event, Loss},
    },
    os::{
        aux_ring::{self, Link},
        clock, irq,
        links::Borrow,
        task,
        task_hold::Outcome,
        trace,
    },
};
use kernel::{
    cpu::CpuId,
    interrupt::LocalInterruptDisabled,
    prelude::*,
    sync::atomic::{Acquire, Relaxed, Release},
};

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
pub(super) struct ThisCpu<'a, K: Kind> {
    id: usize,
    family: &'a Family<K>,
    sink: &'a Sink<K>,
    link: Option<Borrow<'a, RingState<K>>>,
    irqs_off: &'a LocalInterruptDisabled,
}

impl<'a, K: Kind> ThisCpu<'a, K> {
    pub(super) fn new(
        family: &'a Family<K>,
        sink: &'a Sink<K>,
        irqs_off: &'a LocalInterruptDisabled,
    ) -> Self {
        Self {
            id: CpuId::current().as_u32() as usize,
            family,
            sink,
            link: family.links.get(irqs_off),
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

    pub(super) fn ring_state(&self) -> Option<&RingState<K>> {
        Some(self.link.as_ref()?.data())
    }

    pub(super) fn task(&self) -> Task {
        Task {
            exiting: task::is_exiting(),
            killed: task::is_killed(),
            freezing: task::is_freezing(),
            kernel_thread: task::is_kernel_thread(),
            real_time: task::is_real_time(),
            reader: (self.link.as_ref())
                .is_some_and(|link| link.data().session.reader.is_current()),
        }
    }

    pub(super) fn notice_redirection(&mut self) {
        self.with_link(Link::end_if_redirected);
    }

    fn with_link(&mut self, f: impl FnOnce(&mut Link<RingState<K>>)) {
        self.link.as_deref_mut().map(f);
    }

    fn set_holding(&self, value: bool) {
        let own = self.family.cpus.get(self.id);
        if let Some(own) = own.filter(|own| own.holding.load(Relaxed) != value) {
            own.holding.store(value, Relaxed);
            (self.family.watchers).fetch_add(if value { 1 } else { -1 }, Relaxed);
        }
    }
}

impl<K: Kind> Clock for ThisCpu<'_, K> {
    fn now(&self) -> Nanos {
        KernelClock.now()
    }

    fn relax(&self) {
        KernelClock.relax();
    }
}

impl<K: Kind> AuxRing for ThisCpu<'_, K> {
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
        self.with_link(|link| link.end(len, perf_flags(flags) | K::FORMAT));
    }

    fn reopen(&mut self) {
        self.with_link(Link::begin);
    }

    fn with_progress<R>(&self, f: impl FnOnce(&mut Progress, &mut Patience) -> R) -> Option<R> {
        let ring = self.link.as_ref()?.data();
        let mut patience = ring.session.patience.lock();
        let mut progress = *ring.progress.access(&patience);
        let result = f(&mut progress, &mut patience);
        *ring.progress.access_mut(&mut patience) = progress;
        Some(result)
    }
}

impl<K: Kind> Cpu for ThisCpu<'_, K> {
    fn id(&self) -> usize {
        self.id
    }

    fn interrupted_address(&self) -> usize {
        irq::interrupted_address(self.irqs_off)
    }

    fn rest(&self) -> Option<Nanos> {
        self.family.cpus.get(self.id)?.load().rest(self.now())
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
        self.family.arm(self.irqs_off, delay);
    }

    fn disarm(&mut self) {
        self.family.disarm(self.irqs_off);
    }

    fn kick(&mut self, cpu: usize) {
        if let Some(cpu) = CpuId::from_u32(cpu as u32) {
            self.family.ring(self.irqs_off, cpu);
        }
    }

    fn hold(&mut self) -> Hold {
        self.set_holding(true);
        if let Some(exempt) = self.task().exemption() {
            return exempt;
        }
        match self
            .ring_state()
            .map(|ring| ring.session.holder.hold(self.irqs_off))
        {
            Some(Outcome::Held) => Hold::Held,
            Some(Outcome::Rescheduling) => Hold::Requested,
            Some(Outcome::Impossible) | None => Hold::Escaped,
        }
    }

    fn stop_holding(&mut self) {
        self.set_holding(false);
    }

    fn unmask_interrupt(&mut self) {
        K::attract(&self.family.interrupt, self.irqs_off);
        K::unmask(&self.family.interrupt, self.irqs_off);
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
        Loss::PerfThrottle => c"perf_throttle",
    }
}
