// SPDX-License-Identifier: GPL-2.0

//! The Trace Memory Controller, built as an ETF or as either generation of ETR.
//!
//! To use one alone, offer it trace with [`Tmc::accept`], and call [`Tmc::advance`] after each
//! register access and whenever time has moved.

mod access;
mod link;
pub mod regs;
mod ring;
mod scatter;
mod settings;

use self::link::Link;
use self::regs::*;
use self::ring::{Ring, Store};
use self::settings::Settings;
use crate::component::{Component, Identity};
use crate::faults::{Every, Faults};
use crate::formatter::{Formatter, FRAME, TRIGGER_ID};
use crate::timing::Timing;
use crate::System;

/// From the request for a flush until upstream devices answer it, without a timing.
pub const FLUSH_NS: u64 = 1000;
/// From the formatter draining until memory acknowledges the last write.
pub const WRITE_NS: u64 = 500;

/// Stored trace reaches memory in bursts of this many bytes, or at a flush.
const BURST: usize = 256;
/// How much input the formatter takes at once, and so how much a full FIFO still swallows.
const INTAKE: usize = 64;
const IDEAL_WIDTH: usize = 16;
const UNKNOWN_POINTER: u64 = 0xde_adbe_ef00;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// 64 KiB of its own memory.
    Etf,
    Etr400,
    Etr600,
}

impl Kind {
    /// `width` is that of the memory, in bytes.
    fn identity(self, width: usize) -> Identity {
        const ETR: u32 = 1 << 6;
        const ETF: u32 = 2 << 6;
        const ADDRESS_40_BITS: u32 = (1 << 16) | (40 << 17);
        const NO_SCATTER_GATHER: u32 = 1 << 24;
        let (pid, devtype, devid) = match self {
            Self::Etf => (0x000b_b961, 0x32, ETF),
            Self::Etr400 => (0x000b_b961, 0x21, ETR),
            Self::Etr600 => (0x000b_b9e8, 0x21, ETR | ADDRESS_40_BITS | NO_SCATTER_GATHER),
        };
        Identity {
            pid,
            devtype,
            devid: devid | (width.ilog2() << 8),
            devarch: 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Disabled,
    Running,
    /// `ready_at` is known once the formatter has drained, which in a FIFO takes free space.
    Stopping {
        ready_at: Option<u64>,
    },
    Stopped,
    Disabling {
        ready_at: u64,
    },
}

impl State {
    fn name(self) -> &'static str {
        match self {
            Self::Disabled => "Disabled",
            Self::Running => "Running",
            Self::Stopping { .. } => "Stopping",
            Self::Stopped => "Stopped",
            Self::Disabling { .. } => "Disabling",
        }
    }
}

#[derive(Clone, Copy)]
struct Flush {
    /// A flush that hangs has no time.
    due: Option<u64>,
    manual: bool,
}

pub struct Tmc {
    component: Component,
    kind: Kind,
    settings: Settings,
    ffcr: u32,
    state: State,

    full: bool,
    memory_error: bool,
    triggered: bool,
    counting_to_trigger_event: bool,
    peak_level: u64,
    flush: Option<Flush>,
    queued_flush_is_manual: Option<bool>,

    formatter: Formatter,
    /// Frames that wait for room in the ring.
    frames: Vec<u8>,
    ring: Ring,
    link: Link,

