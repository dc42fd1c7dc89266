// SPDX-License-Identifier: GPL-2.0

//! When each thread was off its CPU.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Recording, ThreadId};
use crate::file::{self, limits, Event, Origin, Sorter};

impl Recording {
    /// Gives `visit` each time for which a thread was off its CPU, in order for each thread. A
    /// recording made with `--per-thread` has none.
    pub fn times_off_cpu(&self, mut visit: impl FnMut(ThreadId, Range<u64>)) -> Result<()> {
        let (mut sorter, mut left) = (Sorter::default(), FxHashMap::default());
        let mut take = |(tid, time, has_left): (u32, u64, bool)| {
            if has_left {
                left.insert(tid, time);
            } else if let Some(start) = left.remove(&tid) {
                visit(self.index.tasks.identify(tid, || start), start..time);
            }
            limits::THREADS.check(left.len())
        };
        file::walk(&self.input, |event| match event {
            Event::Switched {
                task,
                origin: Origin {
                    time: Some(time), ..
                },
                has_left,
            } if task.tid != 0 => sorter
                .add(Some(time), (task.tid, time, has_left))
                .try_for_each(&mut take),
            Event::Round => sorter.end_round().try_for_each(&mut take),
            _ => Ok(()),
        })?;
        let mut rest = sorter.finish();
        rest.try_for_each(take)
    }
}
