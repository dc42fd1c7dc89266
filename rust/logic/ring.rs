// SPDX-License-Identifier: GPL-2.0

//! The arithmetic of an AUX ring.

/// The unit of formatted trace. An ETR's records start and end on a multiple of it.
pub(crate) const FRAME: usize = 16;

/// The unit in which a ring's contents are moved. No page is smaller.
pub(crate) const BLOCK: usize = 4096;

/// Rounds `len` down to whole frames.
pub(crate) const fn whole_frames(len: usize) -> usize {
    len & !(FRAME - 1)
}

/// A ring, and the event that writes to it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    /// The size in bytes, a power of two.
    pub(crate) size: usize,
    /// The event's `aux_watermark`, which is 0 for perf's default.
    pub(crate) aux_watermark: usize,
    /// Whether this is a snapshot ring, which overwrites its oldest records.
    pub(crate) overwrite: bool,
    /// Whether it belongs to one CPU, as opposed to following a thread from CPU to CPU.
    pub(crate) per_cpu: bool,
    /// Whether the event follows tasks, as opposed to a CPU or a cgroup.
    pub(crate) task_bound: bool,
    /// Whether the event traces kernel code.
    pub(crate) traces_kernel: bool,
    /// Whether the event asks that its tasks are never throttled.
    pub(crate) no_throttle: bool,
}

/// An open `perf_output_handle`: the ring as it was when that was opened. Positions run freely.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handle {
    /// Where the next record goes.
    pub(crate) head: usize,
    /// How many bytes may be written there.
    pub(crate) free: usize,
    /// The position at which perf next wakes the reader.
    pub(crate) wakeup: usize,
}

impl Ring {
    /// Returns whether this is the kind of ring whose tasks are throttled.
    pub(crate) fn is_lossless(&self) -> bool {
        self.task_bound && !self.overwrite && !self.no_throttle
    }

    /// Returns whether the reader's work on this ring's trace makes more of it.
    pub(crate) fn traces_reader(&self) -> bool {
        self.traces_kernel && !self.task_bound && !self.overwrite
    }

    /// Returns how many bytes a record should take at most.
    pub(crate) fn room(&self, handle: &Handle) -> usize {
        if self.overwrite {
            // perf drops a record whole once any part of it is overwritten.
            self.size / 2
        } else {
            // Opening a handle on a ring with no free byte disables the event.
            whole_frames(handle.free.saturating_sub(1))
        }
    }

    /// Returns how many bytes the reader has yet to free.
    pub(crate) fn unread(&self, handle: &Handle) -> usize {
        if self.overwrite {
            0
        } else {
            self.size.saturating_sub(handle.free).saturating_sub(1)
        }
    }

    /// Returns how far the reader has read.
    pub(crate) fn tail(&self, handle: &Handle) -> usize {
        handle.head.wrapping_sub(self.unread(handle))
    }

    /// Returns how many bytes it takes to wake the reader, after a record of `len`. Nobody waits
    /// for a snapshot ring, so that gives 0.
    pub(crate) fn until_wakeup(&self, handle: &Handle, len: usize) -> usize {
        if self.overwrite {
            return 0;
        }
        let ahead = handle.wakeup.wrapping_sub(handle.head);
        match len.checked_sub(ahead) {
            None => ahead.saturating_sub(len),
            Some(past) => {
                let interval = self.wakeup_interval();
                interval.saturating_sub(past.checked_rem(interval).unwrap_or(0))
            }
        }
    }

    /// Returns whether the head can ever get as far ahead of the tail as `aux_watermark` asks.
    pub(crate) fn can_wake_reader(&self) -> bool {
        self.overwrite || self.wakeup_interval() <= self.size.saturating_sub(FRAME)
    }

    /// Returns by how much the head must move to wake a reader that has no wake-up for its unread
    /// bytes. Returns `None` if it has one, or if the ring cannot take that much.
    pub(crate) fn padding_to_wake(&self, handle: &Handle) -> Option<usize> {
        let ahead = handle.wakeup.wrapping_sub(handle.head);
        let since_last_wakeup = self.wakeup_interval().saturating_sub(ahead);
        let padding = ahead.checked_next_multiple_of(FRAME)?;
        (self.unread(handle) <= since_last_wakeup && padding <= self.room(handle))
            .then_some(padding)
    }

    fn wakeup_interval(&self) -> usize {
        match self.aux_watermark {
            0 => self.size / 2,
            chosen => chosen,
        }
    }
}
