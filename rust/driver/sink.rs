// SPDX-License-Identifier: GPL-2.0

//! The state of a sink that interrupt handlers and the scheduler reach.

use super::{ports::ThisCpu, recorder::RingState, watermark::Watermark};
use crate::{
    logic::{
        drain::{self, Drain, Shared, Source},
        etr::Etr,
    },
    os::{
        doorbell::{Answer, WithBells},
        irq::{self, Line},
        links::Links,
        raw_lock::{new_raw_lock, RawLock},
        task_hold::Holder,
        tmc::Tmc,
    },
};
use kernel::{
    cpu::nr_cpu_ids,
    interrupt::{local_interrupt_disable, LocalInterruptDisabled},
    prelude::*,
    str::CString,
    sync::{
        atomic::{Atomic, AtomicFlag},
        Arc,
    },
};

/// The logic of a sink, on the kernel's types.
pub(super) type SinkDrain = Drain<Tmc, KVec<Option<Source>>>;

/// A sink with its timers.
pub(super) type Sink = WithBells<SinkState>;

#[pin_data]
pub(super) struct SinkState {
    pub(super) name: CString,
    #[pin]
    drain: RawLock<SinkDrain>,
    pub(super) links: Links<RingState>,
    /// The word that CPUs spin on during a rendezvous.
    pub(super) posted: Atomic<u32>,
    /// For each CPU, whether arriving tasks are to be held. It spares the scheduler the lock.
    pub(super) holding: KVec<AtomicFlag>,
    /// Whether some held task is watching for room.
    pub(super) has_lookout: AtomicFlag,
    #[pin]
    pub(super) holder: Holder,
    pub(super) watermark: Option<Watermark>,
}

impl SinkState {
    pub(super) fn new(
        name: CString,
        etr: Etr<Tmc>,
        watermark: Option<Watermark>,
    ) -> Result<Arc<Sink>> {
        let cpus = nr_cpu_ids() as usize;
        let drain = Drain::new(etr, KVec::from_elem(None, cpus, GFP_KERNEL)?);
        let mut holding = KVec::new();
        for _ in 0..cpus {
            holding.push(AtomicFlag::new(false), GFP_KERNEL)?;
        }
        WithBells::new(try_pin_init!(Self {
            name,
            drain <- new_raw_lock!(drain, c"sluice_drain"),
            links: Links::new()?,
            posted: Atomic::new(0),
            holding,
            has_lookout: AtomicFlag::new(false),
            holder <- Holder::new(),
            watermark,
        }))
    }
}

impl Sink {
    /// Runs `f` on this CPU with the sink locked.
    pub(super) fn run<R>(
        &self,
        irqs_off: &LocalInterruptDisabled,
        f: impl FnOnce(&mut SinkDrain, &mut ThisCpu<'_>) -> R,
    ) -> R {
        let mut cpu = ThisCpu::new(self, irqs_off);
        self.with(|drain| f(drain, &mut cpu))
    }

    /// The same, from any context.
    pub(super) fn configure<R>(&self, f: impl FnOnce(&mut SinkDrain, &mut ThisCpu<'_>) -> R) -> R {
        self.run(&local_interrupt_disable(), f)
    }
}

impl Shared for SinkState {
    type Port = Tmc;
    type Slots = KVec<Option<Source>>;

    fn with<R>(&self, f: impl FnOnce(&mut SinkDrain) -> R) -> R {
        f(&mut self.drain.lock())
    }
}

impl Answer for SinkState {
    fn answer(sink: &Sink, irqs_off: &LocalInterruptDisabled) {
        drain::service(&**sink, &mut ThisCpu::new(sink, irqs_off));
    }
}

impl irq::Handler for Sink {
    fn line(&self) -> Option<&Line> {
        Some(&self.watermark.as_ref()?.line)
    }

    fn interrupted(&self, irqs_off: &LocalInterruptDisabled) {
        self.run(irqs_off, |drain, cpu| drain.interrupted(cpu));
    }
}
