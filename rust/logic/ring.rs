// SPDX-License-Identifier: GPL-2.0

//! The arithmetic of an AUX ring, and the budget that keeps it from overflowing.
//!
//! All budgets are multiples of one *quantum*, the fill level at which a capture becomes a record:
//!
//! ```text
//!         head
//!          v
//! | unread | due at 1 | timer lands by 2 | reserve |          ...          |
//!          '------ below 3 quanta of room, the ring is short ------'
//! ```
//!
//! The reserve takes what no timer can bound: interrupt latency and the trace of kernel code.

/// The unit of formatted trace. Records start and end on a multiple of it.
pub(crate) const FRAME: usize = 16;

/// The smallest ring whose budget covers the shortest timer period at the peak rate.
pub(crate) const MIN_SIZE: usize = 64 << 10;

/// Bounds the copy, which runs with interrupts off, whatever the size of the ring.
const MAX_QUANTUM: usize = 256 << 10;

/// Rounds `len` down to whole frames.
pub(crate) const fn whole_frames(len: usize) -> usize {
    len & !(FRAME - 1)
}

/// What is known about a ring from the moment it is mapped.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    /// The size in bytes, a power of two.
    pub(crate) size: usize,
    /// The event's `aux_watermark`, which is 0 for perf's default.
    pub(crate) aux_watermark: usize,
    /// Whether this is a snapshot ring, which overwrites its oldest records.
    pub(crate) overwrite: bool,
    /// Whether the event follows tasks, as opposed to a CPU or a cgroup.
    pub(crate) task_bound: bool,
    /// Whether the event traces kernel code.
    pub(crate) traces_kernel: bool,
}

/// A ring as perf saw it when the open transaction began. Positions run freely.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// Where the next record goes.
    pub(crate) head: usize,
    /// How many bytes may be written there.
    pub(crate) free: usize,
    /// The position at which perf next wakes the reader.
    pub(crate) wakeup: usize,
}

impl Ring {
    /// Returns the fill level at which a capture is due. A larger one would make fewer records,
    /// which decode faster, but would leave a small ring too little to absorb bursts.
    pub(crate) fn quantum(&self) -> usize {
        (self.size / 8).min(MAX_QUANTUM)
    }

    /// The same for a capture that needs no copy, and has a window of `len` bytes. While that leaves
    /// the budget to spare, a large ring gets half as many records.
    pub(crate) fn quantum_in_place(&self, len: usize) -> usize {
        let double = (self.size / 8).min(2 * MAX_QUANTUM);
        if self.takes(len, double, 3) {
            double
        } else {
            self.quantum()
        }
    }

    /// Returns whether this is the kind of ring whose tasks are held when it is short.
    pub(crate) fn is_throttled(&self) -> bool {
        self.task_bound && !self.overwrite
    }

    /// Returns how many bytes a record may take.
    pub(crate) fn room(&self, window: &Window) -> usize {
        if self.overwrite {
            // perf drops a record whole once any part of it is overwritten.
            self.size / 2
        } else {
            // Opening a transaction on a ring with no free byte disables the event.
            whole_frames(window.free.saturating_sub(1))
        }
    }

    /// Returns whether `room` is too little to let producers run.
    pub(crate) fn is_short(&self, room: usize) -> bool {
        room < self.quantum().saturating_mul(3)
    }

    /// Returns whether `room` takes a capture of `fill` bytes with `spare` quanta left over.
    pub(crate) fn takes(&self, room: usize, fill: usize, spare: usize) -> bool {
        room > fill.saturating_add(self.quantum().saturating_mul(spare))
    }

    /// Returns the fill level that the timer must not let a capture exceed.
    ///
    /// It stops falling once the ring is short: a faster timer makes no room.
    pub(crate) fn fill_limit(&self, room: usize) -> usize {
        let quantum = self.quantum();
        room.saturating_sub(quantum).max(quantum.saturating_mul(2))
    }

    /// Returns how far the reader has read.
    pub(crate) fn tail(&self, window: &Window) -> usize {
        window.head.wrapping_sub(self.unread(window))
    }

    /// Returns whether the head can ever get as far ahead of the tail as the watermark asks.
    pub(crate) fn can_wake_reader(&self) -> bool {
        self.overwrite || self.watermark() <= self.size.saturating_sub(FRAME)
    }

    /// Returns by how much the head must move to wake a reader that has no wake-up for its unread
    /// bytes. Returns `None` if it has one, or if the ring cannot take that much.
    pub(crate) fn padding_to_wake(&self, window: &Window) -> Option<usize> {
        let ahead = window.wakeup.wrapping_sub(window.head);
        let since_last_wakeup = self.watermark().saturating_sub(ahead);
        let padding = ahead.checked_next_multiple_of(FRAME)?;
        (self.unread(window) <= since_last_wakeup && padding <= self.room(window))
            .then_some(padding)
    }

    fn unread(&self, window: &Window) -> usize {
        self.size.saturating_sub(window.free).saturating_sub(1)
    }

    fn watermark(&self) -> usize {
        match self.aux_watermark {
            0 => self.size / 2,
            chosen => chosen,
        }
    }
}
