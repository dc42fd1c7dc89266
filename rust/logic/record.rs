// SPDX-License-Identifier: GPL-2.0

//! How a chunk becomes a record: which bytes it keeps, and which flags it carries.

use super::{
    chunk::{Extent, Loss},
    ring::FRAME,
};
use core::ops::Range;

/// A frame of the null trace ID, which decoders discard.
pub(crate) const NULL_FRAME: [u8; FRAME] = [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// The flags of a record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Flags {
    /// Trace was lost at an edge of this record, and the event runs on: PARTIAL and COLLISION.
    pub(crate) gap: bool,
    /// This record filled the ring, and perf disables the event: TRUNCATED.
    pub(crate) truncated: bool,
}

impl Flags {
    /// Returns whether the flags report a loss.
    pub(crate) fn any(self) -> bool {
        self.gap || self.truncated
    }
}

/// The record that a chunk makes.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Record {
    /// The parts of the buffer to copy, oldest first.
    pub(crate) parts: [Range<usize>; 2],
    /// How many bytes of the chunk do not fit.
    pub(crate) dropped: usize,
    /// The flags.
    pub(crate) flags: Flags,
}

impl Record {
    /// Returns how many bytes of the chunk it keeps.
    pub(crate) fn kept(&self) -> usize {
        let [older, newer] = &self.parts;
        older.len().saturating_add(newer.len())
    }

    /// Fits the newest part of `extent` into the `room` of a snapshot ring.
    pub(crate) fn plan_snapshot(extent: Extent, room: usize) -> Self {
        let mut record = Self::plan(extent, room, false);
        if extent.end == extent.len {
            record.parts = [record.dropped..extent.len, 0..0];
        }
        record
    }

    /// Fits `extent` into `room`. `may_truncate` says that disabling the event would do no harm.
    pub(crate) fn plan(extent: Extent, room: usize, may_truncate: bool) -> Self {
        let kept = extent.len.min(room.saturating_sub(FRAME));
        let dropped = extent.len.saturating_sub(kept);
        let wrapped = extent.end < extent.len;

        // Keep the side of the chunk that has no gap yet.
        let parts = if wrapped {
            let before_wrap = kept.saturating_sub(extent.end);
            [
                extent.len.saturating_sub(before_wrap)..extent.len,
                extent.end.saturating_sub(kept)..extent.end,
            ]
        } else {
            [0..kept, 0..0]
        };

        // perf re-enables an event only after it has read new bytes. And a chunk that outgrew
        // its buffer shows a late drain, not a slow reader.
        let full = dropped > 0 || extent.loss == Some(Loss::RingFull);
        let truncated = full && kept > 0 && may_truncate && extent.loss != Some(Loss::Wrap);
        let gap = extent.loss.is_some_and(|loss| loss != Loss::RingFull) || (full && !truncated);
        Self {
            parts,
            dropped,
            flags: Flags { gap, truncated },
        }
    }
}

/// Whether trace has been lost since the last bytes that a sink delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Gap {
    /// No.
    #[default]
    None,
    /// Yes, and no record says so yet.
    Unflagged,
    /// Yes, and a record says so. More empty records would only crowd perf's data ring.
    Flagged,
}

impl Gap {
    /// Gives `record` its final flags. Unless `has_ring`, it is never committed.
    pub(crate) fn flag(&mut self, record: &mut Record, has_ring: bool) {
        let is_empty = record.kept() == 0;
        let flags = &mut record.flags;
        flags.gap |= *self == Self::Unflagged;
        flags.gap &= !(is_empty && *self == Self::Flagged);
        if !has_ring {
            if core::mem::take(flags).any() {
                *self = Self::Unflagged;
            }
        } else if flags.truncated || (flags.gap && is_empty) {
            *self = Self::Flagged;
        } else if !is_empty {
            *self = Self::None;
        }
    }
}
