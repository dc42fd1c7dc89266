// SPDX-License-Identifier: GPL-2.0

//! The tick, and the rendezvous that pauses every source for a switch.
//!
//! A source can be paused only on its own CPU, and that CPU must then run no traced code. So the
//! leader kicks the others, and each pauses its source and spins in the interrupt until the leader
//! has switched the buffers.
//!
//! perf adds and removes sources with interrupts off and scheduler locks held, and a CPU that is
//! awaited may be spinning on one of those locks. Neither path therefore ever waits for a
//! rendezvous. A source that leaves is struck off the list. One that joins is added to it, and
//! attends when it next takes interrupts. The leader's wait is bounded, and the others wait only
//! for the leader.

use super::{Drain, Slots};
use crate::logic::{
    etr::Level,
    pace,
    port::{Cpu, EtrPort, Nanos},
    stats::Event,
};

/// How long the leader waits for a CPU that has interrupts off.
const ATTENDANCE_TIMEOUT: Nanos = 500_000;

/// The bit of the posted word that says that nobody is awaited. The rest numbers the round.
const COMPLETE: u32 = 1;

/// A [`Drain`] behind its lock.
pub(crate) trait Shared {
    /// The ETR.
    type Port: EtrPort;
    /// The memory for the sources.
    type Slots: Slots;

    /// Runs `f` with the lock held.
    fn with<R>(&self, f: impl FnOnce(&mut Drain<Self::Port, Self::Slots>) -> R) -> R;
}

#[derive(Debug, Default)]
pub(super) struct Rendezvous {
    /// When the open rendezvous was called.
    called: Option<Nanos>,
    /// Changes when a rendezvous ends. Never has [`COMPLETE`] set.
    round: u32,
}

impl Rendezvous {
    pub(super) fn is_open(&self) -> bool {
        self.called.is_some()
    }
}

/// What a CPU does once it has dropped the lock.
enum Next {
    Return,
    /// Unmask the watermark interrupt.
    Unmask,
    /// Wait for this round to end, then resume the source.
    Park(u32),
    /// Wait for the others until this time, then conclude.
    Gather(Nanos),
}

/// Does whatever the sink needs of this CPU. The timer and the kick both end here.
pub(crate) fn service(drain: &impl Shared, cpu: &mut impl Cpu) {
    let mut next = drain.with(|drain| drain.tick(cpu));
    while let Next::Gather(deadline) = next {
        cpu.spin_until(deadline, || cpu.posted() & COMPLETE != 0);
        next = drain.with(|drain| drain.conclude(cpu));
    }
    match next {
        Next::Park(round) => {
            while cpu.posted() & !COMPLETE == round {
                cpu.relax();
            }
            cpu.resume_source();
        }
        Next::Unmask => cpu.unmask_interrupt(),
        Next::Return | Next::Gather(_) => {}
    }
}

impl<P: EtrPort, S: Slots> Drain<P, S> {
    fn tick(&mut self, cpu: &mut impl Cpu) -> Next {
        if self.sources.get(cpu.id()).is_none() {
            return Next::Return;
        }
        self.refresh_room(cpu);
        self.review_hold(cpu, Level::Bytes(0));
        if self.rendezvous.is_open() {
            return self.attend(cpu);
        }
        self.resync(cpu);

        let level = self.etr.level();
        if self.leader.is_none_or(|leader| leader.cpu != cpu.id()) {
            self.keep_pace(cpu, level);
        } else if !self.is_due(cpu, level) {
            self.lead(cpu, self.period(level));
        } else if self.has_better_carrier(cpu.id(), level) {
            self.hand_over(cpu);
        } else {
            return self.call_rendezvous(cpu);
        }
        self.finish()
    }

    fn finish(&mut self) -> Next {
        if self.take_unmasking() {
            Next::Unmask
        } else {
            Next::Return
        }
    }

    fn is_due(&self, cpu: &impl Cpu, level: Level) -> bool {
        let (Level::Bytes(fill), Some(quantum)) = (level, self.sources.quantum()) else {
            return true;
        };
        pace::is_due(
            fill,
            quantum,
            cpu.now().saturating_sub(self.capture.started),
        )
    }

    /// Returns whether another ring should take the capture. The leader keeps to its own for as
    /// long as it can, since a hand-over costs an interrupt.
    fn has_better_carrier(&self, leader: usize, level: Level) -> bool {
        let (Some(own), Some(best)) = (self.sources.get(leader), self.sources.roomiest()) else {
            return false;
        };
        best.room > own.room && (own.is_short() || !own.takes(self.fill(level), 1))
    }

