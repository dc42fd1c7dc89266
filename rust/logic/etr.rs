// SPDX-License-Identifier: GPL-2.0

//! An ETR as a sink. Any number of CPUs feed it, and it has two buffers.
//!
//! A chunk holds the trace of all its sources, and goes whole to the ring of one of them. Each CPU
//! guards only its own ring, so the one that ran user code last can always take the chunk. A CPU
//! leaves the chunk behind only if another can take it too.
//!
//! The lock covers the registers and the books. A source's pause and the copy are outside it.

mod copy;
mod quiesce;
pub(crate) mod snapshot;
mod state;

pub(crate) use quiesce::{Member, Slots};
pub(crate) use state::State;

use super::{
    budget::{self, Level},
    context::{Caller, Context, Env},
    hw::port::TmcPort,
    output,
    primitives::{Atomic, Event, Kernel, Locker},
    record::{Flags, NULL_FRAME},
    ring::FRAME,
    sink::Sink,
    time::Nanos,
};
use copy::Delivery;
use core::ops::Deref;
use quiesce::Status;
use state::{AfterUnlock, Done, Leave, Step};

/// One ETR.
pub(crate) struct Etr<K: Kernel, P: TmcPort, S> {
    /// Others take it only while no stream is on.
    pub(crate) state: K::Lock<State<P, S>>,
    /// A packed [`Status`].
    status: K::Atomic,
    buffer_size: usize,
}

impl<K: Kernel, P: TmcPort, S: Slots> Etr<K, P, S> {
    /// Wraps the `state` of an ETR whose buffers have `buffer_size` bytes.
    pub(crate) fn new(state: K::Lock<State<P, S>>, buffer_size: usize) -> Self {
        Self {
            state,
            status: K::Atomic::zero(),
            buffer_size,
        }
    }

    /// Runs `f` with the lock held. Returns its result, and the status that waiters then see.
    fn locked<R>(
        &self,
        cpu: &impl Locker<Kernel = K>,
        f: impl FnOnce(&mut State<P, S>) -> R,
    ) -> (R, Status) {
        cpu.locked(&self.state, |state| {
            let before = state.quiesce.status;
            let result = f(state);
            let status = state.quiesce.status;
            if status != before {
                self.status.swap(status.pack());
            }
            (result, status)
        })
    }

    /// Waits for the round that this CPU has acknowledged. Returns its record if it was the leader.
    fn wait<E: Env<Kernel = K>>(
        &self,
        cx: &Context<'_, E>,
        (mut step, mut status): (Step<P::Buffer>, Status),
    ) -> Option<Delivery<P::Buffer>> {
        let (env, rounds) = (cx.env, status.rounds);
        loop {
            let deadline = match step {
                Step::Led(delivery) => return Some(delivery),
                Step::Released => return None,
                Step::Wait(deadline) => deadline,
            };
            env.spin_while(&self.status, status.pack(), deadline);
            status = Status::unpack(self.status.get());
            if status.rounds != rounds {
                return None;
            }
            if status.turn == Some(env.id() as u16) || env.now() >= deadline {
                (step, status) =
                    self.locked(env, |state| match state.quiesce.status.rounds == rounds {
                        true => state.step(cx),
                        false => Step::Released,
                    });
            }
        }
    }
}

/// One CPU's end of the ETR that `R` points to.
pub(crate) struct EtrSink<R, B> {
    etr: R,
    /// A record that is too long for one interrupt, and is partly copied.
    deferred: Option<Delivery<B>>,
}

