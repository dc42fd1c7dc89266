// SPDX-License-Identifier: GPL-2.0

//! The register sequences of the TMC in its ETR configuration.
//!
//! The buffer address can change only while the ETR is disabled, and a disabled ETR discards its
//! input without a sign. The caller therefore pauses every source around a stop and a start.

mod caps;
mod regs;
pub(crate) mod standalone;

pub(crate) use caps::{Caps, Generation, Unsupported};

use super::{
    collector::{Collector, Level},
    port::{AuxRing, Clock, EtrPort, Nanos},
    record::{Extent, NULL_FRAME},
    ring::{whole_frames, FRAME},
    stats::Loss,
};
use core::ops::Range;
use regs::*;
use standalone::Triggers;

/// How long a flush, and then a stop, may take. The flush includes an upstream ETF.
const STOP_TIMEOUT: Nanos = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Disabled,
    Running,
    /// Told to stop but not ready: it may still write to the active buffer.
    Stuck,
    ShutDown,
}

/// An ETR.
pub(crate) struct Etr<P> {
    port: P,
    caps: Caps,
    state: State,
    /// Whether it runs as a FIFO, the mode in which FULL rises ahead of any loss.
    watermarked: bool,
    /// What `FFCR` was at the start. Most of it must not change during a capture.
    ffcr: u32,
}

impl<P: EtrPort> Etr<P> {
    /// Takes charge of a disabled ETR.
    pub(crate) fn new(port: P, caps: Caps) -> Self {
        Self {
            port,
            caps,
            state: State::Disabled,
            watermarked: false,
            ffcr: 0,
        }
    }

    /// Returns the port.
    pub(crate) fn port(&mut self) -> &mut P {
        &mut self.port
    }

    /// Starts a circular capture that nobody drains, and that obeys the cross triggers.
    pub(crate) fn start_standalone(&mut self, triggers: Triggers) {
        self.enable(None, Some(triggers));
    }

    /// Ends the capture, if there is one, and refuses any other.
    pub(crate) fn shut_down(&mut self, clock: &impl Clock) {
        if self.state == State::Running {
            self.stop(clock);
        }
        self.state = State::ShutDown;
    }

    fn enable(&mut self, watermark: Option<usize>, triggers: Option<Triggers>) {
        if self.state != State::Disabled {
            return;
        }
        // Everything is written each time: the ETR may have been powered down since its last run.
        self.port.write(LAR, LAR_KEY);
        self.port.write(AXICTL, self.caps.axictl);
        self.ffcr = FFCR_FORMAT;
        if let Some(triggers) = triggers {
            self.ffcr |= FFCR_CROSS_TRIGGERS;
            if triggers.stop_on_flush {
                self.ffcr |= FFCR_STOP_ON_FLUSH;
            }
            self.port.write(TRG, triggers.words_after);
        }
        self.port.write(FFCR, self.ffcr);
        self.watermarked = watermark.is_some();
        if let Some(watermark) = watermark {
            let free_words = self.buffer_size().saturating_sub(watermark) / WORD;
            self.port.write(MODE, self.caps.generation.fifo_mode());
            self.port.write(BUFWM, free_words as u32);
        } else {
            self.port.write(MODE, MODE_CIRCULAR);
        }
        let keeps_state = self.caps.generation == Generation::Soc600;
        if keeps_state {
            self.port.write(STS, 0);
        }
        self.port.capture(keeps_state);
        self.state = State::Running;
    }

    fn fill(&self) -> usize {
        (self.port.read(CBUFLEVEL) as usize).saturating_mul(WORD)
    }

    fn has_wrapped(&self, status: u32) -> bool {
        !self.watermarked && status & STS_FULL != 0
    }

    fn is_ready(&self) -> bool {
        self.port.read(STS) & STS_READY != 0
    }

    fn wait_until_ready(&self, clock: &impl Clock) -> bool {
        self.is_ready()
            || clock.spin_until(clock.now().saturating_add(STOP_TIMEOUT), || self.is_ready())
    }
}

impl<P: EtrPort> Collector for Etr<P> {
    const IN_PLACE: bool = false;
    const FILLER: [u8; FRAME] = NULL_FRAME;

    fn buffer_size(&self) -> usize {
        self.port.buffer_size()
    }

    fn start(&mut self, watermark: Option<usize>) {
        self.enable(watermark, None);
    }

    fn level(&self) -> Level {
        if self.state != State::Running {
            return Level::Stuck;
        }
        let fill = self.fill();
        // Read last, so that a wrap between the two reads is seen.
        let status = self.port.read(STS);
        if status & (STS_READY | STS_MEM_ERR) != 0 || self.has_wrapped(status) {
            Level::Spoilt
        } else {
            Level::Bytes(fill)
        }
    }

    fn stop(&mut self, clock: &impl Clock) -> Extent {
        if self.state != State::Running {
            if self.state == State::Stuck && self.is_ready() {
                self.port.retire();
                self.state = State::Disabled;
            }
            return Extent::nothing(Loss::FlushTimeout);
        }

        let had_stopped = self.ffcr & FFCR_STOP_ON_FLUSH == 0 && self.is_ready();
        // Two writes, so that the flush cannot finish before the stop is armed.
        self.port.write(FFCR, self.ffcr | FFCR_STOP_ON_FLUSH);
        self.port
            .write(FFCR, self.ffcr | FFCR_STOP_ON_FLUSH | FFCR_FLUSH);
        let flushed = self.wait_until_ready(clock);
        let status = self.port.read(STS);
        let fifo_filled = self.watermarked && self.fill() >= self.buffer_size();

        self.port.halt();
        if !self.wait_until_ready(clock) {
            self.state = State::Stuck;
            return Extent::nothing(Loss::FlushTimeout);
        }
        self.state = State::Disabled;

        let end = self.port.retire();
        if status & STS_MEM_ERR != 0 {
            self.port.write(STS, STS_MEM_ERR);
            return Extent::nothing(Loss::BusError);
        }
        let Some(end) = end.map(whole_frames).filter(|_| !had_stopped) else {
            return Extent::nothing(Loss::BusError);
        };
        let whole = self.buffer_size();
        let (len, end, loss) = match (flushed, self.watermarked) {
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

    fn is_below_watermark(&self) -> bool {
        self.state == State::Running && self.port.read(STS) & STS_FULL == 0
    }

    fn store(&mut self, parts: [Range<usize>; 2], output: &mut impl AuxRing) -> usize {
        let mut len = 0usize;
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            self.port.read_retired(part, |bytes| {
                output.write(len, bytes);
                len = len.saturating_add(bytes.len());
            });
        }
        if len == 0 {
            return 0;
        }
        output.write(len, &NULL_FRAME);
        len.saturating_add(FRAME)
    }
}
