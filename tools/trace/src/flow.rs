// SPDX-License-Identifier: GPL-2.0

//! Follows a whole recording, on all CPUs, to each thread's calls.
//!
//! ```text
//! index ──► pieces ──► runs (in parallel) ──► merge ──► threads ──► a Sink
//! ```
//!
//! The `index` lists the records. `pieces` cuts their trace at syncs, so that each piece decodes
//! alone. Workers turn pieces into `runs` of calls and returns, which `merge` puts in order of
//! time. `threads` plays those on a `stack` for each thread.
//!
//! ```no_run
//! use sluice_trace::{code::Finder, flow::Recording};
//!
//! let recording = Recording::open("perf.data".as_ref(), Finder::default())?;
//! let counts = recording.count(None, |image| image.has_code())?;
//! println!("{} instructions", counts.instructions);
//! # anyhow::Ok(())
//! ```

mod clock;
mod counts;
mod forks;
mod index;
mod losses;
mod merge;
mod pieces;
mod player;
mod replacements;
mod runs;
mod search;
mod spaces;
mod stack;
mod switches;
mod tasks;
mod threads;
mod view;
mod workers;

use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use crate::code::{Absence, Finder, Wanted};
use crate::etm::Follower;
use crate::file::Input;
use clock::Clock;
pub use counts::Counts;
use index::Index;
use merge::{Merge, Step};
use pieces::Item;
pub use player::Totals;
pub use stack::Sink;
pub use tasks::{Thread, ThreadId};
use threads::Threads;
use view::View;

/// A recording that is ready to be decoded.
pub struct Recording {
    input: Input,
    index: Index,
    clock: Clock,
    /// As in a PID namespace, whatever the event asked for.
    lacks_thread_ids: AtomicBool,
}

/// The part of a recording that is wanted.
#[derive(Clone, Copy, Default)]
pub struct Selection<'a> {
    pub tid: Option<u32>,
    /// A function, and a length of time in nanoseconds with its first call in the middle.
    pub around: Option<(&'a str, u64)>,
}

/// How good the times of a recording's calls are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    /// The trace has timestamps from the kernel's clock.
    Exact,
    /// It has them from another clock, whose rate is fitted to the times of the records.
    Fitted,
    /// There are too few records for that, so a tick of the clock counts as a nanosecond.
    Ticks,
    /// It has none, and each record's calls are spread over the time that the record took.
    Spread,
    /// Not even the records have times. A bit of trace counts as a nanosecond.
    None,
}

impl Recording {
    /// `finder` is told what the recording knows of the kernel.
    pub fn open(path: &Path, mut finder: Finder) -> Result<Self> {
        let input = Input::open(path)?;
        finder.kcore = input.has_kcore.then(|| path.join("kcore_dir"));
        let mut index = Index::of(&input, finder)?;
        let clock = Clock::of(&input, &index)?;
        (index.spaces).set_stamps(|time| clock.stamp(&index.records, time));
        let mut recording = Self {
            input,
            index,
            clock,
            lacks_thread_ids: AtomicBool::new(false),
        };
        for (change, stamp) in replacements::find(&recording)? {
            recording.index.spaces.set_stamp(change, stamp);
        }
        Ok(recording)
    }

    /// Gives `sink` the calls of each thread.
    pub fn play<'a>(&'a self, selection: Selection, sink: &mut impl Sink<'a>) -> Result<Totals> {
        match selection.around {
            Some((name, span)) => search::play_around(self, selection.tid, name, span, sink),
            None => self.play_window(selection.tid, 0..u64::MAX, sink),
        }
    }

    fn play_window<'a>(
        &'a self,
        tid: Option<u32>,
        window: Range<u64>,
        sink: &mut impl Sink<'a>,
    ) -> Result<Totals> {
        let mut threads = Threads::new(self, tid, window, sink);
        self.steps(tid, |step| threads.take(step))?;
        threads.finish()
    }

    /// Gives `visit` what has run, in order of time.
    fn steps<'a>(
        &'a self,
        tid: Option<u32>,
        mut visit: impl FnMut(Step<'a>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut merge = Merge::default();
        let flow = workers::map(
            self,
            || {
                (
                    Follower::default(),
                    runs::Builder::new(View::new(self, tid)),
                )
            },
            |(follower, builder), item| match item {
                Item::Trace(piece) => builder.decode(&piece, follower),
                Item::Gap { sink, stamp } => Ok(runs::Decoded::Gap { sink, stamp }),
            },
            |decoded| merge.add(decoded, &mut visit),
        )?;
        if flow.is_continue() {
            merge.finish(&mut visit)?;
        }
        Ok(())
    }

    pub fn timing(&self) -> Timing {
        self.clock.timing()
    }

    /// Whether the threads of the trace so far could be told apart only by estimated times.
    pub fn guesses_threads(&self) -> bool {
        self.timing() != Timing::Exact && self.lacks_thread_ids.load(Relaxed)
    }

    /// How many records say that trace is lost.
    pub fn flagged_records(&self) -> u64 {
        self.index.flagged
    }

    /// The code that the trace has led to so far, and that is not at hand.
    pub fn missing_code(&self) -> impl Iterator<Item = (&Wanted, &Absence)> {
        self.index.spaces.missing()
    }
}
