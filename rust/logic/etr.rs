// SPDX-License-Identifier: GPL-2.0

//! The register sequences of the TMC in its ETR configuration.
//!
//! The buffer address can change only while the ETR is disabled, and a disabled ETR discards its
//! input without a sign. The caller therefore pauses every source around a stop and a start.

mod caps;
mod regs;

pub(crate) use caps::{Caps, Generation, Unsupported};

use super::{
    port::{Clock, EtrPort, Nanos},
    record::Extent,
    ring::whole_frames,
    stats::Loss,
};
use core::ops::Range;
use regs::*;

/// How long a flush, and then a stop, may take. The flush includes an upstream ETF.
const STOP_TIMEOUT: Nanos = 1_000_000;

/// How full the active buffer is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Level {
    /// It holds this many bytes, and has lost none.
    Bytes(usize),
    /// It has wrapped, or the ETR has stopped by itself.
    Spoilt,
    /// The ETR has not come back from its last stop.
    Stuck,
}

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
}

impl<P: EtrPort> Etr<P> {
    /// Takes charge of a disabled ETR.
    pub(crate) fn new(port: P, caps: Caps) -> Self {
        Self {
            port,
            caps,
            state: State::Disabled,
            watermarked: false,
        }
    }

    /// Returns the size of each buffer.
    pub(crate) fn buffer_size(&self) -> usize {
        self.port.buffer_size()
    }

    /// Starts a capture, unless the ETR is stuck. FULL rises at `watermark` bytes, if one is given.
    pub(crate) fn start(&mut self, watermark: Option<usize>) {
        if self.state != State::Disabled {
            return;
        }
        // Everything is written each time: the ETR may have been powered down since its last run.
        self.port.write(LAR, LAR_KEY);
        self.port.write(AXICTL, self.caps.axictl);
        self.port.write(FFCR, FFCR_FORMAT);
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

    /// Returns how full the active buffer is.
    pub(crate) fn level(&self) -> Level {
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

    /// Flushes and ends the capture, and retires its buffer.
    pub(crate) fn stop(&mut self, clock: &impl Clock) -> Extent {
        if self.state != State::Running {
            if self.state == State::Stuck && self.is_ready() {
                self.state = State::Disabled;
            }
            return nothing(Loss::FlushTimeout);
        }

        let had_stopped = self.is_ready();
        // Two writes, so that the flush cannot finish before the stop is armed.
        self.port.write(FFCR, FFCR_FORMAT | FFCR_STOP_ON_FLUSH);
        self.port
            .write(FFCR, FFCR_FORMAT | FFCR_STOP_ON_FLUSH | FFCR_FLUSH);
        let flushed = self.wait_until_ready(clock);
        let status = self.port.read(STS);
        let fifo_filled = self.watermarked && self.fill() >= self.buffer_size();

        self.port.halt();
        if !self.wait_until_ready(clock) {
            self.state = State::Stuck;
            return nothing(Loss::FlushTimeout);
        }
        self.state = State::Disabled;

        let end = self.port.retire();
        if status & STS_MEM_ERR != 0 {
            self.port.write(STS, STS_MEM_ERR);
            return nothing(Loss::BusError);
        }
        let Some(end) = end.map(whole_frames).filter(|_| !had_stopped) else {
            return nothing(Loss::BusError);
        };
        let whole = self.buffer_size();
        let (len, end, loss) = match (flushed, self.watermarked) {
            // Stopping a FIFO without a flush may corrupt what it holds.
            (false, true) if fifo_filled => return nothing(Loss::Wrap),
            (false, true) => return nothing(Loss::FlushTimeout),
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

    /// Ends the capture, if there is one, and refuses any other.
    pub(crate) fn shut_down(&mut self, clock: &impl Clock) {
        if self.state == State::Running {
            self.stop(clock);
        }
        self.state = State::ShutDown;
    }

    /// Returns whether a capture is running with its FULL output low.
    pub(crate) fn is_below_watermark(&self) -> bool {
        self.state == State::Running && self.port.read(STS) & STS_FULL == 0
    }

    /// Lends `range` of the retired buffer to `reader`.
    pub(crate) fn read_retired(&mut self, range: Range<usize>, reader: impl FnOnce(&[u8])) {
        self.port.read_retired(range, reader);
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

/// A capture of which no byte can be trusted.
fn nothing(cause: Loss) -> Extent {
    Extent {
        loss: Some(cause),
        ..Extent::default()
    }
}
