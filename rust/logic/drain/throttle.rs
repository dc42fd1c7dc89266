// SPDX-License-Identifier: GPL-2.0

//! Holds the tasks of a short ring, and releases them.

use super::{Drain, Slots, Source};
use crate::logic::{
    collector::{Collector, Level},
    port::{Cpu, Nanos},
    stall::{self, Hold, Verdict},
    stats::Event,
};

impl<C: Collector, S: Slots> Drain<C, S> {
    /// Holds the task that the scheduler has just given this CPU, if its predecessor was to be held.
    ///
    /// Between two tasks of one recording perf swaps contexts, and the source neither leaves nor
    /// joins.
    pub(crate) fn task_arrived(&mut self, cpu: &mut impl Cpu) {
        if (self.sources.get(cpu.id())).is_some_and(|source| source.hold != Hold::Free) {
            let hold = cpu.hold();
            self.set_hold(cpu, hold);
        }
    }

    /// Called by a held task before each sleep. Returns how long to sleep, or `None` to run on.
    ///
    /// `lookout` says that this is the one task that watches for room on behalf of all.
    pub(crate) fn poll_hold(&mut self, cpu: &mut impl Cpu, lookout: bool) -> Option<Nanos> {
        self.sources.get_mut(cpu.id())?.ticker.end_relief();
        self.refresh_capture(cpu);
        let level = self.collector.level();
        let waited = self.decide_hold(cpu, level, true);
        self.rejoin_pace(cpu, level);
        let waited = waited?;
        // Padding can take all the room. If this ring has to take the capture, it does so as the
        // task goes to sleep, and the next poll pads.
        let may_give_up_room =
            !self.capture.user_code_ran || self.sources.iter().any(|other| !other.is_short());
        if may_give_up_room && !C::IN_PLACE {
            self.wake_reader(cpu);
        }
        // A task that waits only for the capture to end cannot leave that to the lookout.
        let lookout = lookout || waited == 0;
        let short = self.sources.get(cpu.id()).filter(|own| own.is_short());
        let unread = short.map_or(0, |own| own.ring.size);
        let nap = stall::nap(unread, waited, self.flow.throttle_timeout(), lookout);
        Some(nap.max(cpu.rest().unwrap_or(0)))
    }

    /// Counts a hold that has begun.
    pub(crate) fn task_held(&mut self, cpu: &mut impl Cpu) {
        self.report(cpu, Event::Sleep);
    }

    /// Counts the length of a hold that has ended.
    pub(crate) fn task_released(&mut self, cpu: &mut impl Cpu, held: Nanos) {
        self.report(cpu, Event::Throttle { held });
    }

    /// Returns whether the task on this CPU would be held if its ring were short.
    pub(super) fn can_hold(&self, cpu: &impl Cpu, own: &Source) -> bool {
        own.hold != Hold::Escaped && self.throttle_applies(cpu, own)
    }

    fn throttle_applies(&self, cpu: &impl Cpu, own: &Source) -> bool {
        own.ring.is_throttled()
            && self.flow.throttles()
            && cpu.with_progress(|_, patience| patience.is_exhausted()) == Some(false)
    }

    /// Decides whether this CPU's tasks may add to a capture at `level`.
    pub(super) fn review_hold(&mut self, cpu: &mut impl Cpu, level: Level) {
        self.decide_hold(cpu, level, false);
    }

    /// Holds the tasks of a CPU that has begun to ignore its timer.
    pub(crate) fn rest_begun(&mut self, cpu: &mut impl Cpu) {
        self.review_hold(cpu, Level::Bytes(0));
    }

    /// Returns for how long the reader has kept a task that `is_waiting`, if that must wait on.
    fn decide_hold(&mut self, cpu: &mut impl Cpu, level: Level, is_waiting: bool) -> Option<Nanos> {
        let wait = self.must_wait(cpu, self.fill(level), is_waiting);
        let hold = if wait.is_some() {
            cpu.hold()
        } else {
            cpu.stop_holding();
            Hold::Free
        };
        self.set_hold(cpu, hold);
        wait.filter(|_| hold != Hold::Escaped)
    }

    /// While kernel code has relief from the timer, has the task pass through [`Drain::poll_hold`]
    /// on its way to user code.
    pub(super) fn guard_relief(&mut self, cpu: &mut impl Cpu) {
        let own = self.sources.get(cpu.id());
        if own.is_some_and(|own| own.ticker.is_relieving() && self.can_hold(cpu, own)) {
            let hold = cpu.hold();
            self.set_hold(cpu, hold);
        }
    }

    fn must_wait(&mut self, cpu: &mut impl Cpu, fill: usize, is_waiting: bool) -> Option<Nanos> {
        let window = cpu.window()?;
        let source = *self.sources.get(cpu.id())?;
        if !source.ring.is_throttled() {
            return None;
        }
        let short = source.is_short() && self.flow.throttles();
        let tail = source.ring.tail(&window);
        let verdict = cpu.with_progress(|progress, patience| {
            if is_waiting {
                patience.observe(
                    progress,
                    tail,
                    short,
                    cpu.now(),
                    self.flow.throttle_timeout(),
                )
            } else if patience.glance(progress, tail, short) {
                Verdict::Wait(0)
            } else {
                Verdict::Run
            }
        })?;
        match verdict {
            Verdict::Wait(waited) => Some(waited),
            Verdict::GiveUp => {
                self.report(cpu, Event::ThrottleTimeout);
                None
            }
            Verdict::Run if cpu.rest().is_some() => {
                self.throttle_applies(cpu, &source).then_some(0)
            }
            // The capture was paced for other rings, and one of those is about to take it.
            Verdict::Run if !source.takes(fill, 2) && self.throttle_applies(cpu, &source) => {
                let elsewhere = |other: &Source| other.room > source.room;
                self.sources.iter().any(elsewhere).then_some(0)
            }
            Verdict::Run => None,
        }
    }

    fn set_hold(&mut self, cpu: &mut impl Cpu, hold: Hold) {
        let Some(source) = self.sources.get_mut(cpu.id()) else {
            return;
        };
        source.hold = hold;
        if source.runs_user_code() {
            self.capture.user_code_ran = true;
            self.resync(cpu);
        }
    }

    /// Pads a short ring up to its watermark if the reader would otherwise sleep on while we wait.
    pub(super) fn wake_reader(&mut self, cpu: &mut impl Cpu) {
        let short = self.sources.get(cpu.id()).filter(|own| own.is_short());
        if let Some(padding) = short.and_then(|own| own.ring.padding_to_wake(&cpu.window()?)) {
            C::pad(cpu, padding);
            self.measure_room(cpu);
        }
    }
}
