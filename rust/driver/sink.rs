// SPDX-License-Identifier: GPL-2.0

//! The state of sinks that interrupt handlers and the scheduler reach.

use super::{decline, lookout::Alarm, ports::ThisCpu, recording::RingState};
use crate::{
    logic::{
        collector::Collector,
        drain::{self, Drain, Shared, Source},
        overload::Load,
    },
    os::{
        clock,
        coresight::{Refusal, Stop},
        doorbell::{Answer, WithBells},
        links::Links,
        raw_lock::{new_raw_lock, RawLock},
    },
};
use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    interrupt::{local_interrupt_disable, LocalInterruptDisabled},
    prelude::*,
    str::CString,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc,
    },
};

/// A kind of sink.
pub(super) trait Kind: Collector + Send + Unpin + 'static {
    /// Whether each CPU has one, as opposed to all sharing one.
    const PER_CPU: bool;

    /// The flag that tells perf the format of its trace.
    const FORMAT: u64;

    /// What it needs for each ring.
    type Memory: Send + Sync;

    /// Its watermark interrupt.
    type Interrupt: Send + Sync;

    /// Has `interrupt` come to this CPU, whose task cannot outrun it then. Not under any lock.
    fn attract(_interrupt: &Self::Interrupt, _irqs_off: &LocalInterruptDisabled) {}

    /// Readies `interrupt` for the next watermark.
    fn unmask(interrupt: &Self::Interrupt, irqs_off: &LocalInterruptDisabled);
}

/// The logic of a sink, on the kernel's types.
pub(super) type SinkDrain<K> = Drain<K, KVec<Option<Source>>>;

/// One sink.
#[pin_data]
pub(super) struct Sink<K> {
    pub(super) name: CString,
    #[pin]
    drain: RawLock<SinkDrain<K>>,
    /// The word that CPUs spin on during a rendezvous.
    pub(super) posted: Atomic<u32>,
}

impl<K: Kind> Sink<K> {
    pub(super) fn new(name: CString, collector: K) -> Result<Arc<Self>> {
        let sources = if K::PER_CPU { 1 } else { nr_cpu_ids() };
        let slots = KVec::from_elem(None, sources as usize, GFP_KERNEL)?;
        Arc::pin_init(
            pin_init!(Self {
                name,
                drain <- new_raw_lock!(Drain::new(collector, slots), c"sluice_drain"),
                posted: Atomic::new(0),
            }),
            GFP_KERNEL,
        )
    }

    fn explain(&self, refusal: Refusal) {
        match refusal {
            Refusal::SourceInUse => decline!(
                self,
                "this CPU is being traced through sysfs: write 0 to its source's enable_source"
            ),
            Refusal::ForeignRing => decline!(self, "this sink was busy, claimed, unpowered or out of memory when the ring was mapped: try again, or name a sink, as in cs_etm/@tmc_etr0/"),
        }
    }
}

/// Removes the source of `cpu` from `drain`.
pub(super) fn leave<K: Kind>(drain: &mut SinkDrain<K>, cpu: &mut ThisCpu<'_, K>, stop: Stop) {
    match stop {
        Stop::Orderly => drain.leave(cpu),
        Stop::Throttled => drain.abandon(cpu),
    }
}

impl<K: Kind> Shared for Sink<K> {
    type Collector = K;
    type Slots = KVec<Option<Source>>;

    fn with<R>(&self, f: impl FnOnce(&mut SinkDrain<K>) -> R) -> R {
        f(&mut self.drain.lock())
    }
}

/// The sinks between which an event can move, with their timers: one ETR, or all the TRBEs.
pub(super) type Family<K> = WithBells<Members<K>>;

#[pin_data]
pub(super) struct Members<K: Kind> {
    sinks: KVec<Arc<Sink<K>>>,
    pub(super) links: Links<RingState<K>>,
    pub(super) cpus: KVec<Unlocked>,
    /// How many CPUs are holding and lookouts are watching. At 0 the scheduler is left alone.
    pub(super) watchers: Atomic<i32>,
    #[pin]
    pub(super) alarm: Alarm,
    pub(super) interrupt: K::Interrupt,
}

