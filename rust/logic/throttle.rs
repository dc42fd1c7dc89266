// SPDX-License-Identifier: GPL-2.0

//! The life of a throttled task.
//!
//! Nothing signals that the reader has freed space, so someone has to poll. Each peek writes switch
//! records to perf's data ring, which the reader is not draining either. So the peeks back off, and
//! only one task of a session, the *poller*, makes them. It wakes the others when it is done.

use super::{
    context::{Caller, Context, Env},
    session::{ReaderState, Session},
    sink::Sink,
    stats::Stat,
    stream::{State, Stream},
    time::Nanos,
};

/// A peek costs two context switches, so a shorter sleep would mostly burn the CPU.
const MIN_SLEEP: Nanos = 50_000;

/// The longest first sleep. A reader that has once been slower than this may not be again.
const MAX_FIRST_SLEEP: Nanos = 1_000_000;

/// The longest sleep of the poller.
const MAX_SLEEP: Nanos = 100_000_000;

/// The sleep of the other tasks. It only matters if the poller is frozen.
const BACKSTOP_SLEEP: Nanos = 1_000_000_000;

/// The task work of a throttled task, and the wait queue of its session.
pub(crate) trait TaskWork {
    /// Calls [`Waiter::peek`] with interrupts off, on whichever CPU the task is now.
    fn peek(&mut self, waiter: &mut Waiter) -> Option<Nanos>;

    /// Returns how often [`TaskWork::wake_all`] has been called.
    fn wakeups(&self) -> u32;

    /// Sleeps for at most `duration`, and not at all if there have been more than `wakeups`.
    fn sleep(&self, duration: Nanos, wakeups: u32);

    /// Ends every sleep.
    fn wake_all(&self);
}

/// Keeps the current task until its ring has room, or waiting has become futile.
pub(crate) fn wait(work: &mut impl TaskWork) {
    let mut waiter = Waiter::default();
    loop {
        // Read before the peek, so that the poller's departure is not missed.
        let wakeups = work.wakeups();
        match work.peek(&mut waiter) {
            Some(duration) => work.sleep(duration, wakeups),
            None => break,
        }
    }
    if waiter.polled_for.is_some() {
        work.wake_all();
    }
}

/// A task in [`wait`].
#[derive(Debug, Default)]
pub(crate) struct Waiter {
    asleep_since: Option<Nanos>,
    /// Since when it has waited for a switch, and not for the reader.
    blocked_since: Option<Nanos>,
    /// If it is the poller, how long it has slept as that.
    polled_for: Option<Nanos>,
}

impl Waiter {
    /// Returns how long to sleep. On `None` the task runs on, and its work must be marked as done
    /// before interrupts come back: a poll counts on a work that is still queued.
    pub(crate) fn peek<E: Env>(
        &mut self,
        env: &E,
        stream: &mut Stream<impl Sink<E>>,
        session: &Session<E::Kernel>,
    ) -> Option<Nanos> {
        let sleep = self.next_sleep(env, stream, session);
        match (sleep, self.asleep_since) {
            (Some(_), None) => {
                self.asleep_since = Some(env.now());
                env.report(Stat::Sleep);
            }
            (None, Some(since)) => {
                let duration = env.now().saturating_sub(since);
                env.report(Stat::Throttle { duration });
            }
            _ => {}
        }
        if let (None, Some(slept)) = (sleep, self.polled_for) {
            session.stop_polling(env, slept);
        }
        sleep
    }

    fn next_sleep<E: Env>(
        &mut self,
        env: &E,
        stream: &mut Stream<impl Sink<E>>,
        session: &Session<E::Kernel>,
    ) -> Option<Nanos> {
        stream.poll(env);
        let (State::Throttled { is_low }, Some(cx)) =
            (stream.state, Context::new(env, Caller::Poll))
        else {
            return None;
        };
        // Another session's event may have taken over. That has queued a work of its own.
        if !core::ptr::eq(cx.session, session) || !env.task().has_user_code_left() {
            return None;
        }
        if !is_low {
            let since = *self.blocked_since.get_or_insert(env.now());
            // Every such task peeks, and a trace of the kernel takes each peek from the reserve.
            return Some(back_off(env.now().saturating_sub(since)));
        }
        self.blocked_since = None;
        let timeout = cx.settings.throttle_timeout();
        match session.time_reader(env, timeout) {
            ReaderState::Stalled(stalled) => {
                let sleep = match self.polled_for {
                    Some(_) => Some(back_off(stalled / 4)),
                    // A little less than the reader took last time, so that this can shrink.
                    None => (session.start_polling(env))
                        .map(|last| MIN_SLEEP.max(last.min(MAX_FIRST_SLEEP).saturating_mul(7) / 8)),
                };
                self.polled_for =
                    sleep.map(|sleep| sleep.saturating_add(self.polled_for.unwrap_or(0)));
                let sleep = sleep.unwrap_or(BACKSTOP_SLEEP);
                Some(sleep.min(timeout.saturating_sub(stalled)))
            }
            state => {
                if state == ReaderState::TimedOut {
                    env.report(Stat::ThrottleTimeout);
                }
                Some(0) // The next peek lets it go, unless the reader is back by then.
            }
        }
    }
}

fn back_off(waited: Nanos) -> Nanos {
    MAX_SLEEP.min(MIN_SLEEP.max(waited))
}
