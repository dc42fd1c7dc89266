// SPDX-License-Identifier: GPL-2.0

//! Wakes the throttled tasks of a session, and times its reader.
//!
//! Nothing signals that the reader has freed space, so someone has to poll. A traced task cannot,
//! because each of its wake-ups writes to perf's data ring. So a timer reads the rings' user pages
//! for as long as any task sleeps.

use super::{
    primitives::{Atomic, Kernel},
    session::Session,
    time::Nanos,
    user_page::UserPage,
};

/// A tick interrupts the reader or the program, so a shorter period would mostly burn the CPU.
const MIN_PERIOD: Nanos = 50_000;

/// What each ring adds to that. Its page is in another CPU's cache.
const PERIOD_PER_RING: Nanos = 1_000;

const MAX_PERIOD: Nanos = 10_000_000;

/// A ring of a session, with the queue on which its tasks sleep.
pub(crate) trait WatchedRing {
    /// The types that CPUs share.
    type Kernel: Kernel;

    /// Returns what the watcher knows of it.
    fn watch(&self) -> &Watch<Self::Kernel>;

    /// Reads its user page. One that could not be found reads as all zeroes.
    fn user_page(&self) -> UserPage;

    /// Returns whether any task is on its queue.
    fn has_sleepers(&self) -> bool;

    /// Takes the first task off the queue, and wakes it.
    fn wake_one(&self);
}

/// Why the last task that went to sleep on a ring did so. That stands for all of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    /// When it began to look at the ring.
    pub(crate) since: Nanos,
    /// The tail that it saw. Any other is worth a new look.
    pub(crate) tail: usize,
    /// When to look again even so.
    pub(crate) retry_at: Nanos,
    /// How long to wait for a reader that frees nothing.
    pub(crate) timeout: Nanos,
    /// It waits for a switch. That is no fault of the reader's, unless the data ring is low too.
    pub(crate) awaits_switch: bool,
    /// It would have stopped if it could run its handler. The reader may have, as on Ctrl-Z.
    pub(crate) is_stopping: bool,
}

/// What the watcher knows of one ring.
pub(crate) struct Watch<K: Kernel> {
    /// A [`Wait`]. Reading half of a new one costs a needless wake-up, or a tick.
    wait: [K::Atomic; 6],
    /// The furthest tails seen. A reader that moves one back and forth frees nothing.
    aux_tail: K::Atomic,
    data_tail: K::Atomic,
}

impl<K: Kernel> Watch<K> {
    /// Describes a ring of which nothing has been read.
    pub(crate) fn new() -> Self {
        Self {
            wait: core::array::from_fn(|_| K::Atomic::zero()),
            aux_tail: K::Atomic::zero(),
            data_tail: K::Atomic::zero(),
        }
    }

    /// Notes why the current task is going to sleep.
    pub(crate) fn set_wait(&self, wait: Wait) {
        let words = [
            wait.since,
            wait.tail as u64,
            wait.retry_at,
            wait.timeout,
            wait.awaits_switch.into(),
            wait.is_stopping.into(),
        ];
        for (word, value) in self.wait.iter().zip(words) {
            word.swap(value);
        }
    }

    fn wait(&self) -> Wait {
        let [since, tail, retry_at, timeout, awaits_switch, is_stopping] =
            self.wait.each_ref().map(Atomic::get);
        Wait {
            since,
            tail: tail as usize,
            retry_at,
            timeout,
            awaits_switch: awaits_switch != 0,
            is_stopping: is_stopping != 0,
        }
    }

    /// Returns whether the reader has freed anything since the watcher last looked.
    pub(crate) fn shows_progress(&self, page: &UserPage) -> bool {
        // A trickle does not count: it may be no more than the records of the waiting tasks.
        let backlog = page.data_head.wrapping_sub(self.data_tail.get() as usize);
        is_ahead(page.aux_tail, &self.aux_tail)
            || (is_ahead(page.data_tail, &self.data_tail) && backlog > page.data_size / 8)
    }

    fn note_tails(&self, page: &UserPage) {
        for (tail, furthest) in [
            (page.aux_tail, &self.aux_tail),
            (page.data_tail, &self.data_tail),
        ] {
            if is_ahead(tail, furthest) {
                furthest.swap(tail as u64);
            }
        }
    }
}

