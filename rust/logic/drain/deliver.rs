// SPDX-License-Identifier: GPL-2.0

//! Ends a capture, starts the next, and turns the old one into a record.

use super::{Drain, Slots, Source};
use crate::logic::{
    collector::Collector,
    port::{Cpu, Nanos},
    record::{Extent, Flags, Record},
    ring::{Window, FRAME},
    stats::{Event, Loss},
};

/// How long a stopped source may take to empty its FIFO. Its driver allows it as long to start.
const SOURCE_TIMEOUT: Nanos = 100_000;

/// What is known about the capture under way.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Capture {
    pub(super) started: Nanos,
    /// Some source was not held at some time during it.
    pub(super) user_code_ran: bool,
    /// Some source in it traces kernel code.
    pub(super) traces_kernel: bool,
    /// Some source stopped with trace that it could not send in time.
    source_stalled: bool,
    /// Some source has left it, although its task runs on.
    pub(super) has_gap: bool,
    /// How often the watermark interrupt was unmasked during it.
    pub(super) unmaskings: u8,
}

/// Whether trace has been lost since the last bytes that were delivered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gap {
    None,
    /// Yes, and there was no ring to say so in.
    Unflagged,
    /// Yes, and a record says so. More empty records would only crowd perf's data ring.
    Flagged,
}

impl<C: Collector, S: Slots> Drain<C, S> {
    /// Starts a capture for the live sources.
    pub(super) fn start_capture(&mut self, cpu: &mut impl Cpu) {
        if let Some(&own) = self.sources.get(cpu.id()).filter(|_| C::IN_PLACE) {
            // The head cannot move once the capture has begun.
            let out_of_reach = |window: Window| window.wakeup.wrapping_sub(window.head) >= own.room;
            let unheard = !own.ring.overwrite && cpu.window().is_some_and(out_of_reach);
            if unheard || self.can_hold(cpu, &own) {
                self.wake_reader(cpu);
            }
            self.collector.aim(&own.ring, cpu);
        }
        let watermark = self.due_level().filter(|_| self.interrupt.connected);
        self.collector.start(watermark);
        self.capture = Capture {
            started: cpu.now(),
            user_code_ran: false,
            traces_kernel: self.sources.iter().any(|source| source.ring.traces_kernel),
            source_stalled: false,
            has_gap: false,
            unmaskings: 0,
        };
    }

    /// Pauses this CPU's source, and waits for the last of its trace.
    pub(super) fn quiesce_source(&mut self, cpu: &mut impl Cpu) {
        cpu.pause_source();
        self.await_source(cpu);
    }

    /// Waits for the last trace of this CPU's stopped source. The source's driver does not, and a
    /// flush is no substitute: it misses a source that leaves, and some units answer it early.
    pub(super) fn await_source(&mut self, cpu: &impl Cpu) {
        let is_idle = || cpu.is_source_idle();
        if !is_idle() && !cpu.spin_until(cpu.now().saturating_add(SOURCE_TIMEOUT), is_idle) {
            self.capture.source_stalled = true;
        }
    }

    /// Ends the capture and plans its record in this CPU's ring. `unpaused` says that a source may
    /// be sending trace meanwhile.
    pub(super) fn end_capture(&mut self, cpu: &mut impl Cpu, unpaused: bool) -> Record {
        let mut extent = self.collector.stop(cpu);
        if !self.capture.user_code_ran && !self.capture.traces_kernel {
            // Only the syncs of held tasks that woke to look at their ring.
            return Record::plan(Extent::default(), 0, false);
        }

        if !C::IN_PLACE {
            let age = cpu.now().saturating_sub(self.capture.started);
            self.loudness.hear(extent.len, age);
        }

        if extent.loss == Some(Loss::RingFull) && extent.len > 0 {
            // It has filled the room that there was when it began.
            self.refresh_room(cpu);
            if self.has_room_beyond(cpu, extent.len) {
                extent.loss = Some(Loss::Wrap);
            }
        }

        let stalled = self.capture.source_stalled.then_some(Loss::FlushTimeout);
        let causes = [
            extent.loss.or(stalled),
            unpaused.then_some(Loss::UnpausedSource),
        ];
        for cause in causes.into_iter().flatten() {
            self.report(cpu, Event::Loss { cause, bytes: 0 });
            extent.loss.get_or_insert(cause);
        }

        if self.sources.room(cpu.id()) < extent.len.saturating_add(FRAME) {
            self.refresh_room(cpu);
        }
        let room = self.sources.room(cpu.id());
        match self.sources.get(cpu.id()) {
            Some(own) if own.ring.overwrite => Record::plan_snapshot(extent, room),
            // Disabling one event would not stop the other sources, and a task that is about to
            // be held needs its event.
            Some(own) => Record::plan(
                extent,
                room,
                self.sources.len() == 1 && !self.can_hold(cpu, own),
            ),
            None => Record::plan(extent, room, false),
        }
    }

