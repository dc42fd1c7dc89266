// SPDX-License-Identifier: GPL-2.0

//! Where the records of a snapshot go in their rings.
//!
//! perf copies from each ring the bytes since its last request, modulo the ring's size, up to a
//! limit that the driver does not know. Two things follow.
//!
//! A ring that has had no record for long would keep a stale piece, beyond a hole. So all the rings
//! share one head. Each record has a range to itself, which the other rings skip, and perf cuts
//! them all at the same place.
//!
//! The modulo can leave little of a ring that is full. So if a request finds that one ring holds
//! nothing but one unbroken trace, that is *rotated*: moved round to end where the last request did.

use crate::logic::{
    context::{Context, Env},
    output,
    primitives::Event,
    record::{Flags, NULL_FRAME},
    ring::{Ring, BLOCK},
};

/// The largest ring that is rotated, which takes a pass over it with interrupts off. A larger one is
/// mostly chosen to make the modulo harmless.
const MAX_ROTATED: usize = 16 << 20;

/// The head that the rings share.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    pub(crate) head: usize,
    /// How many bytes before it are in one ring, with no flag and no start of a source among them.
    unbroken: usize,
    /// The head at the last request that the driver has seen. It sees none while no source runs.
    requested: usize,
}

/// How to make perf copy a whole ring.
#[derive(Debug, PartialEq)]
pub(crate) struct Rotation {
    /// How many bytes of null frames to add first.
    pub(crate) padding: usize,
    /// How far to move the ring's contents then, in whole blocks.
    pub(crate) shift: usize,
}

impl Timeline {
    /// Notes that a source starts. A request may have come before that.
    pub(crate) fn source_started(&mut self) {
        self.unbroken = 0;
    }

    /// Places a record of `len` bytes in a `ring` whose own head is `own`. Returns what that skips.
    pub(crate) fn place(&mut self, ring: &Ring, own: usize, len: usize, flags: Flags) -> usize {
        let start = if ring.per_cpu {
            self.head.max(own)
        } else {
            own
        };
        let before = if own == self.head { self.unbroken } else { 0 };
        self.unbroken = if flags.any() {
            0
        } else {
            before.saturating_add(len)
        };
        self.head = start.wrapping_add(len);
        start.wrapping_sub(own)
    }

    /// Notes that a request has stopped the last source, whose `ring` has the head `own`.
    pub(crate) fn request(&mut self, ring: &Ring, own: usize) -> Option<Rotation> {
        let is_full = own == self.head && self.unbroken >= ring.size;
        let distance = self.requested.wrapping_sub(self.head) & ring.size.wrapping_sub(1);
        let rotation = (is_full && distance > 0 && ring.size <= MAX_ROTATED).then_some(Rotation {
            padding: distance & (BLOCK - 1),
            shift: distance & !(BLOCK - 1),
        });
        if rotation.is_some() {
            self.head = self.head.wrapping_add(distance).wrapping_add(ring.size);
        }
        self.requested = self.head;
        rotation
    }
}

impl Rotation {
    /// Calls `swap` with the offsets of two blocks, until a ring of `size` bytes is rotated.
    pub(crate) fn swaps(&self, size: usize, mut swap: impl FnMut(usize, usize)) {
        let next = |offset: usize| offset.wrapping_add(self.shift) & size.wrapping_sub(1);
        // The size is a power of two, so each cycle has one block below the shift's lowest bit.
        let cycles = (self.shift & self.shift.wrapping_neg()) / BLOCK;
        for first in (0..cycles).map(|cycle| cycle.wrapping_mul(BLOCK)) {
            let mut other = next(first);
            while other != first {
                swap(first, other);
                other = next(other);
            }
        }
    }

    /// Makes one record of the whole ring, a lap on, so that perf finds none of the old ones.
    pub(super) fn apply(&self, cx: &Context<'_, impl Env>) {
        if cx.event.handle().is_some() {
            output::pad(cx, &NULL_FRAME, self.padding);
            self.swaps(cx.ring.size, |a, b| cx.event.swap_blocks(a, b));
            cx.event.skip(self.shift);
            output::commit(cx, cx.ring.size, Flags::default());
        }
    }
}
