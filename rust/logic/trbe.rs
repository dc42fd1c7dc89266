// SPDX-License-Identifier: GPL-2.0

//! The register sequences of the TRBE, which writes straight into the ring.
//!
//! A capture gets a *window*: the ring's room, up to a page boundary. The TRBE sees the ring's start
//! again after its end (see [`TrbePort`]), so a window that crosses the end is still one range.
//!
//! ```text
//!  base                        pointer               limit
//!   v                             v                    v
//!   | scratch | free |  unread    | window ... | ... window | free |
//!             '------------ the ring ----------'---- again --------'
//! ```
//!
//! The base is only where the pointer goes at the limit, where collection stops. It is always the
//! scratch page, so the cores that go on writing there do no harm.

mod caps;
mod regs;

pub(crate) use caps::{Caps, Unsupported};

use super::{
    collector::{Collector, Level},
    port::{AuxRing, Barrier, Clock, TrbePort},
    record::Extent,
    ring::{self, Ring, Window, FRAME},
    stats::Loss,
};
use core::ops::Range;
use regs::*;

/// The longest window, and so the most of a ring that is mapped twice.
pub(crate) const MAX_WINDOW: usize = 4 << 20;

/// An ETE packet of one byte that means nothing.
const IGNORE: u8 = 0x70;

/// The offset of the scratch page in the view of a ring.
const SCRATCH: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Disabled,
    /// Enabled but stopped, for this cause. The trace of a disabled TRBE may go to a trace bus.
    Discarding(Loss),
    Running,
    /// Disabled in mid-capture for a power-down, with these registers.
    Saved {
        pointer: Option<usize>,
        status: u64,
        trigger: u32,
    },
}

/// The TRBE of one CPU.
pub(crate) struct Trbe<P> {
    port: P,
    /// `None` until the CPU has been online.
    caps: Option<Caps>,
    state: State,
    window: Range<usize>,
    watermark: Option<usize>,
    /// How many captures in a row have ended in a fault.
    faults: u8,
    /// Whether the window lies over the oldest records of a snapshot ring.
    overwrites: bool,
    /// How much of it the last capture may have written to, if that is more than it kept.
    soiled: usize,
    /// The length of the last capture, if a flush ended it between two packets.
    flushed: Option<usize>,
}

impl<P: TrbePort> Trbe<P> {
    /// Describes a TRBE that has not been seen yet.
    pub(crate) fn new(port: P) -> Self {
        Self {
            port,
            caps: None,
            state: State::Disabled,
            window: 0..0,
            watermark: None,
            faults: 0,
            overwrites: false,
            soiled: 0,
            flushed: None,
        }
    }

    /// Takes charge of the TRBE of a CPU that has come online, in whatever state that is.
    pub(crate) fn reset(&mut self, caps: Caps) {
        self.caps = Some(caps);
        if self.state == State::Disabled {
            // Not drained first: it may be aimed at another kernel's memory.
            self.disable();
            self.port.set_status(0);
            self.port.barrier(Barrier::Context);
        }
    }

    /// Returns whether the TRBE is asking for its interrupt.
    pub(crate) fn is_interrupting(&self) -> bool {
        self.port.status() & TRBSR_INTERRUPT != 0
    }

    /// Returns the port.
    pub(crate) fn port(&mut self) -> &mut P {
        &mut self.port
    }

    /// Returns the size of the smallest ring whose window is not short when the ring is empty.
    /// `overruns` says that some CPU has that erratum.
    pub(crate) fn min_ring_size(overruns: bool, overwrite: bool) -> usize {
        let pages: usize = if overruns { 4 } else { 2 };
        let pages = pages << u8::from(overwrite);
        ring::MIN_SIZE.max(P::PAGE.saturating_mul(pages))
    }

