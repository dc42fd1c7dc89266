// SPDX-License-Identifier: GPL-2.0

//! Moves trace from an ETR that any number of CPUs feed into their rings.
//!
//! One source is the *leader*. Its CPU runs the timer, and when a capture is due it calls a
//! rendezvous, switches the buffers and copies the capture to its own ring. The last source to
//! leave does the same, since that may be the last chance. Hence the invariant:
//!
//! **What the ETR may have written fits in the ring of every source that can run user code.**
//!
//! The timer keeps the capture below the room of every ring that is not short, and the tasks of a
//! short ring are held. Where they cannot be, the loss is flagged.
//!
//! All of a [`Drain`] is under one lock, taken with interrupts off. Nobody waits for another CPU
//! while holding it.

mod deliver;
mod interrupt;
mod rendezvous;
mod sources;
mod throttle;

pub(crate) use rendezvous::{service, Shared};
pub(crate) use sources::{Slots, Source};

use super::{
    etr::{Etr, Level},
    flow::{BadValue, Flow, Setting},
    pace,
    port::{Clock, Cpu, EtrPort, Nanos},
    record::Flags,
    ring::Ring,
    stall::{Hold, Patience},
    stats::{Event, Stats},
};
use deliver::{Capture, Gap};
use interrupt::Interrupt;
use rendezvous::Rendezvous;
use sources::Sources;

/// The source whose CPU runs the timer.
#[derive(Clone, Copy, Debug)]
struct Leader {
    cpu: usize,
    next_tick: Nanos,
}

/// The state of one sink.
pub(crate) struct Drain<P, S> {
    etr: Etr<P>,
    interrupt: Interrupt,
    sources: Sources<S>,
    leader: Option<Leader>,
    rendezvous: Rendezvous,
    capture: Capture,
    gap: Gap,
    patience: Patience,
    flow: Flow,
    stats: Stats,
}

impl<P: EtrPort, S: Slots> Drain<P, S> {
    /// Creates the state of an idle sink.
    pub(crate) fn new(etr: Etr<P>, slots: S) -> Self {
        Self {
            etr,
            interrupt: Interrupt::default(),
            sources: Sources(slots),
            leader: None,
            rendezvous: Rendezvous::default(),
            capture: Capture::default(),
            gap: Gap::None,
            patience: Patience::default(),
            flow: Flow::default(),
            stats: Stats::default(),
        }
    }

    /// Returns the settings.
    pub(crate) fn flow(&self) -> Flow {
        self.flow
    }

    /// Returns the counters.
    pub(crate) fn stats(&self) -> Stats {
        self.stats
    }

    /// Changes a setting, with immediate effect on a running recording.
    pub(crate) fn set(
        &mut self,
        cpu: &mut impl Cpu,
        setting: Setting,
        text: &[u8],
    ) -> Result<(), BadValue> {
        self.flow.set(setting, text)?;
        self.sources.iter().for_each(|source| cpu.kick(source.cpu));
        Ok(())
    }

    /// Stops the ETR for good, so that it writes nothing under the next kernel.
    pub(crate) fn shut_down(&mut self, clock: &impl Clock) {
        self.etr.shut_down(clock);
    }

    /// Forgets what belonged to the previous recording. `has_interrupt` says whether the ETR's
    /// FULL output reaches an interrupt during this one.
    pub(crate) fn begin_recording(&mut self, has_interrupt: bool) {
        self.interrupt.connected = has_interrupt;
        self.gap = Gap::None;
        self.patience = Patience::default();
    }

    /// Adds this CPU's source, which starts once this returns.
    pub(crate) fn join(&mut self, cpu: &mut impl Cpu, ring: Ring) {
        self.sources.insert(Source {
            cpu: cpu.id(),
            ring,
            room: 0,
            hold: Hold::Held,
            awaited: false,
            unsynced: false,
        });
        self.measure_room(cpu);

        let level = if self.sources.len() == 1 {
            self.start_capture(cpu);
            Level::Bytes(0)
        } else {
            self.capture.traces_kernel |= ring.traces_kernel;
            self.etr.level()
        };
        self.review_hold(cpu, level);
        self.keep_pace(cpu, level);
        self.join_rendezvous(cpu);
        if self.interrupt.needs_unmasking() {
            cpu.kick(cpu.id());
        }
    }

