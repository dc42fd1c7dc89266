// SPDX-License-Identifier: GPL-2.0

//! What the drain needs from the device that writes trace to memory: an ETR or a TRBE.

use super::{
    port::{AuxRing, Clock},
    record::Extent,
    ring::{Ring, Window, FRAME},
};
use core::ops::Range;

/// How full the buffer of the capture is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Level {
    /// It holds this many bytes, and has lost none.
    Bytes(usize),
    /// It has filled or wrapped, or the device has stopped by itself.
    Spoilt,
    /// The device could not be started.
    Stuck,
}

/// A device that makes captures. Its sources are paused while it starts or stops.
pub(crate) trait Collector {
    /// Whether it writes straight into the ring of its one source. A capture must then be committed
    /// before the next can start.
    const IN_PLACE: bool;

    /// Bytes that a decoder of its trace discards.
    const FILLER: [u8; FRAME];

    /// Returns the most that the current capture can hold.
    fn buffer_size(&self) -> usize;

    /// Returns how many bytes of `ring` a record can take.
    fn room(&self, ring: &Ring, window: &Window) -> usize {
        ring.room(window)
    }

    /// Chooses the place in `ring` for the next capture, if that is where captures go.
    fn aim(&mut self, _ring: &Ring, _output: &mut impl AuxRing) {}

    /// Starts a capture. The interrupt comes at `watermark` bytes, if one is given.
    fn start(&mut self, watermark: Option<usize>);

    /// Returns how full the capture is.
    fn level(&self) -> Level;

    /// Returns whether a capture is running with its interrupt low.
    fn is_below_watermark(&self) -> bool;

    /// Flushes and ends the capture.
    fn stop(&mut self, clock: &impl Clock) -> Extent;

    /// Makes `parts` of the capture that has ended the next bytes of `output`, and returns their
    /// length. That may include a trailer of at most one frame: perf does not decode all of a
    /// record's end when the trace has timestamps.
    fn store(&mut self, parts: [Range<usize>; 2], output: &mut impl AuxRing) -> usize;

    /// Returns how far past the head of a snapshot ring the last capture may have written, if it
    /// ended with a loss.
    fn soiled(&self) -> usize {
        0
    }

    /// Fills `len` bytes at the head of `output`, and moves the head past them without a record.
    fn pad(output: &mut impl AuxRing, len: usize) {
        let filler = Self::FILLER;
        #[allow(clippy::disallowed_methods, reason = "the step is a constant")]
        for offset in (0..len).step_by(FRAME) {
            let rest = len.saturating_sub(offset);
            output.write(offset, filler.get(..rest).unwrap_or(&filler));
        }
        output.skip(len);
    }
}
