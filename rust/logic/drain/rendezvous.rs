// SPDX-License-Identifier: GPL-2.0

//! The tick, and the rendezvous that pauses every source for a switch.
//!
//! A source can be paused only on its own CPU, and that CPU must then run no traced code. So the
//! CPU that finds a capture due kicks the others, and each pauses its source and spins in the
//! interrupt. Of those that have come, the one with the most room is the *host*: it switches the
//! buffers, lets the others go, and copies the capture to its ring.
//!
//! perf adds and removes sources with interrupts off and scheduler locks held, and a CPU that is
//! awaited may be spinning on one of those locks. Neither path therefore ever waits for a
//! rendezvous. A source that leaves is struck off the list. One that joins is added to it, and
//! attends when it next takes interrupts. The host's wait is bounded, and the others wait only for
//! the host.

use super::{Drain, Slots, Source};
use crate::logic::{
    collector::{Collector, Level},
    pace,
    port::{Cpu, Nanos},
    ring::FRAME,
    stats::Event,
};

/// How long the host waits for a CPU that has interrupts off.
const ATTENDANCE_TIMEOUT: Nanos = 500_000;

/// A [`Drain`] behind its lock.
pub(crate) trait Shared {
    /// The device.
    type Collector: Collector;
    /// The memory for the sources.
    type Slots: Slots;

    /// Runs `f` with the lock held.
    fn with<R>(&self, f: impl FnOnce(&mut Drain<Self::Collector, Self::Slots>) -> R) -> R;
}

#[derive(Debug, Default)]
pub(super) struct Rendezvous {
    /// When the last rendezvous was called.
    called: Nanos,
    notice: Notice,
}

impl Rendezvous {
    pub(super) fn is_open(&self) -> bool {
        self.notice.open
    }
}

/// What parked CPUs can see without the lock.
#[derive(Clone, Copy, Debug, Default)]
struct Notice {
    /// Changes when a rendezvous ends.
    round: u8,
    /// Frees a CPU that was stalled for a whole wrap of `round`.
    open: bool,
    /// Whether every source is parked.
    complete: bool,
    /// Whether the last rendezvous ended without a switch.
    put_off: bool,
    host: u16,
}

impl Notice {
    fn pack(self) -> u32 {
        let [low, high] = self.host.to_le_bytes();
        let flags =
            u8::from(self.open) | (u8::from(self.complete) << 1) | (u8::from(self.put_off) << 2);
        u32::from_le_bytes([self.round, flags, low, high])
    }

    fn unpack(word: u32) -> Self {
        let [round, flags, low, high] = word.to_le_bytes();
        Self {
            round,
            open: flags & 1 != 0,
            complete: flags & 2 != 0,
            put_off: flags & 4 != 0,
            host: u16::from_le_bytes([low, high]),
        }
    }
}

/// A CPU's wait at a rendezvous.
#[derive(Clone, Copy)]
struct Wait {
    round: u8,
    /// When the host stops waiting for the others.
    deadline: Nanos,
    /// The time from a switch to this CPU's next tick.
    period: Nanos,
}

/// What a CPU does once it has dropped the lock.
enum Next {
    Return,
    /// Unmask the watermark interrupt.
    Unmask,
    Park(Wait),
}

/// Does whatever the sink needs of this CPU. The timer and the kick both end here.
pub(crate) fn service(drain: &impl Shared, cpu: &mut impl Cpu) {
    let mut next = drain.with(|drain| drain.tick(cpu));
    while let Next::Park(wait) = next {
        let notice = Notice::unpack(cpu.posted());
        let is_host = usize::from(notice.host) == cpu.id();
        if notice.round != wait.round || !notice.open {
            cpu.resume_source();
            return cpu.arm(if notice.put_off {
                pace::MIN_PERIOD
            } else {
                wait.period
            });
        } else if is_host && (notice.complete || cpu.now() >= wait.deadline) {
            next = drain.with(|drain| drain.conclude(cpu, wait));
        } else {
            cpu.relax();
        }
    }
    if let Next::Unmask = next {
        cpu.unmask_interrupt();
    }
}