    /// Removes this CPU's source, which has stopped. This may end its transaction.
    pub(crate) fn leave(&mut self, cpu: &mut impl Cpu) {
        if self.sources.get(cpu.id()).is_none() {
            return;
        }
        if self.is_last_carrier(cpu.id()) {
            self.end_capture_on_leaving(cpu);
        }
        self.remove(cpu);
    }

    /// Has the leader look at the fill level now.
    fn kick_leader(&mut self, cpu: &mut impl Cpu) {
        if let Some(leader) = self.leader {
            cpu.kick(leader.cpu);
        }
    }

    fn remove(&mut self, cpu: &mut impl Cpu) {
        cpu.disarm();
        cpu.stop_holding();
        self.sources.remove(cpu.id());
        self.update_attendance(cpu);
        if self.leader.is_some_and(|leader| leader.cpu == cpu.id()) {
            self.hand_over(cpu);
        }
    }

    /// Returns whether the capture would have no ring to go to if the source of `leaving` left.
    ///
    /// A held source may have joined with a ring that is too full for the capture under way.
    fn is_last_carrier(&self, leaving: usize) -> bool {
        let others = || self.sources.iter().filter(|other| other.cpu != leaving);
        if others().next().is_none() {
            return true;
        }
        if self.rendezvous.is_open() || others().any(|other| other.hold != Hold::Held) {
            return false;
        }
        let fill = self.fill(self.etr.level());
        let room = self.sources.room(leaving);
        self.capture.user_code_ran
            && others().all(|other| other.room < room && !other.takes(fill, 1))
    }

    /// Returns the bytes that a capture at `level` may deliver.
    fn fill(&self, level: Level) -> usize {
        match level {
            Level::Bytes(fill) => fill,
            Level::Spoilt => self.etr.buffer_size(),
            Level::Stuck => 0,
        }
    }

    /// Returns the time within which the fill level must be looked at again.
    fn period(&self, level: Level) -> Nanos {
        if let Some(period) = self.flow.drain_period() {
            return period;
        }
        if level == Level::Stuck {
            return pace::RETRY_PERIOD;
        }
        let limit = self
            .sources
            .iter()
            .filter(|source| !source.is_short())
            .min_by_key(|source| source.room)
            .or_else(|| self.sources.roomiest())
            .map_or(0, |source| {
                let in_buffer = self.etr.buffer_size().saturating_sub(source.ring.quantum());
                source.ring.fill_limit(source.room).min(in_buffer)
            });
        pace::period(limit.saturating_sub(self.fill(level)))
    }

    /// Makes this CPU the leader, with its next tick after `delay`.
    fn lead(&mut self, cpu: &mut impl Cpu, delay: Nanos) {
        self.leader = Some(Leader {
            cpu: cpu.id(),
            next_tick: cpu.now().saturating_add(delay),
        });
        cpu.arm(delay);
    }

    /// Takes the lead if the leader's next tick is too late for this CPU's ring.
    fn keep_pace(&mut self, cpu: &mut impl Cpu, level: Level) {
        let period = self.period(level);
        let in_time = |leader: Leader| leader.next_tick <= cpu.now().saturating_add(period);
        if !self.leader.is_some_and(in_time) {
            self.lead(cpu, period);
        }
    }

    /// Passes the lead to the source with the most room.
    fn hand_over(&mut self, cpu: &mut impl Cpu) {
        self.leader = self.sources.roomiest().map(|source| Leader {
            cpu: source.cpu,
            next_tick: 0,
        });
        self.kick_leader(cpu);
    }

    /// Learns what the reader has freed, which perf tells only at the start of a transaction.
    fn refresh_room(&mut self, cpu: &mut impl Cpu) {
        if cpu.window().is_some() {
            cpu.commit(0, Flags::default());
            cpu.reopen();
        }
        self.measure_room(cpu);
    }

    fn measure_room(&mut self, cpu: &impl Cpu) {
        if let Some(source) = self.sources.get_mut(cpu.id()) {
            source.room = cpu.window().map_or(0, |window| source.ring.room(&window));
        }
    }

    fn report(&mut self, cpu: &mut impl Cpu, event: Event) {
        self.stats.count(event);
        cpu.trace(event);
    }
}
