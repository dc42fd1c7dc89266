// SPDX-License-Identifier: GPL-2.0

//! The register sequences of the TRBE.
//!
//! It runs in Fill mode, so collection stops at the limit. The base is only where the pointer goes
//! then. That is always the scratch page, so the cores that go on writing there do no harm.

mod caps;
mod regs;

pub(crate) use caps::{Caps, Unsupported};

use super::port::{Barrier, TrbePort};
use crate::logic::chunk::{Extent, Fill, Loss};
use core::ops::Range;
use regs::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum TrbeState {
    Disabled,
    /// Enabled but stopped, for this cause. The trace of a disabled TRBE may go to a trace bus.
    Discarding(Loss),
    Running,
    /// Disabled in mid-chunk for a power-down, with these registers.
    Saved {
        pointer: Option<usize>,
        status: u64,
        trigger: u32,
    },
}

/// The TRBE of one CPU.
pub(crate) struct Trbe<P> {
    port: P,
    caps: Caps,
    state: TrbeState,
    /// In the port's view.
    window: Range<usize>,
    watermark: Option<usize>,
    /// How many chunks in a row have ended in a fault.
    faults: u8,
}

impl<P: TrbePort> Trbe<P> {
    /// Describes a TRBE that has not been seen yet.
    pub(crate) fn new(port: P) -> Self {
        Self {
            port,
            caps: Caps::default(),
            state: TrbeState::Disabled,
            window: 0..0,
            watermark: None,
            faults: 0,
        }
    }

    /// Takes charge of the TRBE of a CPU that has come online, in whatever state that is.
    pub(crate) fn reset(&mut self, caps: Caps) {
        self.caps = caps;
        if self.state == TrbeState::Disabled {
            self.disable();
            self.clear_status();
        }
    }

    /// Returns the port.
    pub(crate) fn port(&mut self) -> &mut P {
        &mut self.port
    }

    /// Returns its properties.
    pub(crate) fn caps(&self) -> Caps {
        self.caps
    }

    /// Starts a chunk in `window`, which counts from the start of the ring. The interrupt comes at
    /// `watermark` bytes, if one is given and the trigger counter works.
    pub(crate) fn start(&mut self, window: Range<usize>, watermark: Option<usize>) {
        self.window = window.start.saturating_add(P::PAGE)..window.end.saturating_add(P::PAGE);
        self.watermark = (watermark.filter(|_| self.caps.has_watermark()))
            .and_then(|bytes| bytes.checked_next_multiple_of(self.caps.align));
        // A fault that persists would interrupt at once, for ever. Sit one chunk out.
        let sits_out = self.faults > 1;
        self.faults = self.faults.min(1);
        match self.watermark {
            _ if window.is_empty() => self.discard(Loss::RingFull),
            _ if sits_out => self.discard(Loss::BusError),
            Some(bytes) => self.run(self.window.start, TRBSR_TRIGGERED, bytes as u32),
            None => self.run(self.window.start, 0, 0),
        }
    }

    /// Returns the length at which the running chunk interrupts.
    pub(crate) fn watermark(&self) -> Option<usize> {
        self.watermark
    }

    /// Returns the fill of a chunk that has just been started, without reading a register.
    pub(crate) fn initial_fill(&self) -> Fill {
        match self.state {
            TrbeState::Running => Fill::Bytes(0),
            _ => Fill::Stuck,
        }
    }

    /// Returns how full the chunk is.
    pub(crate) fn fill(&self) -> Fill {
        if self.state != TrbeState::Running {
            return Fill::Stuck;
        }
        let written = self.written();
        // Read last, so that a stop between the two reads is seen.
        let status = self.port.status();
        match (written, self.watermark) {
            _ if status & TRBSR_STOPPED != 0 => Fill::Overflowed,
            (Some(bytes), _) if status & TRBSR_INTERRUPT == 0 => Fill::Bytes(bytes),
            // Without a barrier the pointer may lag behind the counter.
            (Some(bytes), Some(watermark)) => Fill::Bytes(bytes.max(watermark)),
            _ => Fill::Overflowed,
        }
    }

    /// Drains and ends the chunk. Its source must have stopped.
    pub(crate) fn stop(&mut self) -> Extent {
        self.disable();
        match core::mem::replace(&mut self.state, TrbeState::Disabled) {
            TrbeState::Running => {}
            TrbeState::Discarding(cause) => return Extent::nothing(cause),
            TrbeState::Disabled | TrbeState::Saved { .. } => return Extent::nothing(Loss::Bug),
        }
        let (status, written) = (self.port.status(), self.written());
        self.clear_status();

        let (len, loss) = match (status & (TRBSR_WRAPPED | TRBSR_STOPPED), written) {
            _ if status & (TRBSR_CLASS | TRBSR_EXTERNAL_ABORT) != 0 => (0, Some(Loss::BusError)),
            (0, Some(written)) => (written, None),
            (0 | TRBSR_STOPPED, _) => (0, Some(Loss::BusError)),
            _ => (self.window.len(), Some(Loss::RingFull)),
        };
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

    /// Suspends the chunk, whose source has been stopped, for the CPU to be powered down.
    pub(crate) fn save(&mut self) {
        self.disable();
        if self.state == TrbeState::Running {
            self.state = TrbeState::Saved {
                pointer: self.port.pointer(),
                status: self.port.status(),
                trigger: self.port.trigger(),
            };
        }
    }

    /// Resumes the chunk after [`Trbe::save`], before its source restarts.
    pub(crate) fn restore(&mut self) {
        match self.state {
            TrbeState::Saved {
                pointer,
                status,
                trigger,
            } => match pointer.filter(|pointer| self.window.contains(pointer)) {
                Some(pointer) => self.run(pointer, status, trigger),
                // It had stopped at the limit, or on a fault.
                None => self.run(self.window.start, status | TRBSR_STOPPED, trigger),
            },
            TrbeState::Discarding(cause) => self.discard(cause),
            TrbeState::Disabled | TrbeState::Running => {}
        }
    }

    fn run(&mut self, pointer: usize, status: u64, trigger: u32) {
        if self.enable(pointer..self.window.end, status, trigger) {
            self.state = TrbeState::Running;
        } else {
            self.discard(Loss::Bug);
        }
    }

    fn discard(&mut self, cause: Loss) {
        self.watermark = None;
        self.enable(0..P::PAGE, TRBSR_STOPPED, 0);
        self.state = TrbeState::Discarding(cause);
    }

    fn enable(&mut self, window: Range<usize>, status: u64, trigger: u32) -> bool {
        self.port.set_status(status);
        self.port.set_trigger(trigger);
        let on_trigger = match self.watermark {
            Some(_) => TRBLIMITR_TRIGGER_INTERRUPTS,
            None => TRBLIMITR_TRIGGER_IGNORED,
        };
        let is_enabled = self.port.enable(window, TRBLIMITR_FILL | on_trigger);
        if self.caps.errata.slow_to_settle {
            self.port.barrier(Barrier::Context);
        }
        is_enabled
    }

    fn disable(&mut self) {
        if self.caps.errata.needs_second_flush && self.state == TrbeState::Running {
            self.port.barrier(Barrier::Trace);
        }
        self.port.disable();
    }

    fn clear_status(&mut self) {
        self.port.set_status(0);
        self.port.barrier(Barrier::Context);
    }

    fn written(&self) -> Option<usize> {
        let written = self.port.pointer()?.checked_sub(self.window.start)?;
        (written <= self.window.len()).then_some(written)
    }
}