    flush_ns: u64,
    stop_padding_frames: u8,
    flush_hang: Every,
    bus_error: Every,
    stale_memory: Every,
    stale_level: bool,
    short_flush: bool,
    unreadable_fifo: bool,
}

impl Tmc {
    pub fn new(name: String, kind: Kind, faults: &Faults) -> Self {
        let component = Component::new(name, kind.identity(IDEAL_WIDTH), faults);
        let none = Faults::default();
        let faults = if kind == Kind::Etf { &none } else { faults };
        Self {
            component,
            kind,
            settings: Settings::new(kind),
            ffcr: 0,
            state: State::Disabled,
            full: false,
            memory_error: false,
            triggered: false,
            counting_to_trigger_event: false,
            peak_level: 0,
            flush: None,
            queued_flush_is_manual: None,
            formatter: Formatter::default(),
            frames: Vec::new(),
            ring: Ring::new(Store::Flat(0), FRAME as u64, 0, 0),
            link: Link::default(),
            flush_ns: FLUSH_NS + faults.flush_delay_ns,
            stop_padding_frames: faults.stop_padding_frames,
            flush_hang: Every::new(faults.flush_hang_every, faults),
            bus_error: Every::new(faults.bus_error_after, faults),
            stale_memory: Every::new(faults.stale_memory_every, faults),
            stale_level: faults.stale_level,
            short_flush: faults.short_flush,
            unreadable_fifo: faults.unreadable_fifo,
        }
    }

    pub fn timed(mut self, timing: Option<Timing>) -> Self {
        if let Some(timing) = timing {
            self.flush_ns = self.flush_ns - FLUSH_NS + timing.flush_ns;
            // An ETF's memory is twice as wide as the bus.
            let width = timing.bus_width << u8::from(self.kind == Kind::Etf);
            self.component.identity = self.kind.identity(width);
        }
        self
    }

    /// Forgets what software has programmed.
    pub(crate) fn lose_power(&mut self) {
        self.component.lose_power();
        self.settings = Settings::new(self.kind);
        self.ffcr = 0;
        self.state = State::Disabled;
        self.full = false;
        self.memory_error = false;
        self.cancel_flushes();
    }

    /// The FULL output, and SoC-600's buffer interrupt. Disabling the TMC does not mask it.
    pub fn full(&self) -> bool {
        self.full
    }

    /// The ACQCOMP output. It rises before the last write has reached memory.
    pub fn drained(&self) -> bool {
        !matches!(
            self.state,
            State::Running | State::Stopping { ready_at: None }
        )
    }

    /// A rising edge on FLUSHIN.
    pub fn flush_in(&mut self, system: &mut impl System) {
        if self.state == State::Running && self.ffcr & FFCR_FLUSH_ON_FLUSHIN != 0 {
            self.request_flush(system, false);
        }
    }

    /// A rising edge on TRIGIN.
    pub fn trigger_in(&mut self) {
        if self.state != State::Running {
            return;
        }
        self.mark_if(FFCR_MARK_TRIGIN);
        if self.settings.mode() == MODE_CIRCULAR && !self.triggered {
            self.triggered = true;
            self.counting_to_trigger_event = true;
        }
    }

    /// Offers trace from source `id`. Returns how many bytes were stored or discarded; the
    /// rest are stalled, and must be offered again.
    pub fn accept(&mut self, system: &mut impl System, id: u8, bytes: &[u8]) -> usize {
        if self.state == State::Running && self.is_link() {
            let room = self.settings.size() as usize - self.link.len();
            let taken = bytes.len().min(room);
            self.link.push(id, &bytes[..taken]);
            self.level_changed();
            return taken;
        }
        let mut taken = 0;
        self.store_frames(system);
        for piece in bytes.chunks(INTAKE) {
            if self.state != State::Running || !self.frames.is_empty() {
                break;
            }
            self.formatter.push(id, piece, &mut self.frames);
            taken += piece.len();
            self.store_frames(system);
        }
        let stalls =
            self.state == State::Running || self.enabled() && self.settings.stalls_on_stop();
        if stalls {
            taken
        } else {
            bytes.len()
        }
    }

    /// Whether upstream devices must now hand over all that they hold.
    pub fn wants_flush(&self, now: u64) -> bool {
        self.flush
            .and_then(|flush| flush.due)
            .is_some_and(|due| due <= now)
    }

