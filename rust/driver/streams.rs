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
        primitives::{Event as _, Irq},
        session::Session,
        sink,
        stream::{Stop, Stream},
        throttle::Waiter,
    },
    os::{
        compat::AtomicFlag,
        coresight::{EventOps, Refusal},
        cpu_call::{self, WithCalls},
        event::{Event, Events},
        irq,
        irqs_off::IrqsOff,
        percpu::PerCpu,
        suspend::{self, Disabled},
        sync::Linux,
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Relaxed, Arc, Mutex},
};

/// A CPU's end of a sink, on the kernel.
pub(super) trait CpuSink: for<'a> sink::Sink<ThisCpu<'a>> + Send + 'static {
    /// Whether it, or a link on the way to it, can lose power in a system suspend while this CPU runs.
    const IS_OFF_IN_SUSPEND: bool = false;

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
    is_suspending: AtomicFlag,
    is_suspended: AtomicFlag,
    /// The events that are disabled for a system suspend.
    suspended: Pin<KBox<Mutex<KVec<Disabled>>>>,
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
    WithCalls::new(Table {
        cpus,
        events: Events::new()?,
        irq,
        is_suspending: AtomicFlag::new(false),
        is_suspended: AtomicFlag::new(false),
        suspended: KBox::pin_init(new_mutex!(KVec::new()), GFP_KERNEL)?,
    })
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

    /// Stops the streams that a system suspend would otherwise find running.
    pub(super) fn suspend(&self) -> Result {
        self.is_suspending.store(true, Relaxed);
        let disabled = self.events.disable_cpu_wide();
        self.is_suspending.store(false, Relaxed);
        *self.suspended.lock() = disabled?;
        if S::IS_OFF_IN_SUSPEND {
            self.is_suspended.store(true, Relaxed);
            // That leaves the event of this task, which is not frozen, and any without a file.
            self.events.restart_all();
        }
        Ok(())
    }

    /// Starts them again.
    pub(super) fn resume(&self) {
        self.is_suspended.store(false, Relaxed);
        let disabled = core::mem::take(&mut *self.suspended.lock());
        drop(disabled);
    }

    /// Lends `f` this CPU's stream, in the idle task.
    pub(super) fn with_stream(
        &self,
        irqs_off: &IrqsOff,
        f: impl FnOnce(&mut Stream<S>, &ThisCpu<'_>),
    ) {
        self.enter_running(irqs_off, |stream, _, cpu| f(stream, cpu));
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
        self.events.with_then_stop_if_closed(
            irqs_off,
            |event| self.enter(irqs_off, event, f),
            |event| self.source_stopped(irqs_off, event, Stop::PerfThrottle),
        )?
    }
}

impl<S: CpuSink> EventOps<RingState> for Streams<S> {
    fn is_suspended(&self) -> bool {
        self.is_suspended.load(Relaxed)
    }

    fn source_starting(&self, irqs_off: &IrqsOff, event: &Event<RingState>) {
        self.enter(irqs_off, Some(event), |stream, _, cpu| {
            stream.sink.set_ring(Some(event.data()));
            stream.start(cpu);
        });
    }

    fn source_stopped(&self, irqs_off: &IrqsOff, event: &Event<RingState>, why: Stop) {
        let ring = event.ring();
        let is_suspend = self.is_suspending.load(Relaxed) && !ring.task_bound;
        let why = match is_suspend && (ring.traces_kernel || !suspend::keeps_cpus()) {
            true if why == Stop::Orderly => Stop::Suspend,
            _ => why,
        };
        self.enter(irqs_off, Some(event), |stream, _, cpu| {
            stream.stop(cpu, why);
            self.irq.release();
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
                Some(Refusal::Suspended) => sink_warn!(cpu.sink, "a task cannot be traced while it suspends the system, nor a CPU whose two rings were mapped by different processes: suspend from outside the recording, and map both in one"),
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
