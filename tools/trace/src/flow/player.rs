// SPDX-License-Identifier: GPL-2.0

//! Plays a run on its thread's stack, and tells the sink of what lies in the window.

use std::ops::Range;

use super::forks::{Clones, Forks};
use super::runs::{Exit, Move, Run};
use super::stack::{Break, Listener, Sink, Stack};
use super::{Recording, ThreadId};
use crate::code::{is_kernel, Function};
use crate::etm::{Cause, Place, Transfer};

const EXIT: u16 = 93;
const EXIT_GROUP: u16 = 94;

/// What a [`Sink`] has been given.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub instructions: u64,
    pub threads: usize,
    /// Places where a thread's trace is broken.
    pub gaps: u64,
    /// The times that were asked for.
    pub window: Range<u64>,
}

/// A thread, between two of its runs.
pub struct State<'a, T> {
    stack: Stack<'a>,
    /// Present while the stack is in the window.
    pub track: Option<T>,
    pub time: u64,
    /// How its last run ended.
    pub exit: Option<Exit>,
    /// It has asked to exit, so no more of its own code is to come.
    pub is_exiting: bool,
    clones: Clones,
    was_shown: bool,
}

impl<T> State<'_, T> {
    pub fn new(time: u64) -> Self {
        Self {
            stack: Stack::default(),
            track: None,
            time,
            exit: None,
            is_exiting: false,
            clones: Clones::default(),
            was_shown: false,
        }
    }
}

/// What the threads share.
pub struct Stage<'a, 's, S> {
    pub recording: &'a Recording,
    pub sink: &'s mut S,
    pub tid: Option<u32>,
    pub totals: Totals,
    pub forks: Forks<'a>,
}

pub struct Player<'p, 'a, 's, S: Sink<'a>> {
    pub id: ThreadId,
    pub state: &'p mut State<'a, S::Track>,
    pub stage: &'p mut Stage<'a, 's, S>,
}

/// Passes a stack's changes to the sink.
struct Output<'o, 'a, S: Sink<'a>> {
    sink: &'o mut S,
    track: &'o mut Option<S::Track>,
    time: u64,
}

impl<'a, S: Sink<'a>> Listener<'a> for Output<'_, 'a, S> {
    #[inline(always)]
    fn pushed(&mut self, function: &'a Function) {
        if let Some(track) = self.track {
            self.sink.push(track, function, self.time);
        }
    }

    #[inline(always)]
    fn popped(&mut self) {
        if let Some(track) = self.track {
            self.sink.pop(track, self.time);
        }
    }

    fn adopted(&mut self, function: &'a Function) {
        if let Some(track) = self.track {
            self.sink.adopt(track, function, self.time);
        }
    }
}