    /// Suspends the capture, whose source has been stopped, for the CPU to be powered down.
    pub(crate) fn save(&mut self) {
        if self.state == State::Running {
            self.drain();
            self.disable();
            self.state = State::Saved {
                pointer: self.port.pointer(),
                status: self.port.status(),
                trigger: self.port.trigger(),
            };
        } else {
            self.disable();
        }
    }

    /// Resumes the capture after [`Trbe::save`], before its source restarts.
    pub(crate) fn restore(&mut self) {
        if let State::Saved {
            pointer,
            status,
            trigger,
        } = self.state
        {
            match pointer.filter(|pointer| self.window.contains(pointer)) {
                Some(pointer) => self.enable(pointer, status, trigger),
                // It had stopped at the limit, or on a fault.
                None => self.enable(self.window.start, status | TRBSR_STOPPED, trigger),
            }
        } else if let State::Discarding(cause) = self.state {
            self.discard(cause);
        }
    }

    fn errata(&self) -> caps::Errata {
        self.caps.map(|caps| caps.errata).unwrap_or_default()
    }

    /// Returns how far it may write past its limit.
    fn overrun(&self) -> usize {
        if self.errata().overruns {
            P::PAGE
        } else {
            0
        }
    }

    /// Returns the window that `ring` has room for, as offsets into the ring that may pass its end.
    fn window_for(&self, ring: &Ring, free: &Window) -> Range<usize> {
        let align = self.caps.map_or(1, |caps| caps.align);
        let head = free.head & ring.size.wrapping_sub(1);
        // The trailer of the record comes after the limit.
        let room = ring.room(free).saturating_sub(FRAME).min(MAX_WINDOW);
        let limit = head.saturating_add(room) & !P::PAGE.wrapping_sub(1);
        head.checked_next_multiple_of(align).unwrap_or(limit)..limit.saturating_sub(self.overrun())
    }

    fn enable(&mut self, pointer: usize, status: u64, trigger: u32) {
        self.program(pointer..self.window.end, status, trigger);
        self.state = State::Running;
    }

    fn discard(&mut self, cause: Loss) {
        self.watermark = None;
        self.program(SCRATCH..P::PAGE, TRBSR_STOPPED, 0);
        self.state = State::Discarding(cause);
    }

    fn program(&mut self, window: Range<usize>, status: u64, trigger: u32) {
        self.port.set_status(status);
        self.port.set_trigger(trigger);
        self.port.aim(SCRATCH, window.start);
        self.port.barrier(Barrier::Context);
        let on_trigger = match self.watermark {
            Some(_) => TRBLIMITR_TRIGGER_INTERRUPTS,
            None => TRBLIMITR_TRIGGER_IGNORED,
        };
        self.port.enable(window.end, TRBLIMITR_FILL | on_trigger);
        self.port.barrier(Barrier::Context);
        if self.errata().slow_to_settle {
            self.port.barrier(Barrier::Context);
        }
    }

    /// Has all trace so far written to memory. Tracing must be prohibited.
    fn drain(&self) {
        self.port.barrier(Barrier::Trace);
        if self.errata().needs_second_flush {
            self.port.barrier(Barrier::Trace);
        }
        self.port.barrier(Barrier::Data);
    }

    fn disable(&mut self) {
        self.port.disable();
        if self.errata().slow_to_settle {
            self.drain();
        }
        self.port.barrier(Barrier::Context);
    }

    fn fill(&self) -> Option<usize> {
        let fill = self.port.pointer()?.checked_sub(self.window.start)?;
        (fill <= self.window.len()).then_some(fill)
    }
}

impl<P: TrbePort> Collector for Trbe<P> {
    const IN_PLACE: bool = true;
    const FILLER: [u8; FRAME] = [IGNORE; FRAME];

    fn buffer_size(&self) -> usize {
        self.window.len()
    }

    fn room(&self, ring: &Ring, window: &Window) -> usize {
        match self.window_for(ring, window).len() {
            0 => 0,
            len => len.saturating_add(FRAME),
        }
    }

