// SPDX-License-Identifier: GPL-2.0

//! One CPU's trace, from the start of its event to the stop.
//!
//! perf calls [`Stream::start`] and [`Stream::stop`]. All else ends in [`Stream::poll`]: the timer,
//! an IPI, the sink's interrupt, the scheduler's hook and a throttled task. A poll looks at the
//! sink, asks [`budget::plan`] what to do, does it, and sets the timer.

use super::{
    budget::{self, Level, Next, Pace, Plan},
    chunk::{Fill, Loss},
    context::{Caller, Context, Env},
    output,
    primitives::{Advice, Event},
    record::Flags,
    sink::Sink,
    time::Nanos,
    timer::Timer,
};

/// The state of a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    /// No event is running.
    Off,
    /// Tasks run freely.
    Running,
    /// The current task waits before its next user instruction: for the reader if the ring
    /// `is_low`, and otherwise for a switch.
    Throttled { is_low: bool },
    /// It should wait, but it must not or cannot.
    Exempt,
}

/// Why perf stops an event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stop {
    /// Its task has left the CPU, or it is disabled, or it could not start.
    Orderly,
    /// A sampling event in its group interrupts too often. The task runs on.
    PerfThrottle,
}

/// The stream of one CPU. Only that CPU touches it.
pub(crate) struct Stream<S> {
    /// This CPU's end of the sink.
    pub(crate) sink: S,
    pub(super) state: State,
    timer: Timer,
}

impl<S> Stream<S> {
    /// Creates a stream that is off.
    pub(crate) fn new(sink: S) -> Self {
        Self {
            sink,
            state: State::Off,
            timer: Timer::default(),
        }
    }

    /// Starts it for an event whose source is about to be enabled.
    pub(crate) fn start<E: Env>(&mut self, env: &E)
    where
        S: Sink<E>,
    {
        let Some(cx) = Context::new(env, Caller::Perf) else {
            return env.warn("a stream starts without an event");
        };
        if self.state != State::Off {
            cx.report_loss(Loss::Bug, 0);
            self.sink.stop(&cx, true);
            output::reopen(&cx);
        }
        let level = self.sink.start(&cx);
        let now = env.now();
        let plan = self.plan(&cx, &level, now);
        self.follow(&cx, &level, &plan, now);
    }

    /// Stops it, if it is on. The source has been disabled.
    pub(crate) fn stop<E: Env>(&mut self, env: &E, why: Stop)
    where
        S: Sink<E>,
    {
        let Some(cx) = self.context(env, Caller::Perf) else {
            return;
        };
        let leaves_gap = why == Stop::PerfThrottle;
        if leaves_gap {
            cx.report_loss(Loss::PerfThrottle, 0);
        }
        let had_ring = cx.event.handle().is_some();
        self.sink.stop(&cx, leaves_gap);
        if self.state != State::Running && had_ring {
            // A task is going to sleep until the reader has run. Padding takes room, which the
            // sink no longer counts on.
            output::reopen(&cx);
            if budget::is_low(&cx.ring, self.sink.room(&cx)) {
                output::wake_reader(&cx, &S::FILLER);
            }
        }
        if leaves_gap {
            // perf leaves the handle open in this one case.
            cx.event.end(0, Flags::default());
        }
        self.turn_off(env);
    }

    /// Does whatever the stream needs now.
    pub(crate) fn poll<E: Env>(&mut self, env: &E)
    where
        S: Sink<E>,
    {
        let entered = env.now();
        let Some(cx) = self.context(env, Caller::Poll) else {
            return;
        };
        let knows_latency = !cx.is_idle && self.timer.note_poll(entered);
        let has_worked = self.sink.catch_up(&cx);
        if cx.event.handle().is_none() {
            self.state = State::Running; // No task waits for a ring that is gone.
            return;
        }

        let (mut level, mut now) = (self.sink.level(&cx), env.now());
        let knows_rate = !has_worked && self.timer.measure(now, level.pending());
        let is_intact = matches!(level.fill, Fill::Bytes(_));
        self.advise(&cx, knows_latency, knows_rate && is_intact);
        let mut plan = self.plan(&cx, &level, now);
        // A task that can be throttled can wait for any CPU.
        let force = (plan.is_full || plan.is_low) && !cx.can_throttle();
        let can_wait = has_worked && !plan.is_full && !level.must_switch;
        if plan.switch && (force || !(level.is_blocked || can_wait)) {
            self.sink.switch(&cx, force);
            if cx.truncated.get() {
                return self.turn_off(env);
            }
            (level, now) = (self.sink.level(&cx), env.now());
            plan = self.plan(&cx, &level, now);
        }
        self.follow(&cx, &level, &plan, now);
    }

