// SPDX-License-Identifier: GPL-2.0

//! A session: the rings that one process has mapped, and the task works that throttle its tasks.

use super::sink::{sink_warn, SinkInfo};
use crate::{
    logic::{
        ring::Ring,
        session::{self, Progress, Waiters},
        throttle::{self, TaskWork, Waiter},
        time::Nanos,
    },
    os::{
        irqs_off::IrqsOff,
        ring_view::RingView,
        sync::{new_raw_lock, Linux},
        task::Process,
        task_work::{self, Pool, WithWorks, Work},
    },
};
use kernel::{cpu::nr_cpu_ids, prelude::*, sync::Arc};

/// The streams that a session's tasks run under.
pub(super) trait Peek: Send + Sync {
    /// Calls [`Waiter::peek`] with this CPU's stream.
    fn peek(&self, irqs_off: &IrqsOff, waiter: &mut Waiter, data: &SessionData) -> Option<Nanos>;
}

pub(super) struct SessionData {
    pub(super) state: session::Session<Linux>,
    /// The process that mapped the rings, and reads them.
    pub(super) reader: Process,
    streams: Arc<dyn Peek>,
}

impl task_work::Handler for SessionData {
    fn run(work: &mut Work<'_, Self>) {
        throttle::wait(work);
    }
}

impl TaskWork for Work<'_, SessionData> {
    fn peek(&mut self, waiter: &mut Waiter) -> Option<Nanos> {
        IrqsOff::with(|irqs_off| {
            let sleep = self.owner.streams.peek(irqs_off, waiter, self.owner);
            if sleep.is_none() {
                self.complete(irqs_off);
            }
            sleep
        })
    }

    fn wakeups(&self) -> u32 {
        self.owner.wakeups()
    }

    fn sleep(&self, duration: Nanos, wakeups: u32) {
        self.owner.sleep(duration, wakeups);
    }

    fn wake_all(&self) {
        self.owner.wake_all();
    }
}

/// What the driver keeps for each ring.
pub(super) struct RingState {
    pub(super) session: Arc<WithWorks<SessionData>>,
    pub(super) progress: Progress<Linux>,
    /// For a sink that writes straight into the ring.
    pub(super) view: Option<Arc<RingView>>,
}

/// Says in the log why `sink` refuses `ring`, if it does.
pub(super) fn check(sink: &SinkInfo, ring: Ring, min_size: usize) -> Result {
    if ring.size < min_size {
        let (size, min) = (ring.size >> 10, min_size >> 10);
        sink_warn!(
            sink,
            "a ring of {size} KiB is too small: use at least {min} KiB (perf record -m ,{min}K)"
        );
        return Err(EINVAL);
    }
    if !ring.can_wake_reader() {
        sink_warn!(is_advice: true, sink, "aux_watermark {} is out of reach in a ring of {} bytes, so only a loss will wake the reader: lower it, or poll", ring.aux_watermark, ring.size);
    }
    Ok(())
}

/// Keeps a session going from its first ring to its last. Dropping it releases its tasks.
pub(super) struct SessionGuard {
    pool: Pool<SessionData>,
    rings: usize,
}

impl SessionGuard {
    /// Begins a session of the current process.
    pub(super) fn new(sink: &SinkInfo, streams: Arc<dyn Peek>) -> Result<Self> {
        let session = SessionData {
            state: session::Session::new(new_raw_lock!(Waiters::default(), c"sluice_session")?),
            reader: Process::current(),
            streams,
        };
        // A task replaces its work on its way to sleep. The pool is for those that block in the
        // kernel before they get there.
        let count = (nr_cpu_ids() as usize).saturating_mul(4).saturating_add(32);
        let pool = Pool::new(session, count)
            .inspect_err(|error| sink_warn!(sink, "cannot set up the throttle: {error:?}"))?;
        Ok(Self { pool, rings: 0 })
    }

    pub(super) fn session(&self) -> &WithWorks<SessionData> {
        self.pool.works()
    }

    pub(super) fn add_ring(&mut self, view: Option<Arc<RingView>>) -> RingState {
        self.rings = self.rings.saturating_add(1);
        RingState {
            session: self.pool.works().clone(),
            progress: Progress::new(),
            view,
        }
    }

    /// Forgets `ring` if it is one of this session's. Returns whether any ring is left.
    pub(super) fn remove_ring(&mut self, ring: &RingState) -> bool {
        if Arc::ptr_eq(self.pool.works(), &ring.session) {
            self.rings = self.rings.saturating_sub(1);
        }
        self.rings > 0
    }
}