    fn aim(&mut self, ring: &Ring, output: &mut impl AuxRing) {
        self.window = 0..0;
        self.overwrites = ring.overwrite;
        self.soiled = 0;
        self.flushed = None;
        let Some(free) = output.window() else {
            return;
        };
        let window = self.window_for(ring, &free);
        if window.is_empty() {
            return;
        }
        let misalignment = window.start.wrapping_sub(free.head) & ring.size.wrapping_sub(1);
        if misalignment > 0 {
            Self::pad(output, misalignment);
        }
        self.window = window.start.saturating_add(P::PAGE)..window.end.saturating_add(P::PAGE);
    }

    fn start(&mut self, watermark: Option<usize>) {
        // A fault that persists would interrupt at once, for ever. Sit one capture out.
        let rests = self.faults > 1;
        self.faults = self.faults.min(1);
        if self.window.is_empty() {
            self.discard(Loss::RingFull);
        } else if rests {
            self.discard(Loss::BusError);
        } else {
            self.watermark =
                watermark.filter(|_| self.caps.is_some_and(|caps| caps.has_watermark()));
            match self.watermark {
                Some(bytes) => self.enable(self.window.start, TRBSR_TRIGGERED, bytes as u32),
                None => self.enable(self.window.start, 0, 0),
            }
        }
    }

    fn level(&self) -> Level {
        if self.state != State::Running {
            return Level::Stuck;
        }
        let fill = self.fill();
        // Read last, so that a stop between the two reads is seen.
        let status = self.port.status();
        match (fill, self.watermark) {
            _ if status & TRBSR_STOPPED != 0 => Level::Spoilt,
            (Some(fill), _) if status & TRBSR_INTERRUPT == 0 => Level::Bytes(fill),
            // Without a barrier the pointer may lag behind the counter.
            (Some(fill), Some(watermark)) => Level::Bytes(fill.max(watermark)),
            _ => Level::Spoilt,
        }
    }

    fn is_below_watermark(&self) -> bool {
        self.state == State::Running && self.port.status() & TRBSR_INTERRUPT == 0
    }

    fn stop(&mut self, _clock: &impl Clock) -> Extent {
        match core::mem::replace(&mut self.state, State::Disabled) {
            State::Running => {}
            State::Discarding(cause) => {
                self.disable();
                return Extent::nothing(cause);
            }
            State::Disabled | State::Saved { .. } => return Extent::nothing(Loss::BusError),
        }
        self.drain();
        self.disable();
        let (status, fill) = (self.port.status(), self.fill());
        self.port.set_status(0);
        self.port.barrier(Barrier::Context);

        let (len, loss) = match (status & (TRBSR_WRAPPED | TRBSR_STOPPED), fill) {
            _ if status & (TRBSR_CLASS | TRBSR_EXTERNAL_ABORT) != 0 => (0, Some(Loss::BusError)),
            (0, Some(fill)) => (fill, None),
            (0 | TRBSR_STOPPED, _) => (0, Some(Loss::BusError)),
            _ => (self.window.len(), Some(Loss::RingFull)),
        };
        if loss.is_some() && self.overwrites {
            self.soiled = self.window.len().saturating_add(self.overrun());
        }
        self.flushed = loss.is_none().then_some(len);
        self.faults = match loss {
            Some(Loss::BusError) => self.faults.saturating_add(1),
            _ => 0,
        };
        Extent {
            len,
            end: len,
            loss,
        }
    }

    fn store(&mut self, [kept, _]: [Range<usize>; 2], output: &mut impl AuxRing) -> usize {
        // Only a tail that has moved back can leave less room than the window, and then the start
        // is kept. A decoder would take a trailer for the rest of a packet that was cut.
        if kept.is_empty() || self.flushed != Some(kept.end) {
            return kept.end;
        }
        output.write(kept.end, &[IGNORE]);
        kept.end.saturating_add(1)
    }

    fn soiled(&self) -> usize {
        self.soiled
    }
}
