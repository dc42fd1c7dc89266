// SPDX-License-Identifier: GPL-2.0

//! The thread that a source is tracing, and the code that it sees.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::LazyLock;

use rustc_hash::FxBuildHasher;

use super::pieces::Piece;
use super::spaces::AARCH32;
use super::{Recording, ThreadId};
use crate::code::{is_kernel, Image};
use crate::etm::{Context, Memory, Region};

/// The smallest that arm64 has.
const PAGE_SIZE: u64 = 4096;
const CACHED_PAGES: usize = 1 << 14;

/// Stands for the code of a thread that is not wanted, so that none of it is followed.
static IGNORED: LazyLock<Image> = LazyLock::new(|| Image::empty("ignored"));

#[derive(Clone)]
struct Page<'a> {
    process: Option<usize>,
    region: Region<'a>,
    stamps: Range<u64>,
}

pub struct View<'a> {
    pub recording: &'a Recording,
    /// The stamp of the packet that is being followed.
    pub now: u64,
    pub thread: ThreadId,
    pub is_wanted: bool,
    wanted: Option<Vec<u32>>,
    source: u32,
    cpu: u32,
    /// Whose the trace is if nothing else tells.
    default_tid: u32,
    process: Option<usize>,
    is_aarch32: bool,
    pages: Box<[Option<Page<'a>>]>,
}

impl<'a> View<'a> {
    /// Given `tid`, it wants only that thread and those from which it may have got its stack.
    pub fn new(recording: &'a Recording, tid: Option<u32>) -> Self {
        Self {
            recording,
            now: 0,
            thread: ThreadId { tid: 0, life: 0 },
            is_wanted: false,
            wanted: tid.map(|tid| recording.index.tasks.lineage(tid)),
            source: 0,
            cpu: 0,
            default_tid: 0,
            process: None,
            is_aarch32: false,
            pages: vec![None; CACHED_PAGES].into(),
        }
    }

    pub fn start(&mut self, piece: &Piece) {
        (self.now, self.source, self.cpu) = (piece.stamp, piece.source, piece.cpu);
        self.default_tid = self.recording.index.records[piece.record as usize].tid;
        self.switch(Context::default());
    }

    fn switch(&mut self, context: Context) {
        let tasks = &self.recording.index.tasks;
        let has_timestamps = self.recording.clock.has_timestamps();
        let scheduled = || has_timestamps.then(|| tasks.running(self.cpu, self.time(self.now)))?;
        self.thread = match context.tid.or_else(scheduled).unwrap_or(self.default_tid) {
            0 => ThreadId {
                tid: 0,
                life: self.source,
            },
            tid => tasks.identify(tid, || self.time(self.now)),
        };
        self.process = tasks.get(self.thread).map(|thread| thread.process);
        self.is_wanted = (self.wanted.as_ref()).is_none_or(|tids| tids.contains(&self.thread.tid));
        self.is_aarch32 = context.is_aarch32;
    }

    pub fn process(&self) -> Option<usize> {
        self.process
    }

    #[inline]
    pub fn time(&self, stamp: u64) -> u64 {
        self.recording
            .clock
            .time(&self.recording.index.records, stamp)
    }

    #[cold]
    fn look_up(&self, start: u64) -> Page<'a> {
        let addresses = start..start.saturating_add(PAGE_SIZE);
        let (image, bias, stamps) =
            (self.recording.index.spaces).lookup(self.process, addresses, self.now);
        Page {
            process: self.process,
            region: Region {
                start,
                size: PAGE_SIZE,
                bias,
                image,
            },
            stamps,
        }
    }
}

impl<'a> Memory<'a> for View<'a> {
    #[inline]
    fn region(&mut self, address: u64) -> Region<'a> {
        let start = address & !(PAGE_SIZE - 1);
        // The next thread starts in the kernel's code with no address, so that is always followed.
        if self.is_aarch32 || !(self.is_wanted || is_kernel(address)) {
            let image = match self.is_wanted {
                true => self.recording.index.spaces.running(AARCH32),
                false => &IGNORED,
            };
            return Region {
                start,
                size: PAGE_SIZE,
                bias: 0,
                image,
            };
        }
        let slot = FxBuildHasher.hash_one((start, self.process)) as usize % CACHED_PAGES;
        match &self.pages[slot] {
            Some(page)
                if page.region.start == start
                    && page.process == self.process
                    && page.stamps.contains(&self.now) =>
            {
                page.region
            }
            _ => {
                let page = self.look_up(start);
                self.pages[slot].insert(page).region
            }
        }
    }

    fn set_context(&mut self, context: Context) {
        if context.tid.is_none() {
            self.recording.lacks_thread_ids.store(true, Relaxed);
        }
        self.switch(context);
    }
}