    /// Catches up with the clock. A flush ends only once `upstream_empty`.
    pub fn advance(&mut self, system: &mut impl System, upstream_empty: bool) {
        let now = system.now();
        self.store_frames(system);
        if self.wants_flush(now) && upstream_empty && self.frames.is_empty() {
            self.finish_flush(system);
        }
        match self.state {
            State::Stopping { ready_at: None }
                if self.frames.is_empty() && self.link.len() == 0 =>
            {
                self.state = State::Stopping {
                    ready_at: Some(now + WRITE_NS),
                };
            }
            State::Stopping { ready_at: Some(at) } if at <= now => {
                self.land(system);
                if self.short_flush {
                    self.ring.retract(BURST as u64);
                }
                self.become_ready(State::Stopped);
            }
            State::Disabling { ready_at } if ready_at <= now => {
                self.land(system);
                self.become_ready(State::Disabled);
            }
            _ => {}
        }
    }

    /// When time alone will next change something. It may be past, if a flush is stalled.
    pub fn deadline(&self) -> Option<u64> {
        match self.state {
            State::Running => self.flush?.due,
            State::Stopping { ready_at } => ready_at,
            State::Disabling { ready_at } => Some(ready_at),
            State::Disabled | State::Stopped => None,
        }
    }

    /// Whether this is an ETF that passes trace downstream, and flushes upstream.
    pub(crate) fn is_link(&self) -> bool {
        self.enabled() && self.settings.mode() == MODE_HARDWARE_FIFO
    }

    /// Offers a link's queue to `sink`. Returns whether the queue is now empty.
    pub(crate) fn forward(&mut self, flush: bool, sink: impl FnMut(u8, &[u8]) -> usize) -> bool {
        if self.is_link() {
            self.link
                .forward(flush || self.state != State::Running, sink);
            self.level_changed();
        }
        self.link.len() == 0
    }

    pub(crate) fn enabled(&self) -> bool {
        !matches!(self.state, State::Disabled | State::Disabling { .. })
    }

    fn level(&self) -> u64 {
        self.ring.level() + self.link.len() as u64
    }

    fn level_changed(&mut self) {
        self.peak_level = self.peak_level.max(self.level());
        if self.settings.mode() != MODE_CIRCULAR {
            self.full = self.level() >= self.settings.full_level();
        }
    }

    fn publish_pointers(&mut self) {
        (self.settings.read_pointer, self.settings.write_pointer) = if self.memory_error {
            (UNKNOWN_POINTER, UNKNOWN_POINTER)
        } else {
            (self.ring.read_pointer(), self.ring.write_pointer())
        };
    }

    fn enable(&mut self, system: &mut impl System) {
        self.full &= self.kind == Kind::Etr600;
        self.triggered = false;
        self.counting_to_trigger_event = false;
        self.peak_level = 0;
        match self.settings.open(system, self.ffcr, self.full) {
            Ok(ring) => self.ring = ring,
            Err(problem) => {
                self.component
                    .violation(system, format_args!("enabled, but {problem}"));
                self.memory_error = true;
            }
        }
        if self.memory_error {
            return self.become_ready(State::Stopped);
        }
        self.formatter = Formatter::new(self.ffcr & (FFCR_FORMAT | FFCR_INSERT_TRIGGERS) == 0);
        self.state = State::Running;
        self.publish_pointers();
        self.level_changed();
    }

    fn disable(&mut self, system: &mut impl System) {
        match self.state {
            State::Disabled | State::Disabling { .. } => {}
            State::Stopped => self.become_ready(State::Disabled),
            State::Running | State::Stopping { .. } => {
                // An emergency stop loses whatever is unstored, and may corrupt a FIFO.
                self.cancel_flushes();
                self.frames.clear();
                self.link = Link::default();
                if self.settings.mode() != MODE_CIRCULAR {
                    self.ring.abandon_writes();
                }
                self.state = State::Disabling {
                    ready_at: system.now() + WRITE_NS,
                };
            }
        }
    }

    fn become_ready(&mut self, state: State) {
        self.state = state;
        self.publish_pointers();
        if self.kind != Kind::Etr600 {
            self.settings.trigger_words = 0;
        }
    }

