// SPDX-License-Identifier: GPL-2.0

//! What a ring's `perf_event_mmap_page` says of the reader, and of perf's data ring.
//!
//! Trace decodes only with its `PERF_RECORD_AUX`, which goes to the data ring. So do the records of
//! each context switch, which can fill that long before the AUX ring is low.

use super::time::Nanos;

/// The shortest time over which the data ring's rate is measured. Records come in bursts.
const MIN_INTERVAL: Nanos = 1_000_000;

/// One look at the page. The reader can write anything to the positions, which run freely.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct UserPage {
    pub(crate) aux_tail: usize,
    pub(crate) data_head: usize,
    pub(crate) data_tail: usize,
    /// The size of the data ring, or 0 if that cannot fill.
    pub(crate) data_size: usize,
    /// The event's `wakeup_watermark`, which is 0 for perf's default.
    pub(crate) data_watermark: usize,
}

impl UserPage {
    /// Returns whether tasks should wait for the reader to free some of the data ring.
    pub(crate) fn is_data_low(&self) -> bool {
        self.data_headroom() == Some(0)
    }

    /// Returns whether a record might not fit, as when tasks keep switching in the kernel.
    pub(crate) fn is_data_full(&self) -> bool {
        let unread = self.data_head.wrapping_sub(self.data_tail);
        self.is_data_low() && unread > (self.data_size / 8).saturating_mul(7)
    }

    /// Returns how much can be written to the data ring until it is low, if it ever is.
    fn data_headroom(&self) -> Option<usize> {
        // A reader that takes the trace and leaves the records has no use for them.
        let is_ignored = self.data_size == 0 || (self.data_tail == 0 && self.aux_tail != 0);
        // As in the AUX ring, three eighths are kept free. But perf must have woken the reader.
        let limit = (self.data_size / 8).saturating_mul(5);
        let limit = limit.max(self.data_watermark.saturating_add(1));
        (!is_ignored).then(|| limit.saturating_sub(self.data_head.wrapping_sub(self.data_tail)))
    }
}

/// How fast the data ring of a stream is filling, as with the samples of another event.
#[derive(Debug, Default)]
pub(crate) struct DataPace {
    /// The start of the interval that is being measured, and the head then.
    since: (Nanos, usize),
    /// In bytes per millisecond. It outlasts a stop, since the same program often comes back.
    rate: u64,
}

impl DataPace {
    /// Begins to measure at `page`, which may be another ring's than the last.
    pub(crate) fn start(&mut self, page: &UserPage, now: Nanos) {
        self.since = (now, page.data_head);
    }

    /// Returns when the recent rate would make the data ring low.
    pub(crate) fn until_low(&mut self, page: &UserPage, now: Nanos) -> Option<Nanos> {
        let (then, head) = self.since;
        let interval = now.saturating_sub(then);
        if interval >= MIN_INTERVAL {
            let bytes = page.data_head.wrapping_sub(head) as u64;
            self.rate = bytes.saturating_mul(1_000_000).checked_div(interval)?;
            self.start(page, now);
        }
        let headroom = page.data_headroom().filter(|&headroom| headroom > 0)? as u64;
        let time = headroom.saturating_mul(1_000_000).checked_div(self.rate)?;
        Some(time.max(MIN_INTERVAL))
    }
}
