// SPDX-License-Identifier: GPL-2.0

//! The sources of a shared ETR, and the *round* in which they are all paused for a switch.
//!
//! A source can be paused only on its own CPU, and that CPU must then run no traced code. So the
//! CPU that wants a switch sends the others an IPI. Each pauses its source, acknowledges, and spins.
//! One of them, the *leader*, makes the switch and ends the round.
//!
//! A CPU that is awaited may have interrupts off, and be spinning on a lock that a waiter holds. So
//! a round has a deadline. It then ends without a switch, unless a waiter has asked for force.
//!
//! This file only keeps the books, under the ETR's lock.

use crate::logic::time::Nanos;
use core::ops::DerefMut;

/// How long a round waits for a CPU that has interrupts off.
pub(super) const TIMEOUT: Nanos = 500_000;

/// How long it waits for sources that flush as they leave, of which there may be no end.
pub(super) const FLUSH_TIMEOUT: Nanos = 2_000_000;

/// A CPU whose source is enabled, as the others know it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Member {
    /// The room in its ring when it last looked. Only it can shrink that.
    pub(super) room: usize,
    /// It may be running traced code.
    pub(super) is_producing: bool,
    /// It has acknowledged the open round.
    pub(super) is_paused: bool,
    /// It has done so, and cannot wait for another round.
    pub(super) forces: bool,
    /// A round has timed out on it, and it has not looked at the ETR since.
    is_unresponsive: bool,
    /// The chunk began while its source ran, so that owes a sync.
    pub(super) needs_sync: bool,
}

/// Memory for a [`Member`] for each possible CPU, all `None` at first.
pub(crate) trait Slots: DerefMut<Target = [Option<Member>]> {}

impl<T: DerefMut<Target = [Option<Member>]>> Slots for T {}

/// A round that is open.
#[derive(Clone, Copy, Debug)]
pub(super) struct Round {
    pub(super) opened: Nanos,
    pub(super) deadline: Nanos,
    /// Chosen once for all the waiters so far, since each might choose otherwise.
    pub(super) leader: Option<usize>,
}

/// What waiters can see without the lock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Status {
    /// How many rounds have ended.
    pub(super) rounds: u32,
    /// The waiter that is to take the lock and look at the round.
    pub(super) turn: Option<u16>,
    /// Some CPU is copying from the spare buffer.
    pub(super) is_copying: bool,
}

impl Status {
    pub(super) fn pack(self) -> u64 {
        let turn = self.turn.map_or(0, |cpu| (u64::from(cpu) << 2) | 2);
        (u64::from(self.rounds) << 32) | turn | u64::from(self.is_copying)
    }

    pub(super) fn unpack(word: u64) -> Self {
        Self {
            rounds: (word >> 32) as u32,
            turn: (word & 2 != 0).then_some((word >> 2) as u16),
            is_copying: word & 1 != 0,
        }
    }
}

pub(super) struct Quiesce<S> {
    slots: S,
    members: usize,
    paused: usize,
    unresponsive: usize,
    pub(super) round: Option<Round>,
    pub(super) status: Status,
}

impl<S: Slots> Quiesce<S> {
    pub(super) fn new(slots: S) -> Self {
        Self {
            slots,
            members: 0,
            paused: 0,
            unresponsive: 0,
            round: None,
            status: Status::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.members
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &Member)> {
        let slots = self.slots.iter().enumerate();
        (slots.filter_map(|(cpu, slot)| Some((cpu, slot.as_ref()?)))).take(self.members)
    }

    pub(super) fn others(&self, cpu: usize) -> impl Iterator<Item = (usize, &Member)> {
        self.iter().filter(move |&(other, _)| other != cpu)
    }

    pub(super) fn contains(&self, cpu: usize) -> bool {
        self.get(cpu).is_some()
    }

    pub(super) fn get(&self, cpu: usize) -> Option<&Member> {
        self.slots.get(cpu)?.as_ref()
    }

    pub(super) fn get_mut(&mut self, cpu: usize) -> Option<&mut Member> {
        self.slots.get_mut(cpu)?.as_mut()
    }

    /// Adds `cpu`, unless it is a member or has no slot. It is to acknowledge an open round.
    pub(super) fn join(&mut self, cpu: usize) {
        if let Some(slot @ None) = self.slots.get_mut(cpu) {
            *slot = Some(Member::default());
            self.members = self.members.saturating_add(1);
        }
    }

    /// Removes `cpu`, which has not acknowledged a round that is open.
    pub(super) fn leave(&mut self, cpu: usize) {
        self.mark_responsive(cpu);
        if self.slots.get_mut(cpu).and_then(Option::take).is_some() {
            self.members = self.members.saturating_sub(1);
        }
        self.wake_waiter();
    }

    pub(super) fn mark_responsive(&mut self, cpu: usize) {
        if (self.get_mut(cpu)).is_some_and(|member| core::mem::take(&mut member.is_unresponsive)) {
            self.unresponsive = self.unresponsive.saturating_sub(1);
        }
    }

    /// Returns whether a new round would only time out again.
    pub(super) fn is_blocked(&self) -> bool {
        self.unresponsive > 0 && self.round.is_none()
    }

    /// Notes that `cpu` has paused its source for the open round.
    pub(super) fn acknowledge(&mut self, cpu: usize, forces: bool) {
        self.mark_responsive(cpu);
        self.round.iter_mut().for_each(|round| round.leader = None);
        if let Some(member) = self.get_mut(cpu) {
            (member.is_paused, member.forces, member.needs_sync) = (true, forces, false);
            self.paused = self.paused.saturating_add(1);
        }
    }

    pub(super) fn all_paused(&self) -> bool {
        self.paused == self.members
    }

    /// Moves the deadline of an open round that has waited for a copy or a flush, up to `max_age`.
    pub(super) fn extend_round(&mut self, now: Nanos, max_age: Nanos) {
        let is_young = |round: &&mut Round| now.saturating_sub(round.opened) < max_age;
        if let Some(round) = self.round.as_mut().filter(is_young) {
            round.deadline = now.saturating_add(TIMEOUT);
            self.wake_waiter();
        }
    }

    /// Has some waiter look at the round, if it may have become complete.
    fn wake_waiter(&mut self) {
        if self.all_paused() && self.status.turn.is_none() {
            let first = self.iter().next().map(|(cpu, _)| cpu as u16);
            self.status.turn = first;
        }
    }

    /// Lets the waiters go. `switched` says that a new chunk begins.
    pub(super) fn end_round(&mut self, switched: bool) {
        self.unresponsive = self.members.saturating_sub(self.paused);
        for member in self.slots.iter_mut().flatten().take(self.members) {
            member.is_unresponsive = !member.is_paused;
            member.needs_sync |= switched && !member.is_paused;
            (member.is_paused, member.forces) = (false, false);
        }
        (self.paused, self.round) = (0, None);
        self.status.rounds = self.status.rounds.wrapping_add(1);
        self.status.turn = None;
    }
}
