// SPDX-License-Identifier: GPL-2.0

//! A session: the rings that one process has mapped, and the task works that throttle its tasks.

use super::{
    shared_head::SharedHead,
    sink::{sink_warn, SinkInfo},
    watcher::{RingQueue, WatchedRings},
};
use crate::{
    logic::{
        ring::Ring,
        session::Session,
        throttle::{self, TaskWork, Waiter},
    },
    os::{
        irqs_off::IrqsOff,
        mapping::Mapping,
        ring_view::RingView,
        sched_hook::{Hooked, SchedulerHook},
        sync::Linux,
        task::Process,
        task_work::{self, Pool, Work, Works},
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// The streams that a session's tasks run under.
pub(super) trait Peek: Send + Sync {
    /// Calls [`Waiter::peek`] with this CPU's stream. Returns the ring to sleep on, if any.
    fn peek(
        &self,
        irqs_off: &IrqsOff,
        waiter: &mut Waiter,
        session: &Session<Linux>,
    ) -> Option<Arc<RingQueue>>;
}

pub(super) struct SessionData {
    /// Also those that its reader has on other sinks, since that works through them all.
    pub(super) rings: Arc<WatchedRings>,
    pub(super) shared_head: SharedHead,
    /// The process that mapped the rings, and reads them.
    pub(super) reader: Process,
    streams: Arc<dyn Peek>,
}

impl task_work::Handler for SessionData {
    fn run(&self, work: &mut Work<'_>) {
        throttle::wait(&mut Throttled {
            session: self,
            work,
            ring: None,
        });
    }
}

struct Throttled<'a, 'b> {
    session: &'a SessionData,
    work: &'a mut Work<'b>,
    ring: Option<Arc<RingQueue>>,
}

impl TaskWork for Throttled<'_, '_> {
    fn peek(&mut self, waiter: &mut Waiter) -> bool {
        let SessionData { rings, streams, .. } = self.session;
        IrqsOff::with(|irqs_off| {
            self.ring = streams.peek(irqs_off, waiter, &rings.session);
            if self.ring.is_none() {
                self.work.complete(irqs_off);
            }
            self.ring.is_some()
        })
    }

    fn sleep(&mut self) {
        if let Some(ring) = self.ring.take() {
            self.session.rings.sleep(&ring);
        }
    }
}

/// What the driver keeps for each ring.
pub(super) struct RingState {
    pub(super) session: Arc<SessionData>,
    pub(super) works: Arc<Works>,
    pub(super) queue: Arc<RingQueue>,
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

/// The module's sessions. One process can have one on each of many ETRs.
#[pin_data]
pub(super) struct Sessions {
    pub(super) hook: Arc<SchedulerHook>,
    #[pin]
    list: Mutex<KVec<Arc<SessionData>>>,
}

impl Sessions {
    pub(super) fn new() -> Result<Arc<Self>> {
        let hook = SchedulerHook::new()?;
        let sessions = pin_init!(Self {
            hook,
            list <- new_mutex!(KVec::new()),
        });
        Arc::pin_init(sessions, GFP_KERNEL)
    }
}

/// Keeps a session going from its first ring to its last.
pub(super) struct SessionGuard {
    session: Arc<SessionData>,
    ring_count: usize,
    pool: Pool,
    all: Arc<Sessions>,
    _hook: Hooked,
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        (self.all.list.lock()).retain(|other| !Arc::ptr_eq(other, &self.session));
    }
}

impl SessionGuard {
    /// Begins a session of the current process, on `streams` that so many `cpus` can use.
    pub(super) fn new(
        all: &Arc<Sessions>,
        sink: &SinkInfo,
        streams: Arc<dyn Peek>,
        cpus: usize,
    ) -> Result<Self> {
        let refuse = |error: &Error| sink_warn!(sink, "cannot set up the throttle: {error:?}");
        let _hook = SchedulerHook::get(&all.hook).inspect_err(refuse)?;
        let mut sessions = all.list.lock();
        let sibling = sessions.iter().find(|other| other.reader.is_current());
        let session = SessionData {
            rings: sibling.map_or_else(WatchedRings::empty, |other| Ok(other.rings.clone()))?,
            shared_head: SharedHead::new()?,
            reader: Process::current(),
            streams,
        };
        let session = Arc::new(session, GFP_KERNEL)?;
        // Enough that tasks seldom have to wait for more.
        let count = cpus.saturating_mul(4).saturating_add(32);
        let pool = Pool::new(session.clone(), count).inspect_err(refuse)?;
        sessions.push(session.clone(), GFP_KERNEL)?;
        Ok(Self {
            session,
            ring_count: 0,
            pool,
            all: all.clone(),
            _hook,
        })
    }

    pub(super) fn reader(&self) -> &Process {
        &self.session.reader
    }

    /// Has the throttled tasks look at the settings again.
    pub(super) fn settings_changed(&self) {
        self.session.rings.settings_changed();
    }

    /// `view` is for a sink that writes straight into the ring, and so cannot share its head.
    pub(super) fn add_ring(
        &mut self,
        sink: &SinkInfo,
        (ring, mapping): (Ring, Mapping<'_>),
        view: Option<Arc<RingView>>,
    ) -> Result<RingState> {
        let queue = RingQueue::new(mapping.user_page())?;
        if queue.page.is_none() {
            sink_warn!(is_advice: true, sink, "cannot see the data ring, so that may overflow: map it read-write, through the same file descriptor as the AUX ring");
        }
        if ring.overwrite && ring.per_cpu && view.is_none() {
            self.session.shared_head.add(&queue)?;
        }
        (self.session.rings.add(&queue))
            .inspect_err(|_| self.session.shared_head.remove(&queue))?;
        self.ring_count = self.ring_count.saturating_add(1);
        Ok(RingState {
            queue,
            session: self.session.clone(),
            works: self.pool.works().clone(),
            view,
        })
    }

    /// Forgets `ring` if it is one of this session's. Returns whether any ring is left.
    pub(super) fn remove_ring(&mut self, ring: &RingState) -> bool {
        if Arc::ptr_eq(&ring.session, &self.session) {
            self.session.shared_head.remove(&ring.queue);
            self.session.rings.remove(&ring.queue);
            self.ring_count = self.ring_count.saturating_sub(1);
        }
        self.ring_count > 0
    }
}
