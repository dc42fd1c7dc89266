// SPDX-License-Identifier: GPL-2.0

//! Plays the time around a function's first call.
//!
//! The steps are held back by half of that time, so that one pass both finds the call and builds
//! the stacks that lead to it.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::merge::Step;
use super::runs::Run;
use super::threads::Threads;
use super::{Recording, Sink, Totals};
use crate::code::Function;
use crate::etm::Transfer;

/// They take about 64 MiB. A longer window needs a second pass.
const MOST_MOVES: usize = 1 << 20;

struct Search<'a, 'n> {
    name: &'n str,
    tid: Option<u32>,
    verdicts: FxHashMap<&'a Function, bool>,
}

impl<'a> Search<'a, '_> {
    /// The time of the first call in `run`.
    fn call_in(&mut self, run: &Run<'a>) -> Option<u64> {
        let moves = run
            .moves
            .iter()
            .filter(|_| self.tid.is_none_or(|tid| tid == run.thread.tid));
        let mut entries = moves.filter(|one| {
            one.transfer != Transfer::Return
                && one.place.function.start == Some(one.place.own_address)
        });
        let call = entries.find(|one| {
            let function = one.place.function;
            *self
                .verdicts
                .entry(function)
                .or_insert_with(|| function.is_called(self.name))
        });
        call.map(|call| call.time)
    }
}

pub fn play_around<'a>(
    recording: &'a Recording,
    tid: Option<u32>,
    name: &str,
    span: u64,
    sink: &mut impl Sink<'a>,
) -> Result<Totals> {
    let mut search = Search {
        name,
        tid,
        verdicts: FxHashMap::default(),
    };
    let mut threads = Threads::new(recording, tid, u64::MAX..u64::MAX, sink);
    let (mut held, mut held_moves) = (VecDeque::new(), 0);
    let (mut window, mut played_until, mut is_too_late) = (None::<Range<u64>>, None, false);
    recording.steps(tid, |step| {
        if window.is_some() {
            return threads.take(step);
        }
        let (mut call, mut now) = (None, 0);
        if let Step::Run(run) = &step {
            (call, now) = (search.call_in(run), run.moves[0].time);
        }
        held_moves += size(&step);
        held.push_back(step);
        if let Some(call) = call {
            let start = call.saturating_sub(span / 2);
            threads.set_window(window.insert(start..call.saturating_add(span / 2)).clone());
            is_too_late = played_until >= Some(start);
        }
        while let Some(oldest) = held.front().filter(|_| !is_too_late) {
            let end = match oldest {
                Step::Run(run) => Some(run.exit.time),
                Step::Gap(_) => None,
            };
            if call.is_none()
                && held_moves < MOST_MOVES
                && end >= Some(now.saturating_sub(span / 2))
            {
                break;
            }
            (held_moves, played_until) = (held_moves - size(oldest), played_until.max(end));
            if held
                .pop_front()
                .map(|step| threads.take(step))
                .transpose()?
                .is_some_and(|flow| flow.is_break())
            {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(if is_too_late {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    })?;
    let window = window.with_context(|| {
        format!(
            "the trace has no call of a function named `{}`",
            name.escape_debug()
        )
    })?;
    if is_too_late {
        drop((threads, held));
        return recording.play_window(tid, window, sink);
    }
    threads.finish()
}

/// In moves, of which a run itself takes the room of two.
fn size(step: &Step) -> usize {
    match step {
        Step::Run(run) => run.moves.len() + 2,
        Step::Gap(_) => 2,
    }
}