    fn call_rendezvous(&mut self, cpu: &mut impl Cpu) -> Next {
        cpu.pause_source();
        self.rendezvous.called = Some(cpu.now());
        for source in self.sources.iter_mut() {
            source.awaited = source.cpu != cpu.id();
            if source.awaited {
                cpu.kick(source.cpu);
            }
        }
        self.update_attendance(cpu);
        self.conclude(cpu)
    }

    fn attend(&mut self, cpu: &mut impl Cpu) -> Next {
        cpu.pause_source();
        if let Some(source) = self.sources.get_mut(cpu.id()) {
            source.awaited = false;
            source.unsynced = false;
        }
        self.update_attendance(cpu);
        Next::Park(self.rendezvous.round)
    }

    /// Has a source that has just joined attend the open rendezvous, if there is one.
    pub(super) fn join_rendezvous(&mut self, cpu: &mut impl Cpu) {
        let open = self.rendezvous.is_open();
        if let Some(source) = self.sources.get_mut(cpu.id()).filter(|_| open) {
            source.awaited = true;
            cpu.kick(source.cpu);
            self.update_attendance(cpu);
        }
    }

    pub(super) fn update_attendance(&mut self, cpu: &mut impl Cpu) {
        if self.rendezvous.is_open() {
            cpu.post(self.rendezvous.round | if self.is_awaiting() { 0 } else { COMPLETE });
        }
    }

    fn is_awaiting(&self) -> bool {
        self.sources.iter().any(|source| source.awaited)
    }

    /// Switches the buffers if everyone has come. After the timeout it puts the switch off, unless
    /// that would lose trace too.
    fn conclude(&mut self, cpu: &mut impl Cpu) -> Next {
        let called = self.rendezvous.called.unwrap_or(0);
        let deadline = called.saturating_add(ATTENDANCE_TIMEOUT);
        if !self.is_awaiting() {
            self.switch(cpu, called);
        } else if cpu.now() < deadline {
            return Next::Gather(deadline);
        } else if self.can_put_off(cpu.id()) {
            self.adjourn(cpu);
            cpu.resume_source();
            self.lead(cpu, pace::MIN_PERIOD);
        } else {
            self.switch(cpu, called);
        }
        self.finish()
    }

    fn can_put_off(&self, leader: usize) -> bool {
        let (Level::Bytes(fill), Some(own)) = (self.etr.level(), self.sources.get(leader)) else {
            return false;
        };
        let by_next_attempt = fill.saturating_add(own.ring.quantum() / 2);
        by_next_attempt < own.room.min(self.etr.buffer_size())
    }

    /// Lets the parked CPUs go.
    fn adjourn(&mut self, cpu: &mut impl Cpu) {
        self.rendezvous = Rendezvous {
            called: None,
            round: self.rendezvous.round.wrapping_add(COMPLETE << 1),
        };
        self.sources
            .iter_mut()
            .for_each(|source| source.awaited = false);
        cpu.post(self.rendezvous.round);
    }

    fn switch(&mut self, cpu: &mut impl Cpu, paused_since: Nanos) {
        let record = self.end_capture(cpu, self.is_awaiting());
        self.sources
            .iter_mut()
            .for_each(|source| source.unsynced = source.awaited);

        if record.flags.truncated {
            // perf is about to disable the event. Until then its source stays paused, and has no
            // transaction.
            self.adjourn(cpu);
            self.deliver(cpu, record);
            self.remove(cpu);
            return;
        }

        self.start_capture(cpu);
        self.adjourn(cpu);
        cpu.resume_source();
        let sources = self.sources.len();
        let paused = self.capture.started.saturating_sub(paused_since);
        self.report(cpu, Event::Switch { sources, paused });

        self.deliver(cpu, record);
        cpu.reopen();
        self.measure_room(cpu);
        self.review_hold(cpu, Level::Bytes(0));
        self.note_free_sources();
        // The other sources have been running during the copy.
        self.lead(cpu, self.period(self.etr.level()));
    }

    /// Has this CPU's source send the sync that it owes.
    pub(super) fn resync(&mut self, cpu: &mut impl Cpu) {
        let Some(source) = self.sources.get_mut(cpu.id()) else {
            return;
        };
        if core::mem::take(&mut source.unsynced) {
            cpu.pause_source();
            cpu.resume_source();
        }
    }
}
