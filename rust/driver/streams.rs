// SPDX-License-Identifier: GPL-2.0

//! The stream of each CPU, and every way into it.

use super::{
    cpu::ThisCpu,
    session::{Peek, RingState},
    sink::{sink_warn, SinkInfo},
    watcher::RingQueue,
};
use crate::{
    logic::{
        primitives::Irq,
        session::Session,
        sink,
        stream::{Stop, Stream},
        throttle::Waiter,
    },
    os::{
        coresight::{EventOps, Refusal},
        cpu_call::{self, WithCalls},
        event::{Event, Events},
        irq,
        irqs_off::IrqsOff,
        percpu::PerCpu,
        sync::Linux,
    },
};
use kernel::{prelude::*, sync::Arc};

/// A CPU's end of a sink, on the kernel.
pub(super) trait CpuSink: for<'a> sink::Sink<ThisCpu<'a>> + Send + 'static {
    /// Called before a stream starts on `ring`, and with `None` once it has stopped.
    fn set_ring(&mut self, _ring: Option<&RingState>) {}
}

struct Local<S> {
    stream: Stream<S>,
    sink: Arc<SinkInfo>,
    /// Why the last event was refused, if that is yet to be logged.
    refusal: Option<Refusal>,
}

pub(super) struct Table<S> {
    cpus: PerCpu<Local<S>>,
    pub(super) events: Arc<Events<RingState>>,
    irq: Arc<dyn Irq + Send + Sync>,
}

/// The streams into the sinks between which an event can move: one ETR, or all the TRBEs.
pub(super) type Streams<S> = WithCalls<Table<S>>;

/// Creates them. `make` gives each CPU's sink, and its end of that.
pub(super) fn new<S: CpuSink>(
    irq: Arc<dyn Irq + Send + Sync>,
    mut make: impl FnMut(u32) -> Result<(Arc<SinkInfo>, S)>,
) -> Result<Arc<Streams<S>>> {
    let cpus = PerCpu::new(|cpu| {
        let (sink, end) = make(cpu)?;
        Ok(Local {
            stream: Stream::new(end),
            sink,
            refusal: None,
        })
    })?;
    let events = Events::new()?;
    WithCalls::new(Table { cpus, events, irq })
}

impl<S: CpuSink> Streams<S> {
    /// Lends `f` this CPU's end of its sink.
    pub(super) fn with_own<R>(&self, irqs_off: &IrqsOff, f: impl FnOnce(&mut S) -> R) -> Option<R> {
        self.cpus.with(irqs_off, |local| f(&mut local.stream.sink))
    }

    /// Has the stream of `cpu` polled.
    pub(super) fn kick(&self, cpu: u32) {
        IrqsOff::with(|irqs_off| self.calls().send_ipi(irqs_off, cpu as usize));
    }

    fn enter<R>(
        &self,
        irqs_off: &IrqsOff,
        event: Option<&Event<RingState>>,
        f: impl FnOnce(&mut Stream<S>, &mut Option<Refusal>, &ThisCpu<'_>) -> R,
    ) -> Option<R> {
        self.cpus.with(irqs_off, |local| {
            let cpu = ThisCpu {
                irqs_off,
                sink: &local.sink,
                irq: &*self.irq,
                calls: self.calls(),
                event,
            };
            f(&mut local.stream, &mut local.refusal, &cpu)
        })
    }

    /// The same from outside perf's own calls.
    fn enter_running<R>(
        &self,
        irqs_off: &IrqsOff,
        f: impl FnOnce(&mut Stream<S>, &mut Option<Refusal>, &ThisCpu<'_>) -> R,
    ) -> Option<R> {
        (self.events).with_then_stop_if_closed(irqs_off, |event| self.enter(irqs_off, event, f))?
    }
}

impl<S: CpuSink> EventOps<RingState> for Streams<S> {
    fn source_starting(&self, irqs_off: &IrqsOff, event: &Event<RingState>) {
        self.enter(irqs_off, Some(event), |stream, _, cpu| {
            stream.sink.set_ring(Some(event.data()));
            stream.start(cpu);
        });
    }

    fn source_stopped(&self, irqs_off: &IrqsOff, event: &Event<RingState>, why: Stop) {
        self.enter(irqs_off, Some(event), |stream, _, cpu| {
            stream.stop(cpu, why);
            stream.sink.set_ring(None);
        });
    }

    /// Has the timer log `refusal`: printing could wake a task under the scheduler's lock.
    fn source_refused(&self, irqs_off: &IrqsOff, refusal: Refusal) {
        self.enter(irqs_off, None, |stream, pending, cpu| {
            *pending = Some(refusal);
            stream.poll_soon(cpu);
        });
    }
}

impl<S: CpuSink> cpu_call::Handler for Table<S> {
    fn call(streams: &Streams<S>, irqs_off: &IrqsOff) {
        streams.enter_running(irqs_off, |stream, refusal, cpu| {
            match refusal.take() {
                Some(Refusal::SourceInUse) => sink_warn!(cpu.sink, "this CPU is being traced through sysfs: write 0 to its source's enable_source"),
                Some(Refusal::ForeignRing) => sink_warn!(cpu.sink, "this sink was busy, claimed, unpowered or out of memory when the ring was mapped: try again, or name a sink, as in cs_etm/@tmc_etr0/"),
                None => {}
            }
            stream.poll(cpu);
        });
    }

    fn task_arrived(streams: &Streams<S>, irqs_off: &IrqsOff) {
        streams.enter_running(irqs_off, |stream, _, cpu| stream.task_arrived(cpu));
    }
}

impl<S: CpuSink> irq::Handler for Streams<S> {
    fn interrupt(&self, irqs_off: &IrqsOff) {
        self.enter_running(irqs_off, |stream, _, cpu| stream.interrupt(cpu));
    }
}

impl<S: CpuSink> Peek for Streams<S> {
    fn peek(
        &self,
        irqs_off: &IrqsOff,
        waiter: &mut Waiter,
        session: &Session<Linux>,
    ) -> Option<Arc<RingQueue>> {
        self.enter_running(irqs_off, |stream, _, cpu| {
            let sleeps = waiter.peek(cpu, stream, session);
            Some(cpu.event.filter(|_| sleeps)?.data().queue.clone())
        })?
    }
}
