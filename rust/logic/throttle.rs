// SPDX-License-Identifier: GPL-2.0

//! The life of a throttled task. It sleeps on its ring's queue until the [watcher](super::watcher)
//! wakes it, and then *peeks*: it polls the stream of its CPU, to see whether it may run.

use super::{
    context::{Caller, Context, Env},
    primitives::Event,
    session::Session,
    sink::Sink,
    stats::Stat,
    stream::{Awaited, State, Stream},
    time::Nanos,
    watcher::{Wait, WatchedRing},
};

/// The longest time without a peek. Only that notices an event that has been disabled.
const MAX_SLEEP: Nanos = 100_000_000;

/// The task work of a throttled task.
pub(crate) trait TaskWork {
    /// Calls [`Waiter::peek`] with interrupts off, on whichever CPU the task is now.
    fn peek(&mut self, waiter: &mut Waiter) -> bool;

    /// Joins the queue of the ring that it peeked at, starts the watcher, and sleeps. That also
    /// ends if the ring is unmapped, or the task [is signalled](super::primitives::Task).
    fn sleep(&mut self);
}

/// Keeps the current task until its rings have room, or waiting has become futile.
pub(crate) fn wait(work: &mut impl TaskWork) {
    let mut waiter = Waiter::default();
    while work.peek(&mut waiter) {
        work.sleep();
    }
}

/// A task in [`wait`].
#[derive(Debug, Default)]
pub(crate) struct Waiter {
    asleep_since: Option<Nanos>,
    /// Since when it has waited for a switch, and not for the reader.
    blocked_since: Option<Nanos>,
}

impl Waiter {
    /// Returns whether to sleep. If not, the work must be marked as done before interrupts come
    /// back: a poll counts on a work that is still queued.
    pub(crate) fn peek<E: Env>(
        &mut self,
        env: &E,
        stream: &mut Stream<impl Sink<E>>,
        session: &Session<E::Kernel>,
    ) -> bool {
        let sleeps = self.must_sleep(env, stream, session);
        if session.timeout_uncounted.take() {
            env.report(Stat::ThrottleTimeout);
        }
        match (sleeps, self.asleep_since) {
            (true, None) => {
                self.asleep_since = Some(env.now());
                env.report(Stat::Sleep);
            }
            (false, Some(since)) => {
                if matches!(stream.state, State::Running | State::Off) {
                    session.task_found_room.set();
                }
                let duration = env.now().saturating_sub(since);
                env.report(Stat::Throttle { duration });
            }
            _ => {}
        }
        sleeps
    }

    fn must_sleep<E: Env>(
        &mut self,
        env: &E,
        stream: &mut Stream<impl Sink<E>>,
        session: &Session<E::Kernel>,
    ) -> bool {
        let since = env.now();
        stream.poll(env);
        let (State::Throttled(awaited), Some(cx)) = (stream.state, Context::new(env, Caller::Poll))
        else {
            return false;
        };
        let task = env.task();
        // Another session's event may have taken over. That keeps the task by itself.
        if !core::ptr::eq(cx.session, session) || !task.has_user_code_left() {
            return false;
        }
        if task.is_signalled {
            // The signal may be newer than the poll. The kernel acts on it, and the hook queues a
            // new work before any user code.
            env.reschedule();
            return false;
        }
        let blocked_since = self.blocked_since.take().unwrap_or(since);
        let sleep = match awaited {
            Awaited::AuxRoom => MAX_SLEEP,
            Awaited::DataRoom => 0,
            // This backs off, since a trace of the kernel takes each peek from the reserve.
            Awaited::Switch => {
                self.blocked_since = Some(blocked_since);
                since.saturating_sub(blocked_since).min(MAX_SLEEP)
            }
        };
        cx.watched.watch().set_wait(Wait {
            since,
            tail: cx.event.handle().map_or(0, |handle| cx.ring.tail(&handle)),
            retry_at: since.saturating_add(sleep),
            timeout: cx.settings.throttle_timeout(),
            awaits_switch: awaited == Awaited::Switch,
            is_stopping: task.is_stopping,
        });
        true
    }
}
