// SPDX-License-Identifier: GPL-2.0

//! The CoreSight device of an ETR. It serves one session at a time, or a capture through sysfs.

use super::{
    bound_route::{Connected, NoRoute},
    capture::Capture,
    hold::Hold,
    state::{Etr, EtrStreams, LentBuffers},
    watermark::Watermark,
};
use crate::{
    driver::{
        session::{self, RingState, SessionGuard},
        shared::Shared,
        sink::{sink_warn, Attributes, SinkInfo},
        streams::CpuSink,
    },
    logic::{
        budget,
        chunk::Extent,
        context::Env,
        etr::EtrSink,
        ring::Ring,
        sysfs_capture::{self, Options},
    },
    os::{
        compat::cpu_pm,
        coresight::{self, EventOps, SinkDevice},
        cpu_call::Calls,
        device_file::Contents,
        etr_buf::{EtrBuf, Memory},
        event::Events,
        irqs_off::IrqsOff,
        mapping::Mapping,
        sysfs::Group,
        task::Thread,
    },
};
use kernel::{
    cpu::nr_cpu_ids,
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, CondVarTimeoutResult, Mutex, MutexGuard},
    time::msecs_to_jiffies,
};

/// How long a session waits for the sink. The rings of one that has just ended are freed from a
/// workqueue.
const BUSY_TIMEOUT_MS: u32 = 500;

impl CpuSink for EtrSink<Arc<Etr>, EtrBuf> {
    const IS_OFF_IN_SUSPEND: bool = true;
}

impl cpu_pm::Handler for EtrStreams {
    type Data = RingState;

    fn events(&self) -> &Events<RingState> {
        &self.events
    }

    fn timers(&self) -> &Calls {
        self.calls()
    }

    fn enter(&self, irqs_off: &IrqsOff) {
        self.with_stream(irqs_off, |stream, cpu| {
            stream.power_down(cpu);
            cpu.irq().release();
        });
    }

    fn abort(&self, irqs_off: &IrqsOff) {
        self.with_stream(irqs_off, |stream, cpu| stream.power_up_soon(cpu));
    }

    fn exit(&self, irqs_off: &IrqsOff) {
        self.with_stream(irqs_off, |stream, cpu| stream.power_up(cpu));
    }
}

/// The session that has the sink, and what is claimed for it. The fields are dropped in order.
struct Claimed {
    route: Option<Connected>,
    guard: SessionGuard,
    /// The thread that its newest ring follows, if that is not one CPU's.
    thread: Option<Thread>,
    /// Any ring may get any chunk, so either all are snapshots or none is.
    overwrite: bool,
    /// Only a CPU-wide event runs on an idle CPU.
    idle: Option<cpu_pm::Registration<EtrStreams>>,
    _buffers: Option<LentBuffers>,
    hold: Hold,
}

impl Claimed {
    /// Returns whether the current process can add `ring`, which follows `thread`, or else a CPU.
    /// A chunk goes whole to one ring, and perf takes all in a thread's ring for that thread's.
    fn can_take(&self, ring: Ring, thread: Option<&Thread>) -> bool {
        let fits = match (&self.thread, thread) {
            (Some(old), Some(new)) => old == new || old.is_exiting(),
            (old, new) => old.is_none() && new.is_none(),
        };
        fits && self.overwrite == ring.overwrite && self.guard.reader().is_current()
    }
}

/// At most one of the two has the sink.
pub(super) struct Users {
    session: Option<Claimed>,
    pub(super) capture: Capture,
}

// All that is pinned lies behind a pointer, which not every kernel's pointers say.
impl Unpin for Users {}

#[pin_data]
pub(super) struct EtrDevice {
    shared: Arc<Shared>,
    pub(super) etr: Arc<Etr>,
    sink: Arc<SinkInfo>,
    pub(super) streams: Arc<EtrStreams>,
    watermark: Arc<Watermark>,
    pub(super) memory: Memory,
    #[pin]
    pub(super) users: Mutex<Users>,
    #[pin]
    released: CondVar,
}

