// SPDX-License-Identifier: GPL-2.0

//! Lends a part of the ring to a device that writes straight into it.
//!
//! A chunk gets a *window*: the ring's room, up to a page boundary. The device sees the ring's
//! start again after its end, so a window that crosses the end is still one range.
//!
//! ```text
//!                       head                 limit
//!                        v                     v
//!  | free |   unread     | window ... | ... window | free |
//!  '------------ the ring ------------'---- again --------'
//! ```

use super::{
    budget,
    chunk::{Extent, Loss},
    context::{Context, Env},
    output,
    primitives::Event,
    record::Flags,
    ring::{Handle, Ring, FRAME},
};
use core::ops::Range;

/// Where a device can write.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    /// The alignment of a window's start.
    pub(crate) align: usize,
    /// The alignment of its limit, a power of two.
    pub(crate) page: usize,
    /// How far the device may write past the limit.
    pub(crate) overrun: usize,
}

impl Geometry {
    /// Returns the size of the smallest ring whose window is not low when the ring is empty.
    pub(crate) fn min_ring(&self, overwrite: bool) -> usize {
        let lost = self.page.saturating_add(self.overrun);
        budget::MIN_RING.max(lost.saturating_mul(if overwrite { 4 } else { 2 }))
    }

    /// Returns the window that `ring` has room for, as offsets into the ring that may pass its end.
    pub(crate) fn window(&self, ring: &Ring, handle: &Handle) -> Range<usize> {
        let head = handle.head & ring.size.wrapping_sub(1);
        // The trailer of the record comes after the limit.
        let room = ring.room(handle).saturating_sub(FRAME);
        let limit = head.saturating_add(room) & !self.page.wrapping_sub(1);
        let start = head.checked_next_multiple_of(self.align).unwrap_or(limit);
        start..limit.saturating_sub(self.overrun)
    }

    /// Returns the length of the window that a new chunk would get.
    pub(crate) fn room(&self, cx: &Context<'_, impl Env>) -> usize {
        (cx.event.handle()).map_or(0, |handle| self.window(&cx.ring, &handle).len())
    }

    /// Moves the head to the start of the next window, and returns that. It may be empty.
    pub(crate) fn open(&self, cx: &Context<'_, impl Env>, filler: &[u8; FRAME]) -> Range<usize> {
        // The head cannot move once the chunk has begun.
        let room = self.room(cx);
        if budget::is_low(&cx.ring, room) && output::until_wakeup(cx, 0) > room {
            output::wake_reader(cx, filler);
        }
        let Some(handle) = cx.event.handle() else {
            return 0..0;
        };
        let window = self.window(&cx.ring, &handle);
        let misalignment = window.start.wrapping_sub(handle.head) & cx.ring.size.wrapping_sub(1);
        if misalignment > 0 && !window.is_empty() {
            output::pad(cx, filler, misalignment);
        }
        window
    }

    /// Tells a late switch from a full ring, for a chunk that has filled its window.
    pub(crate) fn explain_overflow(&self, cx: &Context<'_, impl Env>, extent: &mut Extent) {
        if extent.loss == Some(Loss::RingFull) && extent.len > 0 {
            output::refresh(cx);
            let left = output::room(cx).saturating_sub(extent.len);
            if self.room(cx) > extent.len || !budget::is_low(&cx.ring, left) {
                extent.loss = Some(Loss::Wrap);
            }
        }
    }
}

/// Moves the head of a snapshot ring past `len` bytes that may have been overwritten and are in no
/// record. perf would otherwise trust the records that were there.
pub(crate) fn discard(cx: &Context<'_, impl Env>, len: usize) {
    if cx.ring.overwrite && len > 0 {
        cx.event.begin();
        if cx.event.handle().is_some() {
            cx.event.skip(len);
            cx.event.end(0, Flags::default());
        }
    }
}