impl<C: Collector, S: Slots> Drain<C, S> {
    fn tick(&mut self, cpu: &mut impl Cpu) -> Next {
        let Some(source) = self.sources.get_mut(cpu.id()) else {
            return Next::Return;
        };
        source.ticker.tick(cpu.now(), cpu.interrupted_address());
        source.absent = false;
        let was_running = source.runs_user_code();
        self.refresh_capture(cpu);
        if self.sources.get(cpu.id()).is_none() {
            return Next::Return;
        }
        let level = self.collector.level();
        // A running source has paced this capture, unless the switch was put off. A held one may be
        // waiting for its end.
        let is_paced = was_running && !self.sources.any_absent();
        self.review_hold(cpu, if is_paced { Level::Bytes(0) } else { level });
        self.guard_relief(cpu);

        if self.rendezvous.is_open() {
            return self.attend(cpu);
        }
        if self.is_due(cpu, level) && !self.awaits_absentee() {
            return self.call_rendezvous(cpu);
        }
        self.resync(cpu);
        self.keep_pace(cpu, level);
        self.finish(cpu)
    }

    fn finish(&mut self, cpu: &mut impl Cpu) -> Next {
        if self.take_unmasking() {
            return Next::Unmask;
        }
        // An absentee calls the next rendezvous itself.
        if self.has_missed_watermark() && !self.sources.any_absent() {
            self.arm(cpu, pace::MIN_PERIOD);
        }
        Next::Return
    }

    pub(super) fn is_due(&self, cpu: &impl Cpu, level: Level) -> bool {
        let (Level::Bytes(fill), Some(quantum)) = (level, self.due_level()) else {
            return true;
        };
        let age = cpu.now().saturating_sub(self.capture.started);
        self.capture.has_gap || pace::is_due(fill, quantum, age)
    }

    /// Learns what the reader has freed, and ends a capture that cannot use it. That comes before
    /// any task is released, so that none runs into the end of the old one.
    pub(super) fn refresh_capture(&mut self, cpu: &mut impl Cpu) {
        if cpu.window().is_some() && self.has_ample_room(cpu.id()) {
            return;
        }
        self.refresh_room(cpu);
        if self.is_outgrown(cpu.id()) {
            let paused_since = cpu.now();
            self.quiesce_source(cpu);
            self.sources.iter_mut().for_each(|own| own.parked = true);
            self.switch(cpu, paused_since);
        }
    }

    /// Returns whether more room would change nothing, because a full buffer leaves plenty.
    fn has_ample_room(&self, cpu: usize) -> bool {
        let takes_buffer = |own: &Source| own.takes(self.collector.buffer_size(), 3);
        !C::IN_PLACE && self.sources.get(cpu).is_some_and(takes_buffer)
    }

    fn call_rendezvous(&mut self, cpu: &mut impl Cpu) -> Next {
        self.rendezvous.called = cpu.now();
        self.rendezvous.notice.open = true;
        self.rendezvous.notice.host = cpu.id() as u16;
        self.kick_others(cpu);
        self.attend(cpu)
    }

    fn attend(&mut self, cpu: &mut impl Cpu) -> Next {
        self.quiesce_source(cpu);
        if let Some(source) = self.sources.get_mut(cpu.id()) {
            source.parked = true;
            source.unsynced = false;
        }
        if self.is_better_host(cpu.id()) {
            self.rendezvous.notice.host = cpu.id() as u16;
        }
        self.update_attendance(cpu);
        let wait = Wait {
            round: self.rendezvous.notice.round,
            deadline: self.rendezvous.called.saturating_add(ATTENDANCE_TIMEOUT),
            period: self.period(Level::Bytes(0)),
        };
        self.conclude(cpu, wait)
    }

    /// perf cuts each ring of a snapshot at a place of its own, which would leave holes in trace
    /// that was spread over several. So that goes to the CPU whose event perf disables last.
    fn is_better_host(&self, cpu: usize) -> bool {
        let rank = |cpu| {
            let source = self.sources.get(cpu)?;
            Some((source.room, source.ring.overwrite.then_some(cpu)))
        };
        rank(cpu) >= rank(self.host())
    }

    fn host(&self) -> usize {
        self.rendezvous.notice.host.into()
    }

    pub(super) fn update_attendance(&mut self, cpu: &mut impl Cpu) {
        if self.rendezvous.is_open() {
            self.rendezvous.notice.complete = self.sources.iter().all(|source| source.parked);
            cpu.post(self.rendezvous.notice.pack());
        }
    }

