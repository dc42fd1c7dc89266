// SPDX-License-Identifier: GPL-2.0

//! Follows the packets of one CPU's trace unit.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use sluice_trace::etm::is_padding;
use sluice_trace::file::ThreadIds;
use sluice_trace::opencsd::{Context, Listener, Packet};

use super::counts::Counts;

/// No more threads or pages are noted for one record, so that it needs bounded memory.
const MOST_VISITS: usize = 1 << 17;

/// The smallest that arm64 has.
const PAGE_SIZE: u64 = 4096;

/// The code of one thread, from one source in one record.
#[derive(Clone, Copy, Default)]
pub struct Visit {
    /// The exception levels at which it ran.
    pub levels: [bool; 4],
    /// The first and the last of its latest stretch.
    pub timestamps: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Stream {
    pub thread_ids: ThreadIds,
    /// By context ID, since the audit last took them.
    visits: BTreeMap<Option<u32>, Visit>,
    /// The same for the pages in which user code ran.
    pub pages: BTreeSet<(Option<u32>, u64)>,
    /// The same for the first and last timestamps of each time that a thread ran.
    pub edges: BTreeSet<(Option<u32>, u64)>,
    /// The last of the pages, and the page in which the trace says that the next instruction lies.
    last_page: Option<(Option<u32>, u64)>,
    next_page: Option<u64>,
    thread: Option<u32>,
    level: usize,
    visit: Visit,
    /// The syncs that may be a start of the source, and not just its periodic one.
    pub restarts: u64,
    /// A sync has come that is not the record's first, and nothing yet to tell its kind.
    may_be_periodic: bool,
    /// Since the audit last took them.
    pub counts: Counts,
    pub last_timestamp: Option<u64>,
    synced: bool,
    /// The run of bytes that the decoder is skipping, and whether any of it is trace.
    skipping: (u64, bool),
}

impl Stream {
    pub fn new(thread_ids: ThreadIds) -> Self {
        Self {
            thread_ids,
            ..Self::default()
        }
    }

    pub fn take_visits(&mut self) -> BTreeMap<Option<u32>, Visit> {
        self.end_visit();
        mem::take(&mut self.visits)
    }

    fn end_visit(&mut self) {
        let new = mem::take(&mut self.visit);
        if new.levels.contains(&true) && self.visits.len() < MOST_VISITS {
            if let Some((first, last)) = new.timestamps.filter(|_| self.edges.len() < MOST_VISITS) {
                self.edges
                    .extend([first, last].map(|time| (self.thread, time)));
            }
            let visit = self.visits.entry(self.thread).or_insert(new);
            visit.levels = [0, 1, 2, 3].map(|level| visit.levels[level] || new.levels[level]);
            visit.timestamps = visit.timestamps.max(new.timestamps);
        }
    }

    fn context(&mut self, context: Context) {
        let thread = match self.thread_ids {
            ThreadIds::Nowhere => None,
            ThreadIds::ContextId => context.id,
            ThreadIds::VirtualContextId => context.virtual_id,
        };
        if thread.is_some() && thread != self.thread {
            // A timestamp that comes before any code is the new thread's.
            if self.visit.levels.contains(&true) {
                self.end_visit();
            }
            self.thread = thread;
        }
        self.level = context.level;
    }

    fn code(&mut self) {
        self.restarts -= u64::from(mem::take(&mut self.may_be_periodic));
        self.visit.levels[self.level] = true;
        let page = self.next_page.take().map(|page| (self.thread, page));
        if self.level == 0 && page != self.last_page && self.pages.len() < MOST_VISITS {
            self.pages.extend(page);
            self.last_page = page.or(self.last_page);
        }
    }

    fn end_skip(&mut self) {
        if let (bytes, true) = mem::take(&mut self.skipping) {
            self.counts.skipped_bytes += bytes;
        }
    }

    fn timestamp(&mut self, now: u64) {
        self.counts.timestamps += 1;
        self.visit.timestamps.get_or_insert((now, now)).1 = now;
        match self.last_timestamp.replace(now).map(|last| now.cmp(&last)) {
            Some(Ordering::Equal) => self.counts.repeated_timestamps += 1,
            Some(Ordering::Less) => self.counts.backward_timestamps += 1,
            Some(Ordering::Greater) | None => {}
        }
    }
}

impl Listener for Stream {
    fn packet(&mut self, packet: Packet, bytes: &[u8]) {
        self.counts.source_bytes += bytes.len() as u64;
        match packet {
            Packet::Sync => {
                self.end_skip();
                self.restarts += 1;
                self.may_be_periodic = mem::replace(&mut self.synced, true);
            }
            _ if !self.synced || packet == Packet::Unfinished => {
                self.skipping.0 += bytes.len() as u64;
                self.skipping.1 |= !is_padding(bytes);
            }
            Packet::Timestamp(now) => self.timestamp(now),
            Packet::TraceOn => {
                self.may_be_periodic = false;
                // The thread may have been on another CPU meanwhile.
                self.end_visit();
            }
            Packet::Context(context) => self.context(context),
            Packet::Address(address) => self.next_page = Some(address & !(PAGE_SIZE - 1)),
            Packet::Code => self.code(),
            Packet::Exception => {
                // After a wild branch, nothing has run there.
                self.next_page = None;
                self.code();
            }
            Packet::Overflow => self.counts.overflows += 1,
            Packet::Bad => self.counts.bad_packets += 1,
            Packet::Unfinished | Packet::Other => {}
        }
    }

    fn reset(&mut self) {
        self.end_skip();
        (self.synced, self.may_be_periodic, self.next_page) = (false, false, None);
    }
}
