// SPDX-License-Identifier: GPL-2.0

//! Copies a chunk from its buffer to the ring, with no lock held.

use crate::logic::{
    chunk::Loss,
    context::{Context, Env},
    hw::port::TmcBuffer,
    output,
    primitives::Event,
    record::{Flags, Record, NULL_FRAME},
    ring::FRAME,
};
use core::ops::Range;

/// Returns the length of `record` in the ring. A null frame follows the trace, because perf does not
/// decode all of a record's last frame when the trace has timestamps.
pub(super) fn length_of(record: &Record) -> usize {
    match record.kept() {
        0 => 0,
        kept => kept.saturating_add(FRAME),
    }
}

/// A record on its way, which owns the buffer that it comes from.
pub(super) struct Delivery<B> {
    pub(super) buffer: B,
    /// What is left to copy, oldest first.
    parts: [Range<usize>; 2],
    copied: usize,
    /// Its length in the ring.
    pub(super) len: usize,
    flags: Flags,
}

impl<B: TmcBuffer> Delivery<B> {
    pub(super) fn new(buffer: B, record: Record) -> Self {
        Self {
            buffer,
            len: length_of(&record),
            parts: record.parts,
            copied: 0,
            flags: record.flags,
        }
    }

    /// Copies at most `budget` bytes. After the last it commits the record, and returns true.
    pub(super) fn advance(&mut self, cx: &Context<'_, impl Env>, mut budget: usize) -> bool {
        while let Some(part) = self.parts.iter_mut().find(|part| part.start < part.end) {
            if budget == 0 {
                return false;
            }
            let slice = part.start..part.end.min(part.start.saturating_add(budget));
            let mut read = 0;
            self.buffer.read(slice, |bytes| {
                cx.event.write(self.copied, bytes);
                read = bytes.len();
            });
            if read == 0 {
                cx.report_loss(Loss::Bug, 0);
                (self.len, self.flags.gap) = (0, true);
                break;
            }
            self.copied = self.copied.saturating_add(read);
            budget = budget.saturating_sub(read);
            part.start = part.start.saturating_add(read);
        }
        if self.len > 0 {
            cx.event.write(self.copied, &NULL_FRAME);
        }
        output::commit(cx, self.len, self.flags);
        true
    }
}
