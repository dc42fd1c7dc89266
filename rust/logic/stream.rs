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
    stats::Stat,
    time::Nanos,
    timer::Timer,
    user_page::{DataPace, UserPage},
    watcher::WatchedRing,
};

/// What a throttled task waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Awaited {
    /// The reader, to free some of the AUX ring.
    AuxRoom,
    /// The reader, to free some of perf's data ring.
    DataRoom,
    /// The end of a chunk to which it must add nothing.
    Switch,
}

/// The state of a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    /// No event is running.
    Off,
    /// Tasks run freely.
    Running,
    /// The current task waits before its next user instruction.
    Throttled(Awaited),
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
    /// The system suspends, and code that it traces runs meanwhile or afterwards.
    Suspend,
}

/// The stream of one CPU. Only that CPU touches it.
pub(crate) struct Stream<S> {
    /// This CPU's end of the sink.
    pub(crate) sink: S,
    pub(super) state: State,
    timer: Timer,
    data_pace: DataPace,
    /// What a stop has left for the next poll to log.
    unlogged: Option<Advice>,
    /// It is off, with its source paused, while its event runs on.
    is_powered_down: bool,
}

impl<S> Stream<S> {
    /// Creates a stream that is off.
    pub(crate) fn new(sink: S) -> Self {
        Self {
            sink,
            state: State::Off,
            timer: Timer::default(),
            data_pace: DataPace::default(),
            unlogged: None,
            is_powered_down: false,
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
        self.data_pace.start(&cx.watched.user_page(), now);
        let plan = self.plan(&cx, &level, now);
        self.follow(&cx, &level, &plan, now);
    }

    /// Stops it, if it is on. The source has been disabled.
    pub(crate) fn stop<E: Env>(&mut self, env: &E, why: Stop)
    where
        S: Sink<E>,
    {
        let was_powered_down = core::mem::take(&mut self.is_powered_down);
        if was_powered_down {
            self.state = State::Running;
        }
        let Some(cx) = self.context(env, Caller::Perf) else {
            return;
        };
        if was_powered_down {
            // The sink may have a gap to flag, or a snapshot to settle. An NMI cannot set the timer.
            self.sink.start(&cx);
        }
        let loss = match why {
            Stop::Orderly => None,
            Stop::PerfThrottle => Some(Loss::PerfThrottle),
            Stop::Suspend => Some(Loss::Suspend),
        };
        let leaves_gap = loss.inspect(|&cause| cx.report_loss(cause, 0)).is_some();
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
        if why == Stop::PerfThrottle {
            // perf leaves the handle open in this one case.
            cx.event.end(0, Flags::default());
        }
        self.turn_off(env);
        self.unlogged = self.unlogged.or_else(|| diversion(&cx));
        // That kind of stop may come from an NMI, which cannot start a timer.
        if self.unlogged.is_some() && why != Stop::PerfThrottle {
            self.poll_soon(env);
        }
    }

    /// Leaves the sink, as the CPU is about to lose power in idle. It is slow to wake from that, so
    /// nobody must wait for it or interrupt it.
    pub(crate) fn power_down<E: Env>(&mut self, env: &E)
    where
        S: Sink<E>,
    {
        let Some(cx) = self.context(env, Caller::Perf) else {
            return;
        };
        cx.event.pause_source();
        self.sink.stop(&cx, false);
        output::reopen(&cx);
        self.turn_off(env);
        self.is_powered_down = cx.event.handle().is_some();
        // If the power-down is called off, this may be all that comes before user code.
        env.hook_scheduler(self.is_powered_down);
    }

    /// Undoes [`Stream::power_down`], if that is yet to be done. The source must have been restored.
    pub(crate) fn power_up<E: Env>(&mut self, env: &E)
    where
        S: Sink<E>,
    {
        if !core::mem::take(&mut self.is_powered_down) {
            return;
        }
        self.start(env);
        if let Some(cx) = self
            .context(env, Caller::Perf)
            .filter(|cx| !cx.resume_source())
        {
            self.sink.note_stall(&cx);
        }
    }

    /// The same once this CPU takes interrupts, for a source that may not have been restored yet.
    pub(crate) fn power_up_soon(&mut self, env: &impl Env) {
        if self.is_powered_down {
            self.poll_soon(env);
        }
    }

    /// Handles a task that has come out of the scheduler.
    pub(crate) fn task_arrived<E: Env>(&mut self, env: &E)
    where
        S: Sink<E>,
    {
        let has_room = env.running().is_some_and(|(event, ring, _)| {
            event.ring().is_lossless() && !ring.user_page().is_data_low()
        });
        if self.state != State::Running || !has_room {
            self.poll(env);
        }
    }

    /// Does whatever the stream needs now.
    pub(crate) fn poll<E: Env>(&mut self, env: &E)
    where
        S: Sink<E>,
    {
        self.power_up(env);
        let entered = env.now();
        if let Some(advice) = self.unlogged.take() {
            env.log(advice);
        }
        let Some(cx) = self.context(env, Caller::Poll) else {
            return;
        };
        let knows_latency = self.timer.note_poll(entered, cx.is_idle) && !cx.is_idle;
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
        let page = cx.watched.user_page();
        let before = core::mem::replace(&mut self.state, throttle(cx, plan, &page));
        if self.state == State::Exempt && before != State::Exempt {
            cx.env.report(Stat::ThrottleEscape);
        }
        let is_throttled = matches!(self.state, State::Throttled(_));
        let is_producing = cx.ring.traces_kernel || !is_throttled;
        if is_producing != level.is_producing {
            self.sink.set_producing(cx, is_producing);
        }
        // perf calls no driver when a task takes over from idle, or from a sibling. The second
        // still writes to the data ring.
        let guards_data = cx.ring.is_lossless() && cx.settings.throttles();
        cx.env.hook_scheduler(cx.is_idle || guards_data);

        let mut next = match cx.is_idle || !is_producing {
            true => plan.next_at_rest,
            false => plan.next,
        };
        if let Some(until_low) = self.data_pace.until_low(&page, now).filter(|_| guards_data) {
            let (Next::Poll(delay) | Next::AgeOut(delay)) = &mut next;
            *delay = until_low.min(*delay);
        }
        if let (Next::Poll(delay), Caller::Poll) = (&mut next, cx.caller) {
            // The program gets none of the time that this poll has taken.
            let spent = cx.env.now().saturating_sub(now);
            let least = self.timer.min_period(cx.is_idle).saturating_add(spent);
            *delay = least.max(*delay);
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
        if let Some(diversion) = diversion(cx) {
            cx.env.log(diversion);
        }
        if !knows_latency || cx.settings.drain_period().is_some() {
            return;
        }
        let (size, rate, max_rate) = (cx.ring.size, self.timer.rate, cx.settings.max_rate());
        let enough = budget::ring_for(max_rate, self.timer.min_period(false));
        if enough > size && cx.session.pace_logged.set() {
            cx.env.log(Advice::RingTooSmall { size, enough });
        } else if knows_rate && budget::outruns(rate, max_rate) && cx.session.pace_logged.set() {
            cx.env.log(Advice::TooFast { rate });
        }
    }
}

/// Returns what to log if the session's trace has been diverted, once.
fn diversion(cx: &Context<'_, impl Env>) -> Option<Advice> {
    let is_new = cx.session.was_diverted.is_set() && cx.session.diversion_logged.set();
    is_new.then_some(Advice::Diverted)
}

/// Keeps the current task from user code if there is no room for its trace, or for the records.
fn throttle(cx: &Context<'_, impl Env>, plan: &Plan, page: &UserPage) -> State {
    let timed_out = &cx.session.timed_out;
    if timed_out.is_set() && cx.watched.watch().shows_progress(page) {
        timed_out.take();
    }
    if cx.event.handle().is_none() || !cx.throttles() {
        return State::Running;
    }
    let awaited = match (plan.is_low, page.is_data_low(), plan.is_full) {
        (true, _, _) => Awaited::AuxRoom,
        (_, true, _) => Awaited::DataRoom,
        (_, _, true) => Awaited::Switch,
        _ => return State::Running,
    };
    match keep_from_user_code(cx) {
        true => State::Throttled(awaited),
        false => State::Exempt,
    }
}

/// Returns false if the current task must not wait, or cannot.
fn keep_from_user_code(cx: &Context<'_, impl Env>) -> bool {
    let task = cx.env.task();
    if !task.has_user_code_left() {
        true
    } else if task.is_exempt() {
        false
    } else if task.is_signalled {
        // The kernel runs works until there are none, and only then acts on the signal.
        cx.env.reschedule();
        true
    } else {
        cx.env.queue_task_work(cx.caller == Caller::Poll)
    }
}