    /// Returns whether a capture that filled its `len` bytes was only late, and the ring not full.
    fn has_room_beyond(&self, cpu: &impl Cpu, len: usize) -> bool {
        let (Some(own), Some(window)) = (self.sources.get(cpu.id()), cpu.window()) else {
            return false;
        };
        own.room > len.saturating_add(FRAME)
            || !own
                .ring
                .is_short(own.ring.room(&window).saturating_sub(len))
    }

    /// Puts `record` in this CPU's ring and ends the transaction.
    pub(super) fn deliver(&mut self, cpu: &mut impl Cpu, record: Record) {
        if record.dropped > 0 {
            let (cause, bytes) = (Loss::RingFull, record.dropped);
            self.report(cpu, Event::Loss { cause, bytes });
        }
        let mut flags = record.flags;
        flags.gap |= self.gap == Gap::Unflagged;
        if cpu.window().is_none() {
            if flags.any() && self.gap == Gap::None {
                self.gap = Gap::Unflagged;
            }
            return;
        }

        let len = self.collector.store(record.parts, cpu);
        if len > 0 {
            self.gap = Gap::None;
        } else if self.gap == Gap::Flagged {
            flags.gap = false;
        }
        cpu.commit(len, flags);
        pass_over(cpu, self.collector.soiled().saturating_sub(len));

        if flags.truncated || (flags.gap && len == 0) {
            self.gap = Gap::Flagged;
        }
        if len > 0 || flags.any() {
            let room = self.sources.room(cpu.id()).saturating_sub(len);
            self.report(cpu, Event::Commit { len, flags, room });
        }
    }

    /// Delivers `record`, and opens the next transaction.
    pub(super) fn deliver_and_reopen(&mut self, cpu: &mut impl Cpu, record: Record) {
        self.deliver(cpu, record);
        cpu.reopen();
        self.measure_room(cpu);
    }

    /// Returns whether the capture is confined to a short part of a ring that has more room now.
    pub(super) fn is_outgrown(&self, cpu: usize) -> bool {
        let confined_to = self.collector.buffer_size().saturating_add(FRAME);
        C::IN_PLACE
            && (self.sources.get(cpu))
                .is_some_and(|own| own.ring.is_short(confined_to) && own.room > confined_to)
    }

    /// Delivers the capture to the ring of this CPU's source, which is leaving. This cannot wait
    /// for the others to pause, but they are parked, or held and so in the kernel, or out of room.
    pub(super) fn end_capture_on_leaving(&mut self, cpu: &mut impl Cpu) {
        let leaving = cpu.id();
        let mut staying = false;
        let mut unpaused = false;
        for source in self.sources.iter_mut().filter(|other| other.cpu != leaving) {
            source.unsynced = !source.parked;
            staying = true;
            unpaused |= source.may_be_sending();
        }
        let record = self.end_capture(cpu, unpaused);
        if staying {
            self.start_capture(cpu);
            self.note_free_sources();
        }
        self.deliver(cpu, record);
    }

    /// Notes in a new capture whether any source can run user code.
    pub(super) fn note_free_sources(&mut self) {
        self.capture.user_code_ran |= self.sources.iter().any(Source::runs_user_code);
    }
}

/// Moves the head of a snapshot ring past `len` overwritten bytes, or perf would trust the records
/// that were there.
fn pass_over(cpu: &mut impl Cpu, len: usize) {
    if len == 0 {
        return;
    }
    cpu.reopen();
    if cpu.window().is_some() {
        cpu.skip(len);
        cpu.commit(0, Flags::default());
    }
}