impl<'a, S: Sink<'a>> Player<'_, 'a, '_, S> {
    /// It `is_broken` if trace of the thread may be missing before the run.
    pub fn play(&mut self, run: &Run<'a>, is_broken: bool) {
        self.begin(run.moves[0], is_broken);
        run.moves[1..].iter().for_each(|one| self.make(one));
        self.advance(run.exit.time, run.exit.instructions);
        let transfer = self.depart(run.exit.transfer);
        self.state.exit = Some(Exit {
            transfer,
            ..run.exit
        });
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut Stack<'a>, Output<'_, 'a, S>) {
        let State {
            stack, track, time, ..
        } = self.state;
        (
            stack,
            Output {
                sink: self.stage.sink,
                track,
                time: *time,
            },
        )
    }

    /// Lets time pass, in which `instructions` run.
    #[inline(always)]
    fn advance(&mut self, time: u64, instructions: u32) {
        let (time, Range { start, end }) =
            (time.max(self.state.time), self.stage.totals.window.clone());
        if self.state.track.is_none() && time >= start && self.state.time <= end {
            self.show();
        }
        if let Some(track) = &mut self.state.track {
            self.stage.sink.ran(track, instructions);
            self.stage.totals.instructions += u64::from(instructions);
            if time > end {
                self.hide(end);
            }
        }
        self.state.time = time;
    }

    #[cold]
    fn show(&mut self) {
        let Stage {
            recording,
            sink,
            tid,
            totals,
            ..
        } = self.stage;
        if tid.is_none_or(|tid| tid == self.id.tid) {
            let time = self.state.time.max(totals.window.start);
            let mut track = sink.open(self.id, recording.index.tasks.get(self.id), time);
            (self.state.stack.frames.iter())
                .for_each(|frame| sink.push(&mut track, frame.function, time));
            totals.threads += usize::from(!self.state.was_shown);
            (self.state.track, self.state.was_shown) = (Some(track), true);
        }
    }

    #[cold]
    fn hide(&mut self, time: u64) {
        if let Some(track) = self.state.track.take() {
            self.stage.sink.close(track, time);
        }
    }

    /// The part of the time from now to `end` that lies in the window.
    fn until(&self, end: u64) -> Range<u64> {
        let window = &self.stage.totals.window;
        self.state.time.max(window.start)..end.min(window.end)
    }

    /// Lets the time pass between two runs, of which the first ended with `transfer`.
    pub fn wait(&mut self, end: u64, transfer: Option<Transfer>) {
        let times = self.until(end);
        if let (Some(Transfer::Exception(_, cause)), false) = (transfer, times.is_empty()) {
            self.advance(times.start, 0);
            if let Some(track) = &mut self.state.track {
                self.stage.sink.absent(track, times, cause);
            }
        }
        self.advance(end, 0);
    }

    /// Ends the stack. A gap lasts until `end`.
    #[cold]
    pub fn break_off(&mut self, kind: Break, end: u64) {
        let times = self.until(end.max(self.state.time));
        if kind == Break::Gap && times.start <= times.end {
            self.advance(times.start, 0);
        }
        let was_shown = self.state.track.is_some();
        self.hide(self.state.time);
        if kind == Break::Gap && was_shown {
            self.stage.totals.gaps += 1;
            self.stage.sink.gap(self.id, times);
        }
        self.state.stack = Stack::default();
        self.state.time = self.state.time.max(end);
    }

    /// Starts a stack, which for the child of a fork is its parent's.
    #[cold]
    fn start(&mut self, place: Place<'a>) {
        let is_user = !is_kernel(place.address);
        match is_user
            .then(|| self.stage.forks.inherit(self.id, place.address))
            .flatten()
        {
            Some(stack) => self.state.stack = stack,
            None => {
                let (stack, mut output) = self.parts();
                stack.start(place, &mut output);
            }
        }
        self.advance(self.state.time, 0);
    }

    fn begin(&mut self, Move { time, place, .. }: Move<'a>, is_broken: bool) {
        let outcome = match self.state.exit {
            None => Err(Break::Switch),
            Some(_) if is_broken => Err(Break::Gap),
            Some(Exit { transfer, next, .. }) => {
                self.wait(time, Some(transfer).filter(|_| !is_kernel(place.address)));
                let (stack, mut output) = self.parts();
                match next == Some(place.address) {
                    true => stack.go(transfer, place, &mut output),
                    false => stack.rejoin(transfer, place, &mut output),
                }
            }
        };
        if let Err(kind) = outcome {
            self.break_off(kind, time);
            self.start(place);
        }
    }

    #[inline(always)]
    fn make(&mut self, one: &Move<'a>) {
        self.advance(one.time, one.instructions);
        let transfer = self.depart(one.transfer);
        let (stack, mut output) = self.parts();
        if let Err(kind) = stack.go(transfer, one.place, &mut output) {
            self.break_off(kind, one.time);
            self.start(one.place);
        }
    }

    /// Returns the transfer that the thread will come back from.
    #[inline(always)]
    fn depart(&mut self, transfer: Transfer) -> Transfer {
        let Transfer::Exception(resume, Cause::SystemCall(number)) = transfer else {
            return transfer;
        };
        let State {
            clones,
            time,
            stack,
            is_exiting,
            ..
        } = self.state;
        *is_exiting = matches!(number, Some(EXIT | EXIT_GROUP));
        (self.stage.forks).note(self.id, clones, (number, resume), *time, stack);
        let (stack, mut output) = self.parts();
        stack.end_signal(&mut output).unwrap_or(transfer)
    }
}
