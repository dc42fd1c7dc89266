// SPDX-License-Identifier: GPL-2.0

//! All that one call into the logic works with, on a CPU that has a running event.

use super::{
    chunk::Loss,
    primitives::{Cpu, Event, Irq, Kernel},
    ring::Ring,
    session::Session,
    settings::Settings,
    stats::{Stat, Stats},
    time::Nanos,
    watcher::WatchedRing,
};
use core::cell::Cell;

/// How long a stopped source may take to empty its FIFO. Its driver allows it as long to start.
const SOURCE_TIMEOUT: Nanos = 100_000;

/// What sysfs shows of one sink.
#[derive(Debug)]
pub(crate) struct Controls {
    /// The files under `flow/`.
    pub(crate) settings: Settings,
    /// The files under `stats/`.
    pub(crate) stats: Stats,
}

/// An event, its ring as the watcher has that, and the session that the ring belongs to.
pub(crate) type Running<'a, E, R, K> = (&'a E, &'a R, &'a Session<K>);

/// The kernel's primitives on one CPU, and the way from there to the state that others share.
pub(crate) trait Env: Cpu {
    /// A running event.
    type Event: Event;

    /// Its ring.
    type Ring: WatchedRing<Kernel = Self::Kernel>;

    /// Returns the interrupt of this CPU's sink.
    fn irq(&self) -> &dyn Irq;

    /// Returns the settings and counters of this CPU's sink. Their lock is the innermost.
    fn controls(&self) -> &<Self::Kernel as Kernel>::Lock<Controls>;

    /// Returns the event that is running, if any.
    fn running(&self) -> Option<Running<'_, Self::Event, Self::Ring, Self::Kernel>>;

    /// Shows the reader `head`, or any later one so far, in the snapshot ring of each CPU. Closing
    /// a handle shows that ring's own head again.
    fn share_head(&self, head: usize);

    /// Counts and traces `stat`.
    fn report(&self, stat: Stat) {
        self.locked(self.controls(), |controls| controls.stats.count(stat));
        self.trace(stat);
    }
}

/// Who has called the logic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Caller {
    /// perf, to start or stop the event. The scheduler's locks may be held.
    Perf,
    /// An interrupt, the scheduler's hook or a throttled task.
    Poll,
}

/// One call into the logic.
pub(crate) struct Context<'a, E: Env> {
    pub(crate) env: &'a E,
    pub(crate) event: &'a E::Event,
    pub(crate) caller: Caller,
    pub(crate) ring: Ring,
    pub(crate) watched: &'a E::Ring,
    pub(crate) session: &'a Session<E::Kernel>,
    pub(crate) settings: Settings,
    /// The CPU has nothing to run, which only a CPU-wide event sees.
    pub(crate) is_idle: bool,
    /// A TRUNCATED record has been committed, so perf is about to disable the event.
    pub(crate) truncated: Cell<bool>,
}

impl<'a, E: Env> Context<'a, E> {
    /// Returns `None` if no event is running.
    pub(crate) fn new(env: &'a E, caller: Caller) -> Option<Self> {
        let (event, watched, session) = env.running()?;
        let ring = event.ring();
        Some(Self {
            env,
            caller,
            event,
            ring,
            watched,
            session,
            settings: env.locked(env.controls(), |controls| controls.settings),
            is_idle: !ring.task_bound && env.is_idle(),
            truncated: Cell::new(false),
        })
    }

    /// Counts a loss, of which `bytes` had reached a buffer.
    pub(crate) fn report_loss(&self, cause: Loss, bytes: usize) {
        if cause == Loss::Bug {
            self.env.warn("a chunk was lost to a broken invariant");
        }
        self.env.report(Stat::Loss { cause, bytes });
    }

    /// Returns whether tasks are throttled when they outrun the ring.
    pub(crate) fn throttles(&self) -> bool {
        self.ring.is_lossless() && self.settings.throttles() && !self.session.timed_out.is_set()
    }

    /// Returns whether the current task would be kept from user code.
    pub(crate) fn can_throttle(&self) -> bool {
        self.throttles() && {
            let task = self.env.task();
            !task.has_user_code_left() || !task.is_exempt()
        }
    }

    /// Waits for the last trace of the stopped source, and returns whether it came. The source's
    /// driver does not wait, and a flush is no substitute: some units answer it early.
    pub(crate) fn await_source(&self) -> bool {
        self.env
            .spin_until(SOURCE_TIMEOUT, || self.event.is_source_idle())
    }

    /// Pauses the source, and does the same.
    pub(crate) fn pause_source(&self) -> bool {
        self.event.pause_source();
        self.await_source()
    }

    /// Restarts the source with a sync. A tracepoint's `aux-action` may have resumed it too early.
    pub(crate) fn resume_source(&self) -> bool {
        if !self.event.is_source_idle() {
            self.pause_source();
        }
        self.event.resume_source()
    }
}