impl<R, K, P, S> EtrSink<R, P::Buffer>
where
    R: Deref<Target = Etr<K, P, S>>,
    K: Kernel,
    P: TmcPort,
    S: Slots,
{
    /// Creates the end of a CPU whose source is off.
    pub(crate) fn new(etr: R) -> Self {
        Self {
            etr,
            deferred: None,
        }
    }

    /// Copies and commits `delivery`. With `may_defer`, it lets interrupts in after one slice.
    fn deliver(
        &mut self,
        cx: &Context<'_, impl Env<Kernel = K>>,
        mut delivery: Delivery<P::Buffer>,
        may_defer: bool,
    ) {
        while !delivery.advance(cx, budget::MAX_COPY) {
            if may_defer && self.etr.locked(cx.env, State::defer_copy).0 {
                self.deferred = Some(delivery);
                return;
            }
        }
        // First, because a tracepoint in the lock can pause the event, which needs the handle.
        if cx.caller == Caller::Poll {
            output::reopen(cx);
        }
        (self.etr).locked(cx.env, |state| state.end_copy(cx, delivery.buffer));
    }

    /// Goes on with a deferred record. Returns whether there was one.
    fn resume_delivery(&mut self, cx: &Context<'_, impl Env<Kernel = K>>, may_defer: bool) -> bool {
        let Some(delivery) = self.deferred.take() else {
            return false;
        };
        (self.etr).locked(cx.env, |state| state.quiesce.status.is_copying = true);
        self.deliver(cx, delivery, may_defer);
        true
    }

    /// Has the chunk flagged unless the source has stopped or started `in_time`.
    fn check_source(&self, cx: &Context<'_, impl Env<Kernel = K>>, in_time: bool) {
        if !in_time {
            self.etr.locked(cx.env, State::note_stall);
        }
    }

    /// Has the chunk flagged if an ETF has kept some of it. An ETF's mode cannot change while any
    /// path runs through it, so a look before the source leaves covers all its time.
    fn check_path(&self, cx: &Context<'_, impl Env<Kernel = K>>) {
        if cx.event.handle().is_some() && cx.event.is_diverted() {
            cx.session.was_diverted.set();
            self.etr.locked(cx.env, State::note_diversion);
        }
    }

    /// Removes the source, which has stopped.
    fn leave(&mut self, cx: &Context<'_, impl Env<Kernel = K>>, leaves_gap: bool) {
        let (env, etr, mut done) = (cx.env, &*self.etr, Done::Nothing);
        self.check_path(cx);
        self.check_source(cx, cx.await_source());
        if leaves_gap {
            etr.locked(env, |state| state.note_gap(cx));
        }
        let delivery = loop {
            match etr.locked(env, |state| state.leave(cx, done)) {
                (Leave::Now, _) => return,
                (Leave::AfterFlush(number), _) => {
                    while !etr.locked(env, |state| state.poll_flush(cx, number)).0 {
                        env.relax();
                    }
                    done = Done::Flush;
                }
                (Leave::AfterCopy, status) => {
                    env.spin_while(&etr.status, status.pack(), Nanos::MAX)
                }
                (Leave::AfterRound(step), status) => match etr.wait(cx, (step, status)) {
                    Some(delivery) => break delivery,
                    None => done = Done::Round,
                },
            }
        };
        self.deliver(cx, delivery, false);
    }

    /// Readies the rings for perf, which reads a snapshot once it has stopped every source.
    fn settle_snapshot(&self, cx: &Context<'_, impl Env<Kernel = K>>, leaves_gap: bool) {
        output::reopen(cx);
        let own = cx.event.handle().map_or(0, |handle| handle.head);
        // perf disables an event through an IPI, or in place if that is its own CPU's.
        let is_disabled = cx.env.in_interrupt() || (!cx.ring.task_bound && cx.env.task().reader);
        let settle = |state: &mut State<P, S>| {
            let is_request = is_disabled && !leaves_gap && state.quiesce.len() == 0;
            let rotation = is_request.then(|| state.timeline.request(&cx.ring, own));
            (rotation.flatten(), state.timeline.head)
        };
        let ((rotation, head), _) = self.etr.locked(cx.env, settle);
        rotation.inspect(|rotation| rotation.apply(cx));
        if cx.ring.per_cpu {
            cx.event.end(0, Flags::default());
            cx.env.share_head(head);
        }
    }

    fn follow_up(
        &self,
        cx: &Context<'_, impl Env<Kernel = K>>,
        (mut level, after): (Level, AfterUnlock),
    ) -> Level {
        let irq = cx.env.irq();
        if after.send_sync {
            self.check_source(cx, cx.pause_source());
            self.check_source(cx, cx.resume_source());
        }
        let will_come = match after.owns_irq {
            true => irq.is_local(cx.caller == Caller::Poll),
            false => irq.release(),
        };
        level.irq_at = level.irq_at.filter(|_| will_come);
        if after.unmask_irq {
            irq.acknowledge();
            irq.unmask();
        }
        level
    }
}

impl<E, R, P, S> Sink<E> for EtrSink<R, P::Buffer>
where
    E: Env,
    R: Deref<Target = Etr<E::Kernel, P, S>>,
    P: TmcPort,
    S: Slots,
{
    const FILLER: [u8; FRAME] = NULL_FRAME;

    fn start(&mut self, cx: &Context<'_, E>) -> Level {
        self.follow_up(cx, self.etr.locked(cx.env, |state| state.join(cx)).0)
    }

    fn stop(&mut self, cx: &Context<'_, E>, leaves_gap: bool) {
        if self.resume_delivery(cx, false) {
            output::reopen(cx);
        }
        let had_ring = cx.event.handle().is_some();
        self.leave(cx, leaves_gap);
        if cx.ring.overwrite && had_ring {
            self.settle_snapshot(cx, leaves_gap);
        }
    }

    fn catch_up(&mut self, cx: &Context<'_, E>) -> bool {
        if self.resume_delivery(cx, true) {
            return true;
        }
        output::close_if_redirected(cx);
        // More room would change nothing while a whole buffer leaves plenty.
        let left = output::room(cx).saturating_sub(self.etr.buffer_size);
        if budget::is_low(&cx.ring, left) {
            output::refresh(cx);
        }
        false
    }

    fn level(&mut self, cx: &Context<'_, E>) -> Level {
        let uncommitted = self.deferred.as_ref().map_or(0, |delivery| delivery.len);
        let (level, _) = (self.etr).locked(cx.env, |state| state.level(cx, uncommitted));
        self.follow_up(cx, level)
    }

    fn set_producing(&mut self, cx: &Context<'_, E>, is_producing: bool) {
        (self.etr).locked(cx.env, |state| state.set_producing(cx, is_producing));
    }

    fn note_stall(&mut self, cx: &Context<'_, E>) {
        self.check_source(cx, false);
    }

    fn switch(&mut self, cx: &Context<'_, E>, force: bool) {
        self.check_path(cx);
        self.etr.locked(cx.env, |state| state.open_round(cx));
        self.check_source(cx, cx.pause_source());
        self.resume_delivery(cx, false);
        let step = (self.etr).locked(cx.env, |state| state.acknowledge(cx, force));
        if let Some(delivery) = self.etr.wait(cx, step) {
            // Its own source stays paused, so that the copy adds nothing to a trace of the kernel.
            self.deliver(cx, delivery, !cx.truncated.get());
        }
        if !cx.truncated.get() {
            self.check_source(cx, cx.resume_source());
        }
    }

    fn room(&self, cx: &Context<'_, E>) -> usize {
        output::room(cx)
    }

    fn count_irq(&mut self, env: &E, is_off: bool) {
        if self.etr.locked(env, |state| state.irq.count()).0 || is_off {
            env.irq().mask();
            self.etr.locked(env, |state| {
                state.irq.is_masked = true;
                state.kick_others(env);
            });
        }
    }
}