    fn request_flush(&mut self, system: &mut impl System, manual: bool) {
        if let Some(flush) = self.flush {
            // Writing back a FlushMan that still reads 1 asks for nothing more.
            if !(manual && flush.manual) {
                *self.queued_flush_is_manual.get_or_insert(false) |= manual;
            }
            return;
        }
        let hangs = self.flush_hang.strikes(1);
        self.flush = Some(Flush {
            due: (!hangs).then(|| system.now() + self.flush_ns),
            manual,
        });
    }

    fn cancel_flushes(&mut self) {
        self.flush = None;
        self.queued_flush_is_manual = None;
    }

    fn finish_flush(&mut self, system: &mut impl System) {
        self.flush = None;
        self.mark_if(FFCR_MARK_FLUSH);
        if self.ffcr & FFCR_STOP_ON_FLUSH != 0 {
            self.begin_stop();
            return self.store_frames(system);
        }
        // Without a stop, the open frame stays in the formatter.
        self.land(system);
        if let Some(manual) = self.queued_flush_is_manual.take() {
            self.request_flush(system, manual);
        }
    }

    fn begin_stop(&mut self) {
        self.cancel_flushes();
        self.formatter
            .pad(self.stop_padding_frames, &mut self.frames);
        self.state = State::Stopping { ready_at: None };
    }

    /// Puts a trigger packet in the stream, if FFCR has `cause` set.
    fn mark_if(&mut self, cause: u32) {
        let wanted = cause | FFCR_INSERT_TRIGGERS;
        if self.ffcr & wanted != wanted {
            return;
        }
        if self.is_link() {
            if self.level() < self.settings.size() {
                self.link.push(TRIGGER_ID, &[0]);
            }
        } else {
            self.formatter.push(TRIGGER_ID, &[0], &mut self.frames);
        }
    }

    fn store_frames(&mut self, system: &mut impl System) {
        let circular = self.settings.mode() == MODE_CIRCULAR;
        let mut stored = 0;
        while stored < self.frames.len() && (circular || self.ring.free() >= FRAME as u64) {
            let wrapped = self.ring.push(&self.frames[stored..][..FRAME]);
            stored += FRAME;
            self.full |= circular && wrapped;
            if self.counting_to_trigger_event && self.state == State::Running {
                self.count_frame_after_trigger(system);
            }
        }
        if stored == 0 {
            return;
        }
        self.frames.drain(..stored);
        self.level_changed();
        if self.ring.in_flight() >= BURST {
            self.land(system);
        }
    }

    fn count_frame_after_trigger(&mut self, system: &mut impl System) {
        if let Some(words) = self.settings.trigger_words.checked_sub(FRAME as u32 / 4) {
            self.settings.trigger_words = words;
            return;
        }
        self.settings.trigger_words = 0;
        self.counting_to_trigger_event = false;
        self.mark_if(FFCR_MARK_TRIGGER_EVENT);
        if self.ffcr & FFCR_STOP_ON_TRIGGER_EVENT != 0 {
            self.begin_stop();
        } else if self.ffcr & FFCR_FLUSH_ON_TRIGGER_EVENT != 0 {
            self.request_flush(system, false);
        }
    }

    fn land(&mut self, system: &mut impl System) {
        if self.bus_error.strikes(self.ring.in_flight() as u64) {
            self.halt_on_memory_error();
        } else if self.stale_memory.strikes(1)
            || self.unreadable_fifo && self.settings.mode() != MODE_CIRCULAR
        {
            self.ring.abandon_writes();
        } else if let Err(address) = self.ring.land(system) {
            self.stray_access(system, address);
        }
    }

    fn stray_access(&mut self, system: &mut impl System, address: u64) {
        let what = format!("DMA at {address:#x}, which is not memory");
        self.component.violation(system, what);
        self.halt_on_memory_error();
    }

    fn halt_on_memory_error(&mut self) {
        self.memory_error = true;
        self.cancel_flushes();
        self.frames.clear();
        self.ring.abandon_writes();
        if self.enabled() {
            self.become_ready(State::Stopped);
        }
    }
}