/// What one CPU keeps for itself, and needs without the sink's lock.
#[repr(align(64))]
pub(super) struct Unlocked {
    /// Whether arriving tasks are to be held.
    pub(super) holding: AtomicFlag,
    /// The [`Refusal`] that is yet to be logged, or 0.
    refusal: Atomic<u32>,
    away_from: Atomic<u64>,
    debt: Atomic<u64>,
}

impl Unlocked {
    fn new() -> Self {
        Self {
            holding: AtomicFlag::new(false),
            refusal: Atomic::new(0),
            away_from: Atomic::new(0),
            debt: Atomic::new(0),
        }
    }

    pub(super) fn load(&self) -> Load {
        Load {
            away_from: self.away_from.load(Relaxed),
            debt: self.debt.load(Relaxed),
        }
    }

    fn set_load(&self, load: Load) {
        self.away_from.store(load.away_from, Relaxed);
        self.debt.store(load.debt, Relaxed);
    }
}

impl<K: Kind> Members<K> {
    /// `sinks` has one element, or one for each CPU.
    pub(super) fn new(
        sinks: KVec<Arc<Sink<K>>>,
        interrupt: K::Interrupt,
    ) -> Result<Arc<Family<K>>> {
        let mut cpus = KVec::new();
        for _ in 0..nr_cpu_ids() {
            cpus.push(Unlocked::new(), GFP_KERNEL)?;
        }
        WithBells::new(try_pin_init!(Self {
            sinks,
            links: Links::new()?,
            cpus,
            watchers: Atomic::new(0),
            alarm <- Alarm::new(),
            interrupt,
        }))
    }

    /// Returns the sink that this CPU feeds.
    pub(super) fn local(&self, _irqs_off: &LocalInterruptDisabled) -> Option<&Arc<Sink<K>>> {
        let index = if K::PER_CPU {
            CpuId::current().as_u32()
        } else {
            0
        };
        self.sinks.get(index as usize)
    }
}

impl<K: Kind> Family<K> {
    /// Runs `f` with the sink of this CPU locked.
    pub(super) fn run<R>(
        &self,
        irqs_off: &LocalInterruptDisabled,
        f: impl FnOnce(&mut SinkDrain<K>, &mut ThisCpu<'_, K>) -> R,
    ) -> Option<R> {
        let sink = self.local(irqs_off)?;
        let mut cpu = ThisCpu::new(self, sink, irqs_off);
        Some(sink.with(|drain| f(drain, &mut cpu)))
    }

    /// Has the timer log `refusal`: printing could wake a task under the scheduler's lock.
    pub(super) fn explain_soon(&self, irqs_off: &LocalInterruptDisabled, refusal: Refusal) {
        if let Some(own) = self.cpus.get(CpuId::current().as_u32() as usize) {
            own.refusal.store(refusal as u32, Relaxed);
            self.arm(irqs_off, 0);
        }
    }

    /// Runs `f` with `sink` locked, from any context and any CPU.
    pub(super) fn configure<R>(
        &self,
        sink: &Sink<K>,
        f: impl FnOnce(&mut SinkDrain<K>, &mut ThisCpu<'_, K>) -> R,
    ) -> R {
        let irqs_off = local_interrupt_disable();
        let mut cpu = ThisCpu::new(self, sink, &irqs_off);
        sink.with(|drain| f(drain, &mut cpu))
    }
}

impl<K: Kind> Answer for Members<K> {
    fn answer(family: &Family<K>, irqs_off: &LocalInterruptDisabled) {
        let own = family.cpus.get(CpuId::current().as_u32() as usize);
        let (Some(own), Some(sink)) = (own, family.local(irqs_off)) else {
            return;
        };
        if let Some(refusal) = Refusal::from_code(own.refusal.load(Relaxed)) {
            own.refusal.store(0, Relaxed);
            sink.explain(refusal);
        }
        let (mut load, start) = (own.load(), clock::now());
        if let Some(rest) = load.rest(start) {
            // A source that joins arms the timer itself.
            if family.links.get(irqs_off).is_some() {
                family.arm(irqs_off, rest);
            }
            return;
        }
        let mut cpu = ThisCpu::new(family, sink, irqs_off);
        cpu.notice_redirection();
        drain::service(&**sink, &mut cpu);
        drop(cpu);
        let end = clock::now();
        load.visit(start, end);
        own.set_load(load);
        if load.rest(end).is_some() {
            family.run(irqs_off, |drain, cpu| drain.rest_begun(cpu));
        }
    }
}
