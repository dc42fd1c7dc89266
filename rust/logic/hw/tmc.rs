// SPDX-License-Identifier: GPL-2.0

//! The register sequences of the TMC in its ETR configuration.
//!
//! The buffer address can change only while the ETR is disabled, and a disabled ETR discards its
//! input without a sign. The caller therefore pauses every source around a stop and a start.

mod caps;
pub(crate) mod regs;

pub(crate) use caps::{Caps, Generation, Unsupported};

use super::port::TmcPort;
use crate::logic::{
    chunk::{Extent, Fill, Loss},
    ring::whole_frames,
    time::{Clock, Nanos},
};
use regs::*;

/// How long a flush, and then a stop, may take. The flush includes an upstream ETF.
const TIMEOUT: Nanos = 1_000_000;

/// How the ETR reacts to triggers, in a capture through sysfs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Triggers {
    /// How many words to capture between a trigger and the flush.
    pub(crate) words_after: u32,
    /// Whether a flush ends the capture.
    pub(crate) stop_on_flush: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TmcState {
    Disabled,
    Running,
    /// Told to stop but not ready: it may still write to its buffer.
    Stuck,
    ShutDown,
}

/// An ETR.
pub(crate) struct Tmc<P> {
    port: P,
    caps: Caps,
    state: TmcState,
    /// Whether it runs as a FIFO, the mode in which FULL rises ahead of any loss.
    is_fifo: bool,
    /// What `FFCR` was at the start. Most of it must not change while the ETR runs.
    ffcr: u32,
    /// How many flushes have begun, and when the last did if it is still going on.
    flushes: u64,
    flushing_since: Option<Nanos>,
}

impl<P: TmcPort> Tmc<P> {
    /// Takes charge of a disabled ETR.
    pub(crate) fn new(port: P, caps: Caps) -> Self {
        Self {
            port,
            caps,
            state: TmcState::Disabled,
            is_fifo: false,
            ffcr: 0,
            flushes: 0,
            flushing_since: None,
        }
    }

    /// Returns the port.
    pub(crate) fn port(&mut self) -> &mut P {
        &mut self.port
    }

    /// Returns the most that a chunk can hold.
    pub(crate) fn buffer_size(&self) -> usize {
        self.port.buffer_size()
    }

    /// Starts a chunk. FULL rises at `watermark` bytes, if one is given.
    pub(crate) fn start(&mut self, clock: &impl Clock, watermark: Option<usize>) {
        self.prepare(clock);
        self.restart(watermark);
    }

    /// The same straight after a stop, when the ETR cannot have lost its other registers.
    pub(crate) fn restart(&mut self, watermark: Option<usize>) {
        self.enable(watermark, FFCR_FORMAT);
    }

    /// Starts a circular capture that nobody drains, and that obeys the cross triggers.
    pub(crate) fn start_capture(&mut self, clock: &impl Clock, triggers: Triggers) {
        self.prepare(clock);
        if self.state == TmcState::Disabled {
            self.port.write(TRG, triggers.words_after);
        }
        let stop = if triggers.stop_on_flush {
            FFCR_STOP_ON_FLUSH
        } else {
            0
        };
        self.enable(None, FFCR_FORMAT | FFCR_CROSS_TRIGGERS | stop);
    }

    /// Returns the fill of a chunk that has just been started, without reading a register.
    pub(crate) fn initial_fill(&self) -> Fill {
        match self.state {
            TmcState::Running => Fill::Bytes(0),
            _ => Fill::Stuck,
        }
    }

    /// Returns how full the chunk is.
    pub(crate) fn fill(&self) -> Fill {
        if self.state != TmcState::Running {
            return Fill::Stuck;
        }
        let written = self.written();
        // Read last, so that a wrap between the two reads is seen.
        let status = self.port.read(STS);
        if status & (STS_READY | STS_MEM_ERR) != 0 || self.has_wrapped(status) {
            Fill::Overflowed
        } else {
            Fill::Bytes(written)
        }
    }

    /// Returns the number of the next flush to begin.
    pub(crate) fn next_flush(&self) -> u64 {
        self.flushes.wrapping_add(1)
    }

    /// Works towards the flush with this `number`, which does not end the chunk. Once there is no
    /// more to wait for, returns whether it has fetched all that the trace bus held.
    pub(crate) fn poll_flush(&mut self, clock: &impl Clock, number: u64) -> Option<bool> {
        if self.state != TmcState::Running || self.flushes > number {
            return Some(true);
        }
        match self.finish_flush(clock) {
            Some(true) if self.flushes < number => {
                self.port.write(FFCR, self.ffcr | FFCR_FLUSH);
                (self.flushes, self.flushing_since) = (number, Some(clock.now()));
                None
            }
            outcome => outcome,
        }
    }