    /// Has the host switch the buffers if everyone has come. After the timeout it puts the switch
    /// off, unless that would lose trace too.
    fn conclude(&mut self, cpu: &mut impl Cpu, wait: Wait) -> Next {
        let Rendezvous { called, notice } = self.rendezvous;
        // Another CPU may have become the host, and even finished, while this one took the lock.
        if self.host() != cpu.id() {
            return Next::Park(wait);
        }
        if notice.complete {
            self.switch(cpu, called);
        } else if cpu.now() < wait.deadline {
            return Next::Park(wait);
        } else if self.can_put_off(|source| !source.parked) {
            self.adjourn(cpu, true);
            cpu.resume_source();
            self.arm(cpu, pace::MIN_PERIOD);
        } else {
            self.switch(cpu, called);
        }
        self.finish(cpu)
    }

    /// Returns whether a rendezvous would only time out again, with every CPU spinning meanwhile.
    fn awaits_absentee(&self) -> bool {
        self.sources.any_absent() && self.can_put_off(|source| source.absent)
    }

    fn can_put_off(&self, is_away: impl Fn(&Source) -> bool) -> bool {
        let Level::Bytes(fill) = self.collector.level() else {
            return false;
        };
        let by_next_attempt = fill.saturating_add(pace::MIN_HEADROOM);
        if by_next_attempt >= self.collector.buffer_size() {
            return false;
        }
        let takes_it = |source: &Source| source.takes(fill.saturating_add(FRAME), 0);
        let takers = || self.sources.iter().filter(|source| takes_it(source));
        if takers().next().is_some() && takers().all(is_away) {
            // However tight their rings are, a switch without them is sure to lose trace.
            return true;
        }
        // A host that could not take the capture either had better wait for a ring with more room.
        let is_carrier = |source: &Source| {
            let has_more = |other: &Source| other.room > source.room;
            source.cpu == self.host() && (takes_it(source) || !self.sources.iter().any(has_more))
        };
        let mut guarded =
            (self.sources.iter()).filter(|source| is_carrier(source) || !source.is_short());
        guarded.all(|source| source.takes(by_next_attempt, 1))
    }

    /// Lets the parked CPUs go.
    fn adjourn(&mut self, cpu: &mut impl Cpu, put_off: bool) {
        self.rendezvous.notice.put_off = put_off;
        self.rendezvous.notice.open = false;
        self.rendezvous.notice.round = self.rendezvous.notice.round.wrapping_add(1);
        for source in self.sources.iter_mut() {
            source.absent = put_off && !source.parked;
            source.parked = false;
        }
        cpu.post(self.rendezvous.notice.pack());
    }

    fn switch(&mut self, cpu: &mut impl Cpu, paused_since: Nanos) {
        let unpaused = self.sources.iter().any(Source::may_be_sending);
        let record = self.end_capture(cpu, unpaused);
        for source in self.sources.iter_mut() {
            source.unsynced = !source.parked;
            // A loud program is not starving, and cannot afford a longer period.
            source.ticker.note_progress();
        }

        if record.flags.truncated {
            // perf is about to disable the event. Until then its source stays paused, and has no
            // transaction.
            self.adjourn(cpu, false);
            self.deliver(cpu, record);
            self.remove(cpu);
            return;
        }

        // A copy can wait until the sources run again.
        let copy = if C::IN_PLACE {
            self.deliver_and_reopen(cpu, record);
            None
        } else {
            Some(record)
        };
        self.start_capture(cpu);
        self.adjourn(cpu, false);
        cpu.resume_source();
        let sources = self.sources.len();
        let paused = self.capture.started.saturating_sub(paused_since);
        self.report(cpu, Event::Switch { sources, paused });

        if let Some(record) = copy {
            self.deliver_and_reopen(cpu, record);
        }
        // The other sources have been running during the copy.
        let level = self.collector.level();
        self.review_hold(cpu, level);
        self.guard_relief(cpu);
        self.note_free_sources();
        self.keep_pace(cpu, level);
    }

    /// Has this CPU's source send the sync that it owes.
    pub(super) fn resync(&mut self, cpu: &mut impl Cpu) {
        let Some(source) = self.sources.get_mut(cpu.id()) else {
            return;
        };
        if core::mem::take(&mut source.unsynced) {
            self.quiesce_source(cpu);
            cpu.resume_source();
        }
    }
}
