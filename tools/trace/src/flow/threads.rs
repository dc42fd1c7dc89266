// SPDX-License-Identifier: GPL-2.0

//! Keeps each thread between its runs, and decides where its trace is broken.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::{ControlFlow, Range};

use anyhow::Result;

use super::forks::Forks;
use super::merge::Step;
use super::player::{Player, Stage, State, Totals};
use super::runs::Run;
use super::stack::{Break, Sink};
use super::{Recording, ThreadId};
use crate::etm::{Cause, Transfer};
use crate::file::limits;

/// For how long a thread is kept after its exit, in nanoseconds. The kernel's trace of it goes on.
const LINGER: u64 = 1_000_000_000;

/// Where a thread's last run was.
#[derive(Clone, Copy)]
struct Last {
    source: u32,
    sink: u32,
    /// How many gaps all sinks had had.
    gaps: u64,
    precedes_loss: bool,
}

pub struct Threads<'a, 's, S: Sink<'a>> {
    stage: Stage<'a, 's, S>,
    states: BTreeMap<ThreadId, (State<'a, S::Track>, Last)>,
    exits: BinaryHeap<Reverse<(u64, ThreadId)>>,
    /// The gaps so far, and for each sink their number after its last.
    gaps: u64,
    last_gaps: Vec<u64>,
    has_passed_window: bool,
}

impl<'a, 's, S: Sink<'a>> Threads<'a, 's, S> {
    pub fn new(
        recording: &'a Recording,
        tid: Option<u32>,
        window: Range<u64>,
        sink: &'s mut S,
    ) -> Self {
        Self {
            stage: Stage {
                recording,
                sink,
                tid,
                totals: Totals {
                    window,
                    ..Totals::default()
                },
                forks: Forks::new(recording),
            },
            states: BTreeMap::new(),
            exits: BinaryHeap::new(),
            gaps: 0,
            last_gaps: vec![0; recording.index.sinks.len()],
            has_passed_window: false,
        }
    }

    /// Nothing that has been played may lie in it.
    pub fn set_window(&mut self, window: Range<u64>) {
        self.stage.totals.window = window;
    }

    /// Breaks once the window has been passed.
    pub fn take(&mut self, step: Step<'a>) -> Result<ControlFlow<()>> {
        match step {
            Step::Gap(sink) => {
                self.gaps += 1;
                self.last_gaps[sink as usize] = self.gaps;
            }
            Step::Run(run) if run.moves[0].time > self.stage.totals.window.end => {
                self.has_passed_window = true;
                return Ok(ControlFlow::Break(()));
            }
            Step::Run(run) => self.play(&run)?,
        }
        Ok(ControlFlow::Continue(()))
    }

    fn exited(&self, id: ThreadId) -> Option<u64> {
        self.stage.recording.index.tasks.get(id)?.exited
    }

    /// Whether trace of its thread may be missing before `run`.
    fn is_broken(&self, state: &State<'a, S::Track>, last: Last, run: &Run) -> bool {
        let transfer = state.exit.map(|exit| exit.transfer);
        let has_slept = matches!(transfer, Some(Transfer::Exception(_, Cause::SystemCall(_))));
        // A third sink's loss matters only if the thread can have been on that sink's CPU.
        let has_stayed = last.source == run.source && !(has_slept && run.is_restart);
        let losses = &self.stage.recording.index.losses;
        (last.precedes_loss || run.follows_loss)
            || [last.sink, run.sink]
                .iter()
                .any(|&sink| self.last_gaps[sink as usize] > last.gaps)
            || (!has_stayed && losses.overlap(state.time..run.moves[0].time))
    }

    fn play(&mut self, run: &Run<'a>) -> Result<()> {
        let (id, now) = (run.thread, run.moves[0].time);
        let known = self.states.get(&id);
        let is_broken = known.is_some_and(|(state, last)| self.is_broken(state, *last, run));
        let exit = known.is_none().then(|| self.exited(id)).flatten();
        self.exits
            .extend(exit.map(|time| Reverse((time.max(now), id))));
        let last = Last {
            source: run.source,
            sink: run.sink,
            gaps: self.gaps,
            precedes_loss: run.precedes_loss,
        };
        let (state, own) = self
            .states
            .entry(id)
            .or_insert_with(|| (State::new(now), last));
        *own = last;
        Player {
            id,
            state,
            stage: &mut self.stage,
        }
        .play(run, is_broken);

        while let Some(&Reverse((_, id))) = self
            .exits
            .peek()
            .filter(|exit| exit.0 .0 < now.saturating_sub(LINGER))
        {
            self.exits.pop();
            self.retire(id);
        }
        limits::THREADS.check(self.states.len())?;
        self.stage.sink.check()
    }

    /// Ends a thread that has no more runs.
    fn retire(&mut self, id: ThreadId) {
        let (index, exited) = (&self.stage.recording.index, self.exited(id));
        let Some((mut state, last)) = self.states.remove(&id) else {
            return;
        };
        let (end, transfer) = (
            exited.unwrap_or(index.end),
            state.exit.map(|exit| exit.transfer),
        );
        let is_over = state.is_exiting || index.is_snapshot;
        let is_cut = last.precedes_loss || index.losses.overlap(state.time..end);
        if let Some((track, transfer)) = state.track.as_mut().zip(transfer) {
            self.stage.sink.end(track, transfer);
        }
        let mut player = Player {
            id,
            state: &mut state,
            stage: &mut self.stage,
        };
        if self.has_passed_window && !player.state.is_exiting {
            player.wait(end.min(player.stage.totals.window.end), transfer);
        }
        match is_cut && !is_over && !self.has_passed_window {
            true => player.break_off(Break::Gap, end),
            false => player.break_off(Break::Switch, 0),
        }
    }

    pub fn finish(mut self) -> Result<Totals> {
        while let Some(&id) = self.states.keys().next() {
            self.retire(id);
        }
        self.stage.sink.check()?;
        Ok(self.stage.totals)
    }
}
