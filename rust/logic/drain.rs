// SPDX-License-Identifier: GPL-2.0

//! Moves trace from a sink into the rings of the CPUs that feed it: any number, or one for a TRBE.
//!
//! The last source to leave delivers the capture, since that may be the last chance. Hence the
//! invariant:
//!
//! **What the sink may have written fits in the ring of every source that can run user code.**
//!
//! Each source guards the tightest ring with a timer on its own CPU. A CPU that runs user code takes
//! interrupts, so no producer depends on another CPU being prompt. Whichever finds the capture due
//! calls a rendezvous, and the source with the most room switches the buffers and takes the record.
//! The tasks of a short ring are held. Where they cannot be, the loss is flagged.
//!
//! All of a [`Drain`] is under one lock, taken with interrupts off. Nobody waits for another CPU
//! while holding it.

mod deliver;
mod interrupt;
mod pacing;
mod rendezvous;
mod sources;
mod throttle;

pub(crate) use rendezvous::{service, Shared};
pub(crate) use sources::{Slots, Source};

use super::{
    collector::{Collector, Level},
    flow::{BadValue, Flow, Setting},
    pace,
    port::Cpu,
    record::Flags,
    ring::Ring,
    stall::Hold,
    stats::{Event, Loss, Stats},
};
use deliver::{Capture, Gap};
use interrupt::Interrupt;
use rendezvous::Rendezvous;
use sources::Sources;

/// The state of one sink.
pub(crate) struct Drain<C, S> {
    collector: C,
    interrupt: Interrupt,
    sources: Sources<S>,
    /// The fill level by which the timers were last set to fire.
    paced_for: usize,
    loudness: pace::Loudness,
    rendezvous: Rendezvous,
    capture: Capture,
    gap: Gap,
    flow: Flow,
    stats: Stats,
}

impl<C: Collector, S: Slots> Drain<C, S> {
    /// Creates the state of an idle sink.
    pub(crate) fn new(collector: C, slots: S) -> Self {
        Self {
            collector,
            interrupt: Interrupt::default(),
            sources: Sources(slots),
            paced_for: 0,
            loudness: pace::Loudness::default(),
            rendezvous: Rendezvous::default(),
            capture: Capture::default(),
            gap: Gap::None,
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
        self.kick_all(cpu);
        Ok(())
    }

    /// Returns the device, for what only its kind can do.
    pub(crate) fn collector(&mut self) -> &mut C {
        &mut self.collector
    }

    /// Forgets what belonged to the previous recording. `has_interrupt` says whether the
    /// device's watermark reaches an interrupt during this one.
    pub(crate) fn begin_recording(&mut self, has_interrupt: bool) {
        self.interrupt.connected = has_interrupt;
        self.loudness = pace::Loudness::default();
        self.gap = Gap::None;
    }

    /// Adds this CPU's source, which starts once this returns.
    pub(crate) fn join(&mut self, cpu: &mut impl Cpu, ring: Ring) {
        self.sources.insert(Source {
            cpu: cpu.id(),
            ring,
            room: 0,
            hold: Hold::Held,
            ticker: pace::Ticker::default(),
            parked: false,
            absent: false,
            unsynced: false,
        });
        self.measure_room(cpu);
        if C::IN_PLACE {
            // The last source may have been another recording's.
            self.gap = Gap::None;
        }

        let level = if self.sources.len() == 1 {
            self.start_capture(cpu);
            Level::Bytes(0)
        } else {
            self.capture.traces_kernel |= ring.traces_kernel;
            self.collector.level()
        };
        self.review_hold(cpu, level);
        self.update_attendance(cpu);
        self.rejoin_pace(cpu, level);
    }

    /// Removes this CPU's source, which has stopped. This may end its transaction.
    pub(crate) fn leave(&mut self, cpu: &mut impl Cpu) {
        if self.sources.get(cpu.id()).is_none() {
            return;
        }
        self.await_source(cpu);
        if self.is_last_carrier(cpu.id()) {
            self.end_capture_on_leaving(cpu);
        }
        self.remove(cpu);
    }

    /// The same if its task runs on untraced. This ends the transaction, and has the gap flagged.
    pub(crate) fn abandon(&mut self, cpu: &mut impl Cpu) {
        if self.sources.get(cpu.id()).is_none() {
            return;
        }
        let (cause, bytes) = (Loss::PerfThrottle, 0);
        self.report(cpu, Event::Loss { cause, bytes });
        self.gap = Gap::Unflagged;
        self.leave(cpu);
        if cpu.window().is_some() {
            // Its last trace is in a capture that others go on with. End that where the gap begins.
            cpu.commit(0, Flags::default());
            self.capture.has_gap = true;
            self.kick_all(cpu);
        }
    }

    fn kick_all(&self, cpu: &mut impl Cpu) {
        self.sources.iter().for_each(|source| cpu.kick(source.cpu));
    }

    fn kick_others(&self, cpu: &mut impl Cpu) {
        let own = cpu.id();
        let others = self.sources.iter().filter(|other| other.cpu != own);
        others.for_each(|other| cpu.kick(other.cpu));
    }

    fn remove(&mut self, cpu: &mut impl Cpu) {
        cpu.disarm();
        cpu.stop_holding();
        self.sources.remove(cpu.id());
        self.update_attendance(cpu);
    }

    /// Returns whether the capture would have no ring to go to if the source of `leaving` left.
    ///
    /// Only a source that runs freely is sure to have room for it.
    fn is_last_carrier(&self, leaving: usize) -> bool {
        let others = || self.sources.iter().filter(|other| other.cpu != leaving);
        if others().next().is_none() {
            return true;
        }
        if others().any(|other| other.hold == Hold::Free && !other.parked) {
            return false;
        }
        let fill = self.fill(self.collector.level());
        let room = self.sources.room(leaving);
        self.capture.user_code_ran
            && others().all(|other| other.room < room && !other.takes(fill, 1))
    }

    /// Returns the bytes that a capture at `level` may deliver.
    fn fill(&self, level: Level) -> usize {
        match level {
            Level::Bytes(fill) => fill,
            Level::Spoilt => self.collector.buffer_size(),
            Level::Stuck => 0,
        }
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
            let room = |window| self.collector.room(&source.ring, &window);
            source.room = cpu.window().map_or(0, room);
        }
    }

    fn report(&mut self, cpu: &mut impl Cpu, event: Event) {
        self.stats.count(event);
        cpu.trace(event);
    }
}