impl EtrDevice {
    pub(super) fn new(
        shared: &Arc<Shared>,
        (etr, memory): (Arc<Etr>, Memory),
        sink: Arc<SinkInfo>,
        streams: Arc<EtrStreams>,
        watermark: Arc<Watermark>,
        options: Options,
    ) -> Result<Arc<Self>> {
        let users = Users {
            session: None,
            capture: Capture::new(etr.clone(), sink.clone(), options),
        };
        let device = pin_init!(Self {
            shared: shared.clone(),
            etr,
            sink,
            streams,
            watermark,
            memory,
            users <- new_mutex!(users),
            released <- new_condvar!(),
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// Claims and wires again what a system suspend may have powered down.
    pub(super) fn renew(&self) {
        let Users { session, capture } = &mut *self.users.lock();
        capture.hold.iter().for_each(Hold::renew);
        if let Some(claimed) = session {
            claimed.hold.renew();
            if let Some(Err(why)) = claimed.route.as_mut().map(Connected::renew) {
                sink_warn!(self.sink, "no interrupt after the suspend: {}", why.0);
            }
        }
    }

    /// Waits briefly for the sink to have no session, other than one that can take the `new` ring.
    fn wait_for_turn(&self, new: Option<(Ring, Option<&Thread>)>) -> Result<MutexGuard<'_, Users>> {
        let may_share =
            |claimed: &Claimed| new.is_some_and(|(ring, thread)| claimed.can_take(ring, thread));
        let mut users = self.users.lock();
        let mut left = msecs_to_jiffies(BUSY_TIMEOUT_MS);
        loop {
            let Some(claimed) = users
                .session
                .as_ref()
                .filter(|&claimed| !may_share(claimed))
            else {
                return Ok(users);
            };
            let other = claimed.guard.reader();
            let is_mixed = new.is_some_and(|(ring, _)| ring.overwrite != claimed.overwrite);
            if left == 0 && other.is_current() && is_mixed {
                sink_warn!(self.sink, "an ETR cannot serve a snapshot beside a ring of the other kind: map all AUX rings read-only, or none");
                return Err(EBUSY);
            } else if left == 0 && other.is_current() {
                sink_warn!(self.sink, "an ETR mixes the trace of all its threads, so a thread's own ring must be its only one: record without --per-thread, or name one thread with -t");
                return Err(EBUSY);
            } else if left == 0 {
                sink_warn!(
                    self.sink,
                    "busy with the recording of {} (pid {}): wait for it to end, or choose another sink",
                    &*other.name()?,
                    other.pid()
                );
                return Err(EBUSY);
            }
            left = match self.released.wait_interruptible_timeout(&mut users, left) {
                CondVarTimeoutResult::Woken { jiffies } => jiffies,
                CondVarTimeoutResult::Timeout | CondVarTimeoutResult::Signal { .. } => 0,
            };
        }
    }

    fn begin_session(
        &self,
        device: SinkDevice<'_>,
        (ring, mapping): (Ring, Mapping<'_>),
        capture: &mut Capture,
    ) -> Result<Claimed> {
        let (streams, cpus) = (self.streams.clone(), device.count_sources(mapping)?);
        let guard = SessionGuard::new(&self.shared.sessions, &self.sink, streams, cpus)?;
        let hold = Hold::new(device, &self.memory, &self.sink)?;
        capture.reclaim_buffer()?;
        let buffers = LentBuffers::new(&self.etr, &self.memory)
            .inspect_err(|_| sink_warn!(self.sink, "no memory for two buffers of 2 MiB"))?;
        let wants_irq = self.watermark.exists() && !self.sink.settings().forces_timer();
        let log = |why: &NoRoute| sink_warn!(self.sink, "timer mode: {}", why.0);
        let connected = wants_irq.then(|| self.watermark.connect().inspect_err(log).ok());
        let connected = connected.flatten();
        self.etr.with(|etr| etr.begin_session(connected.is_some()));
        Ok(Claimed {
            guard,
            route: connected.flatten(),
            thread: None,
            overwrite: ring.overwrite,
            idle: None,
            _buffers: buffers,
            hold,
        })
    }
}

impl Attributes for EtrDevice {
    fn sink(&self) -> &SinkInfo {
        &self.sink
    }

    fn watermark(&self) -> Option<&'static str> {
        self.watermark.name()
    }

    fn min_ring(&self) -> usize {
        budget::MIN_RING
    }

    fn settings_changed(&self) {
        if let Some(claimed) = &self.users.lock().session {
            (0..nr_cpu_ids()).for_each(|cpu| self.streams.kick(cpu));
            claimed.guard.settings_changed();
        }
    }
}

impl coresight::SinkOps for EtrDevice {
    type Data = RingState;

    const FORMAT: u64 = 0;
    const GROUPS: &'static [Group<Self>] =
        &[Self::FLOW, Self::STATS, Self::CAPTURE, Self::MANAGEMENT];

    fn ring_mapped(
        &self,
        device: SinkDevice<'_>,
        ring: Ring,
        mapping: Mapping<'_>,
    ) -> Result<RingState> {
        session::check(&self.sink, ring, budget::MIN_RING)?;
        let thread = mapping.thread();
        let users = &mut *self.wait_for_turn(Some((ring, thread.as_ref())))?;
        if users.capture.has_sink() {
            let cure = "write 0 to each source's enable_source";
            sink_warn!(self.sink, "busy with a capture through sysfs: {cure}");
            return Err(EBUSY);
        }
        let mut new = None;
        let claimed = match &mut users.session {
            Some(claimed) => claimed,
            None => new.insert(self.begin_session(device, (ring, mapping), &mut users.capture)?),
        };
        if !ring.task_bound && claimed.idle.is_none() {
            claimed.idle = Some(cpu_pm::Registration::new(self.streams.clone())?);
        }
        let ring = claimed.guard.add_ring(&self.sink, (ring, mapping), None)?;
        claimed.thread = thread;
        users.session = users.session.take().or(new);
        Ok(ring)
    }

    fn ring_unmapped(&self, ring: &RingState) {
        let session = &mut self.users.lock().session;
        if (session.take_if(|claimed| !claimed.guard.remove_ring(ring))).is_some() {
            self.released.notify_all();
        }
    }

    fn event_ops(&self) -> &impl EventOps<RingState> {
        &*self.streams
    }

    fn sysfs_source_starting(&self, device: SinkDevice<'_>) -> Result {
        let capture = &mut self.wait_for_turn(None)?.capture;
        capture.add_source(&self.memory, || Hold::new(device, &self.memory, &self.sink))
    }

    fn sysfs_source_stopped(&self) {
        self.users.lock().capture.remove_source();
    }
}

/// The open `/dev/tmc_etrN`.
pub(super) struct Readout {
    device: Arc<EtrDevice>,
    /// Here, and not under the mutex: a read can fault, and perf takes that under `mmap_lock`.
    captured: Option<(EtrBuf, Extent)>,
}

impl Contents for Readout {
    type Data = EtrDevice;

    fn open(device: &Arc<EtrDevice>) -> Result<Self> {
        Ok(Self {
            captured: Some(device.users.lock().capture.open()?),
            device: device.clone(),
        })
    }

    fn read(&self, position: usize, len: usize, reader: impl FnOnce(&[u8])) {
        if let Some(captured) = &self.captured {
            sysfs_capture::read(captured, position, len, reader);
        }
    }
}

impl Drop for Readout {
    fn drop(&mut self) {
        if let Some((buffer, _)) = self.captured.take() {
            self.device.users.lock().capture.close(buffer);
        }
    }
}
