// SPDX-License-Identifier: GPL-2.0

//! The kernel's primitives, for the logic.

use super::{
    session::RingState,
    sink::{sink_warn, SinkInfo},
    watcher::RingQueue,
};
use crate::{
    logic::{
        context::{Controls, Env, Running},
        primitives::{Advice, Atomic as _, Cpu, Irq, Locker, Task},
        stats::Stat,
        time::{Clock, Nanos},
    },
    os::{
        clock::Monotonic,
        cpu_call::Calls,
        event::Event,
        irqs_off::IrqsOff,
        log,
        sync::{Linux, RawLock},
        task,
        task_work::Works,
        trace,
    },
};
use kernel::{cpu::CpuId, processor::cpu_relax, sync::atomic::Atomic};

/// This CPU, for the length of one call into the logic.
pub(super) struct ThisCpu<'a> {
    pub(super) irqs_off: &'a IrqsOff,
    pub(super) sink: &'a SinkInfo,
    pub(super) irq: &'a dyn Irq,
    pub(super) calls: &'a Calls,
    pub(super) event: Option<&'a Event<RingState>>,
}

impl Clock for ThisCpu<'_> {
    fn now(&self) -> Nanos {
        Monotonic.now()
    }

    fn relax(&self) {
        cpu_relax();
    }
}

impl Locker for ThisCpu<'_> {
    type Kernel = Linux;

    fn locked<T, R>(&self, lock: &RawLock<T>, f: impl FnOnce(&mut T) -> R) -> R {
        lock.with(self.irqs_off, f)
    }
}

impl Cpu for ThisCpu<'_> {
    fn id(&self) -> usize {
        CpuId::current().as_u32() as usize
    }

    fn spin_while(&self, word: &Atomic<u64>, value: u64, deadline: Nanos) {
        while word.get() == value && self.now() < deadline {
            cpu_relax();
        }
    }

    fn start_timer(&self, expiry: Nanos) {
        self.calls.start_timer(self.irqs_off, expiry);
    }

    fn cancel_timer(&self) {
        self.calls.cancel_timer(self.irqs_off);
    }

    fn send_ipi(&self, cpu: usize) {
        self.calls.send_ipi(self.irqs_off, cpu);
    }

    fn hook_scheduler(&self, on: bool) {
        self.calls.hook_scheduler(self.irqs_off, on);
    }

    fn is_idle(&self) -> bool {
        task::is_idle()
    }

    fn in_interrupt(&self) -> bool {
        task::in_interrupt()
    }

    fn task(&self) -> Task {
        task::describe(self.event.map(|event| &event.data().session.reader))
    }

    fn queue_task_work(&self, may_wake: bool) -> bool {
        (self.event).is_some_and(|event| Works::queue(&event.data().works, self.irqs_off, may_wake))
    }

    fn reschedule(&self) {
        task::reschedule();
    }

    fn trace(&self, stat: Stat) {
        trace::emit(&self.sink.name, stat);
    }

    fn log(&self, advice: Advice) {
        macro_rules! advise {
            ($($line:tt)*) => { sink_warn!(is_advice: true, self.sink, $($line)*) };
        }
        match advice {
            Advice::RingTooSmall { size, enough } => advise!("this CPU cannot poll a ring of {} KiB often enough for flow/max_rate_mbps, so trace may be lost: use {1} KiB (perf record -m ,{1}K)", size >> 10, enough >> 10),
            Advice::TooFast { rate } => advise!("trace has come at {rate} MB/s, so some may be lost: raise flow/max_rate_mbps above that"),
            Advice::BusError => advise!("a bus error stopped the trace and raised no interrupt, so the timer takes over for this recording: check the sink's IOMMU and dma-ranges"),
            Advice::Diverted => sink_warn!(self.sink, "an ETF on the way here is in use as a sink, and keeps this recording's trace: end the other recording, or the capture through sysfs"),
            Advice::LateIrq => advise!("the watermark interrupt did not come in time, so the timer takes over for this recording: if that recurs, write 1 to flow/force_timer"),
        }
    }

    fn warn(&self, what: &'static str) {
        log::warn_once(what);
    }
}

impl Env for ThisCpu<'_> {
    type Event = Event<RingState>;
    type Ring = RingQueue;

    fn irq(&self) -> &dyn Irq {
        self.irq
    }

    fn controls(&self) -> &RawLock<Controls> {
        &self.sink.controls
    }

    fn running(&self) -> Option<Running<'_, Self::Event, RingQueue, Linux>> {
        let (event, ring) = self.event.map(|event| (event, event.data()))?;
        Some((event, &ring.queue, &ring.session.rings.session))
    }

    fn share_head(&self, head: usize) {
        if let Some(event) = self.event {
            event.data().session.shared_head.show(self.irqs_off, head);
        }
    }
}