    /// Returns whether the last such flush has ended in time, or `None` if it still may.
    fn finish_flush(&mut self, clock: &impl Clock) -> Option<bool> {
        let Some(since) = self.flushing_since else {
            return Some(true);
        };
        let is_late = clock.now().saturating_sub(since) >= TIMEOUT;
        if self.port.read(FFCR) & FFCR_FLUSH == 0 {
            self.flushing_since = None;
            return Some(true);
        }
        is_late.then_some(false)
    }

    /// Flushes and ends the chunk.
    pub(crate) fn stop(&mut self, clock: &impl Clock) -> Extent {
        if self.state != TmcState::Running {
            if self.state == TmcState::Stuck && self.is_ready() {
                self.port.release();
                self.state = TmcState::Disabled;
                self.prepare(clock);
            }
            return Extent::nothing(Loss::FlushTimeout);
        }

        let had_stopped = self.ffcr & FFCR_STOP_ON_FLUSH == 0 && self.is_ready();
        // A flush that began while sources ran would stop the ETR too soon.
        clock.spin_until(TIMEOUT, || self.finish_flush(clock).is_some());
        let is_hung = self.flushing_since.take().is_some();
        // Two writes, so that the flush cannot finish before the stop is armed.
        self.port.write(FFCR, self.ffcr | FFCR_STOP_ON_FLUSH);
        self.port
            .write(FFCR, self.ffcr | FFCR_STOP_ON_FLUSH | FFCR_FLUSH);
        let mut status = 0;
        let flushed = clock.spin_until(if is_hung { 0 } else { TIMEOUT }, || {
            status = self.port.read(STS);
            status & STS_READY != 0
        }) && !is_hung;
        let fifo_filled = self.is_fifo && self.written() >= self.buffer_size();

        self.port.disable();
        if !clock.spin_until(TIMEOUT, || self.is_ready()) {
            self.state = TmcState::Stuck;
            return Extent::nothing(Loss::FlushTimeout);
        }
        self.state = TmcState::Disabled;

        let end = self.port.release();
        if status & STS_MEM_ERR != 0 {
            self.port.write(STS, STS_MEM_ERR);
            return Extent::nothing(Loss::BusError);
        }
        let Some(end) = end.map(whole_frames).filter(|_| !had_stopped) else {
            return Extent::nothing(Loss::BusError);
        };
        let whole = self.buffer_size();
        let (len, end, loss) = match (flushed, self.is_fifo) {
            // Stopping a FIFO without a flush may corrupt what it holds.
            (false, true) if fifo_filled => return Extent::nothing(Loss::Wrap),
            (false, true) => return Extent::nothing(Loss::FlushTimeout),
            // The FIFO may have stalled the trace bus for long enough to overflow a source.
            (true, true) if fifo_filled => (whole, whole, Some(Loss::Wrap)),
            // It may have wrapped after `status` was read, so look again.
            (false, false) if self.has_wrapped(self.port.read(STS)) => {
                (whole, end, Some(Loss::FlushTimeout))
            }
            (false, false) => (end, end, Some(Loss::FlushTimeout)),
            (true, _) if self.has_wrapped(status) => (whole, end, Some(Loss::Wrap)),
            (true, _) => (end, end, None),
        };
        Extent { len, end, loss }
    }

    /// Ends the chunk, if there is one, and refuses any other.
    pub(crate) fn shut_down(&mut self, clock: &impl Clock) {
        if self.state == TmcState::Running {
            self.stop(clock);
        }
        self.state = TmcState::ShutDown;
    }

    /// Readies an ETR that may have been powered down, or used by someone else.
    fn prepare(&mut self, clock: &impl Clock) {
        if self.state != TmcState::Disabled {
            return;
        }
        if clock.spin_until(TIMEOUT, || self.is_ready()) {
            self.port.write(LAR, LAR_KEY);
            self.port.write(AXICTL, self.caps.axictl);
        } else {
            self.state = TmcState::Stuck;
        }
    }

    fn enable(&mut self, watermark: Option<usize>, ffcr: u32) {
        if self.state != TmcState::Disabled {
            return;
        }
        (self.ffcr, self.is_fifo) = (ffcr, watermark.is_some());
        self.port.write(FFCR, ffcr);
        if let Some(watermark) = watermark {
            let free_words = self.buffer_size().saturating_sub(watermark) / WORD;
            self.port.write(MODE, self.caps.fifo_mode);
            self.port.write(BUFWM, free_words as u32);
        } else {
            self.port.write(MODE, MODE_CIRCULAR);
        }
        let keeps_state = self.caps.generation == Generation::Soc600;
        if keeps_state {
            self.port.write(STS, 0);
        }
        self.port.enable(keeps_state);
        self.state = TmcState::Running;
    }

    fn written(&self) -> usize {
        (self.port.read(CBUFLEVEL) as usize).saturating_mul(WORD)
    }

    fn has_wrapped(&self, status: u32) -> bool {
        !self.is_fifo && status & STS_FULL != 0
    }

    fn is_ready(&self) -> bool {
        self.port.read(STS) & STS_READY != 0
    }
}