    /// Has it polled as soon as this CPU takes interrupts, even if it is off.
    pub(crate) fn poll_soon(&mut self, env: &impl Env) {
        self.timer.set(env, env.now(), 0, Next::Poll(0));
    }

    /// Handles the sink's interrupt.
    pub(crate) fn interrupt<E: Env>(&mut self, env: &E)
    where
        S: Sink<E>,
    {
        let is_off = self.state == State::Off;
        self.sink.count_irq(env, is_off);
        if !is_off {
            self.poll(env);
            env.irq().acknowledge();
        }
    }

    fn context<'a, E: Env>(&self, env: &'a E, caller: Caller) -> Option<Context<'a, E>> {
        if self.state == State::Off {
            return None;
        }
        let cx = Context::new(env, caller);
        if cx.is_none() {
            env.warn("a stream has outlived its event");
        }
        cx
    }

    fn plan(&self, cx: &Context<'_, impl Env>, level: &Level, now: Nanos) -> Plan {
        let pace = Pace {
            max_rate: cx.settings.max_rate(),
            recent_rate: self.timer.rate,
            period: cx.settings.drain_period(),
        };
        let irq_at = level.irq_at.filter(|_| cx.session.irq_failure().is_none());
        budget::plan(&cx.ring, &Level { irq_at, ..*level }, &pace, now)
    }

    /// Throttles or releases the current task, and sets the timer.
    fn follow<E: Env>(&mut self, cx: &Context<'_, E>, level: &Level, plan: &Plan, now: Nanos)
    where
        S: Sink<E>,
    {
        self.state = throttle(cx, level, plan);
        let is_throttled = matches!(self.state, State::Throttled { .. });
        let is_producing = cx.ring.traces_kernel || !is_throttled;
        if is_producing != level.is_producing {
            self.sink.set_producing(cx, is_producing);
        }
        // perf calls no driver when a task takes over from idle, or from a sibling.
        cx.env
            .hook_scheduler(cx.is_idle || self.state != State::Running);

        let mut next = match cx.is_idle || !is_producing {
            true => plan.next_at_rest,
            false => plan.next,
        };
        if let (Next::Poll(delay), Caller::Poll) = (&mut next, cx.caller) {
            // The kernel holds back all timers if one keeps expiring within its own interrupt.
            let spent = cx.env.now().saturating_sub(now);
            *delay = self.timer.min_period().saturating_add(spent).max(*delay);
        }
        self.timer.set(cx.env, now, level.pending(), next);
    }

    fn turn_off(&mut self, env: &impl Env) {
        self.state = State::Off;
        self.timer.stop(env);
        env.hook_scheduler(false);
    }

    /// Logs, once for each session, what may cost it trace.
    fn advise(&self, cx: &Context<'_, impl Env>, knows_latency: bool, knows_rate: bool) {
        let failure = cx.session.irq_failure();
        if let Some(failure) = failure.filter(|_| cx.session.irq_failure_logged.set()) {
            cx.env.log(failure);
        }
        if !knows_latency || cx.settings.drain_period().is_some() {
            return;
        }
        let (size, rate, max_rate) = (cx.ring.size, self.timer.rate, cx.settings.max_rate());
        let enough = budget::ring_for(max_rate, self.timer.min_period());
        if enough > size && cx.session.pace_logged.set() {
            cx.env.log(Advice::RingTooSmall { size, enough });
        } else if knows_rate && budget::outruns(rate, max_rate) && cx.session.pace_logged.set() {
            cx.env.log(Advice::TooFast { rate });
        }
    }
}

/// Keeps the current task from user code if `plan` has no room for its trace.
fn throttle(cx: &Context<'_, impl Env>, level: &Level, plan: &Plan) -> State {
    // A copy that is under way needs its handle, and a start has just got one.
    let is_fresh = cx.session.has_timed_out() && !level.has_work;
    if is_fresh && cx.caller == Caller::Poll {
        output::refresh(cx);
    }
    let Some(handle) = cx.event.handle().filter(|_| cx.ring.is_lossless()) else {
        return State::Running;
    };
    if (plan.is_low && cx.settings.throttles()) || is_fresh {
        (cx.session).note_tail(cx.env, cx.progress, cx.ring.tail(&handle), is_fresh);
    }
    if !(plan.is_low || plan.is_full) || !cx.throttles() {
        return State::Running;
    }
    let task = cx.env.task();
    if !task.has_user_code_left() || (!task.is_exempt() && cx.env.queue_task_work()) {
        State::Throttled {
            is_low: plan.is_low,
        }
    } else {
        State::Exempt
    }
}