fn is_ahead(tail: usize, furthest: &impl Atomic) -> bool {
    (tail as u64).wrapping_sub(furthest.get()) as i64 > 0
}

/// The state of a session's timer. One lock covers it, the timer and the list of rings.
#[derive(Debug, Default)]
pub(crate) struct Watcher {
    last_tick: Nanos,
    next_tick: Option<Nanos>,
    /// How long tasks have slept since the reader last freed anything. The time for which they
    /// were stopped or frozen is not in it, since the reader often is too.
    slept: Nanos,
    /// The same, less the time for which any was stopping.
    stalled: Nanos,
}

impl Watcher {
    /// Asks for a tick soon, as when a task has joined a queue. Returns the timer's new expiry, if any.
    pub(crate) fn start(&mut self, now: Nanos) -> Option<Nanos> {
        let expiry = now.saturating_add(MIN_PERIOD);
        match self.next_tick {
            None => self.last_tick = now,
            Some(next_tick) if next_tick <= expiry => return None,
            Some(_) => {}
        }
        self.next_tick = Some(expiry);
        self.next_tick
    }

    /// Handles the timer. Returns its next expiry, if any task is still asleep.
    pub(crate) fn tick<'a, R: WatchedRing + 'a, I: Iterator<Item = &'a R>>(
        &mut self,
        session: &Session<R::Kernel>,
        rings: impl Fn() -> I,
        now: Nanos,
    ) -> Option<Nanos> {
        let until_timeout = self.time_reader(session, rings(), now);
        let mut period = (self.slept / 8).min(MAX_PERIOD).min(until_timeout);
        let (mut least, mut has_sleepers) = (0, false);
        for ring in rings() {
            least = PERIOD_PER_RING.saturating_add(least);
            if !ring.has_sleepers() {
                continue;
            }
            let (wait, page) = (ring.watch().wait(), ring.user_page());
            let has_news = page.aux_tail != wait.tail || now >= wait.retry_at;
            // One at a time, so that a crowd does not overflow the data ring by waking.
            if session.has_changed_since(wait.since) || (has_news && !page.is_data_low()) {
                ring.wake_one();
            }
            has_sleepers |= ring.has_sleepers();
            period = period.min(wait.retry_at.checked_sub(now).unwrap_or(period));
        }
        let period = period.max(least).max(MIN_PERIOD);
        self.next_tick = has_sleepers.then(|| now.saturating_add(period));
        self.next_tick
    }

    /// Gives up on a reader that has freed nothing in any ring. Returns how long it has left.
    fn time_reader<'a, R: WatchedRing + 'a>(
        &mut self,
        session: &Session<R::Kernel>,
        rings: impl Iterator<Item = &'a R>,
        now: Nanos,
    ) -> Nanos {
        let (mut has_progress, mut is_stopping, mut timeout) = (false, false, Nanos::MAX);
        for ring in rings {
            let (watch, page) = (ring.watch(), ring.user_page());
            has_progress |= watch.shows_progress(&page);
            watch.note_tails(&page);
            if ring.has_sleepers() {
                let wait = watch.wait();
                if !wait.awaits_switch || page.is_data_low() {
                    timeout = timeout.min(wait.timeout);
                }
                is_stopping |= wait.is_stopping;
            }
        }
        let elapsed = now.saturating_sub(core::mem::replace(&mut self.last_tick, now));
        self.slept = self.slept.saturating_add(elapsed);
        if !is_stopping {
            self.stalled = self.stalled.saturating_add(elapsed);
        }
        if has_progress {
            session.timed_out.take();
        }
        if session.task_found_room.take() || has_progress || session.timed_out.is_set() {
            (self.slept, self.stalled) = (0, 0);
        } else if self.stalled >= timeout {
            (self.slept, self.stalled) = (0, 0);
            session.timeout_uncounted.set();
            session.timed_out.set();
        }
        match is_stopping {
            true => Nanos::MAX,
            false => timeout.saturating_sub(self.stalled),
        }
    }
}
