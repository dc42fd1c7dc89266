// SPDX-License-Identifier: GPL-2.0

//! Holds the tasks of a short ring, and releases them.

use super::{Drain, Slots, Source};
use crate::logic::{
    etr::Level,
    port::{Cpu, EtrPort, Nanos},
    record::NULL_FRAME,
    ring::FRAME,
    stall::{self, Hold, Verdict},
    stats::Event,
};

impl<P: EtrPort, S: Slots> Drain<P, S> {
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
        self.sources.get(cpu.id())?;
        self.refresh_room(cpu);
        let level = self.etr.level();
        let waited = self.review_hold(cpu, level);
        self.rejoin_pace(cpu, level);
        let waited = waited?;
        self.wake_reader(cpu);
        // A task that waits only for the capture to end cannot leave that to the lookout.
        let lookout = lookout || waited == 0;
        Some(stall::nap(waited, self.flow.throttle_timeout(), lookout))
    }

    /// Counts a hold that has begun.
    pub(crate) fn task_held(&mut self, cpu: &mut impl Cpu) {
        self.report(cpu, Event::Sleep);
    }

    /// Counts the length of a hold that has ended.
    pub(crate) fn task_released(&mut self, cpu: &mut impl Cpu, held: Nanos) {
        self.report(cpu, Event::Throttle { held });
    }

    /// Returns whether the task of `source` would be held if its ring were short.
    pub(super) fn can_hold(&self, source: &Source) -> bool {
        self.throttle_applies(source) && source.hold != Hold::Escaped
    }

    fn throttle_applies(&self, source: &Source) -> bool {
        source.ring.is_throttled() && self.flow.throttles() && !self.patience.is_exhausted()
    }

    /// Decides whether this CPU's tasks may add to a capture at `level`. If they may not, returns
    /// for how long the reader has freed nothing.
    pub(super) fn review_hold(&mut self, cpu: &mut impl Cpu, level: Level) -> Option<Nanos> {
        let wait = self.must_wait(cpu, self.fill(level));
        let hold = if wait.is_some() {
            cpu.hold()
        } else {
            cpu.stop_holding();
            Hold::Free
        };
        self.set_hold(cpu, hold);
        wait.filter(|_| hold != Hold::Escaped)
    }

    fn must_wait(&mut self, cpu: &mut impl Cpu, fill: usize) -> Option<Nanos> {
        let window = cpu.window()?;
        let source = *self.sources.get(cpu.id())?;
        if !source.ring.is_throttled() {
            return None;
        }
        let short = source.is_short() && self.flow.throttles();
        let (tail, timeout) = (source.ring.tail(&window), self.flow.throttle_timeout());
        let verdict = cpu.with_progress(|progress| {
            self.patience
                .observe(progress, tail, short, cpu.now(), timeout)
        })?;
        match verdict {
            Verdict::Wait(waited) => Some(waited),
            Verdict::GiveUp => {
                self.report(cpu, Event::ThrottleTimeout);
                None
            }
            // The capture was paced for other rings, and one of those is about to take it.
            Verdict::Run if !source.takes(fill, 2) && self.throttle_applies(&source) => {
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

    /// Pads the ring up to its watermark if the reader would otherwise sleep on while we wait.
    fn wake_reader(&mut self, cpu: &mut impl Cpu) {
        let (Some(source), Some(window)) = (self.sources.get(cpu.id()), cpu.window()) else {
            return;
        };
        // Padding can take all the room. If this ring has to take the capture, it does so as the
        // task goes to sleep, and the next poll pads.
        let may_give_up_room =
            !self.capture.user_code_ran || self.sources.iter().any(|other| !other.is_short());
        let padding = source.ring.padding_to_wake(&window);
        if let Some(padding) = padding.filter(|_| source.is_short() && may_give_up_room) {
            for offset in (0..padding).step_by(FRAME) {
                cpu.write(offset, &NULL_FRAME);
            }
            cpu.skip(padding);
            self.measure_room(cpu);
        }
    }
}
