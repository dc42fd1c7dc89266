// SPDX-License-Identifier: GPL-2.0

//! Turns a piece of trace into runs of calls and returns, each with its time.

use std::mem;

use anyhow::Result;

use super::pieces::Piece;
use super::view::View;
use super::ThreadId;
use crate::code::Image;
use crate::etm::{Context, Follower, Memory, Observer, Packet, Place, Region, Transfer};

/// The nanoseconds that an instruction is taken to need, where no two timestamps enclose it.
const USUAL_PACE: f64 = 0.5;

/// Control goes from one function to another.
#[derive(Clone, Copy)]
pub struct Move<'a> {
    /// How many have run since the last move.
    pub instructions: u32,
    pub time: u64,
    pub transfer: Transfer,
    pub place: Place<'a>,
}

/// How a run ends.
#[derive(Clone, Copy)]
pub struct Exit {
    pub instructions: u32,
    pub time: u64,
    pub transfer: Transfer,
    /// Where that leads, if it is known.
    pub next: Option<u64>,
}

/// The unbroken trace of one thread.
pub struct Run<'a> {
    pub thread: ThreadId,
    pub source: u32,
    pub sink: u32,
    pub stamp: u64,
    /// The source has started again since its last run, or that was another thread's.
    pub is_restart: bool,
    pub follows_loss: bool,
    pub precedes_loss: bool,
    /// The first is a [`Transfer::Start`].
    pub moves: Vec<Move<'a>>,
    pub exit: Exit,
}

pub enum Decoded<'a> {
    Piece {
        source: u32,
        stamp: u64,
        runs: Vec<Run<'a>>,
    },
    Gap {
        sink: u32,
        stamp: u64,
    },
}

/// A moment in a run: its instructions so far, and the stamp.
type Mark = (u64, u64);

pub struct Builder<'a> {
    view: View<'a>,
    source: u32,
    sink: u32,
    runs: Vec<Run<'a>>,
    is_restart: bool,
    follows_loss: bool,
    /// The rest is of the run that is under way.
    thread: ThreadId,
    /// Those from `timed` on have the run's instructions so far in place of a time.
    moves: Vec<Move<'a>>,
    timed: usize,
    instructions: u64,
    at_last_move: u64,
    first_stamp: Option<u64>,
    last_mark: Option<Mark>,
    start_stamp: u64,
}

impl<'a> Builder<'a> {
    pub fn new(view: View<'a>) -> Self {
        Self {
            thread: view.thread,
            view,
            source: 0,
            sink: 0,
            runs: Vec::new(),
            is_restart: true,
            follows_loss: false,
            moves: Vec::new(),
            timed: 0,
            instructions: 0,
            at_last_move: 0,
            first_stamp: None,
            last_mark: None,
            start_stamp: 0,
        }
    }

    pub fn decode(&mut self, piece: &Piece, follower: &mut Follower<'a>) -> Result<Decoded<'a>> {
        let recording = self.view.recording;
        let has_timestamps = recording.clock.has_timestamps();
        self.view.start(piece);
        (self.source, self.sink) = (
            piece.source,
            recording.index.records[piece.record as usize].sink,
        );
        (self.is_restart, self.follows_loss) = (!piece.is_sequel, false);
        follower.start(&piece.unit);
        piece.visit(
            #[inline(always)]
            |packet, now| {
                self.view.now = now;
                follower.take(packet, self)?;
                match packet {
                    Packet::Timestamp(_) => self.mark(),
                    Packet::Info => {
                        self.is_restart |= self.moves.is_empty() && !self.runs.is_empty()
                    }
                    _ if !has_timestamps => self.mark(),
                    _ => {}
                }
                Ok(())
            },
        )?;
        follower.stop(self);
        Ok(Decoded::Piece {
            source: piece.source,
            stamp: piece.stamp,
            runs: mem::take(&mut self.runs),
        })
    }

    /// A timestamp tells when the last instruction ran, unless another has already.
    #[inline(always)]
    fn mark(&mut self) {
        let mark = (self.instructions, self.view.now);
        if self.moves.is_empty() || self.last_mark.is_some_and(|last| last.0 == mark.0) {
            return;
        }
        if self.timed < self.moves.len() {
            self.set_times(mark);
        }
        self.last_mark = Some(mark);
    }

    /// Spreads the moves since the last mark by the instructions between them.
    fn set_times(&mut self, (instructions, stamp): Mark) {
        let end = self.view.time(stamp);
        self.first_stamp.get_or_insert(stamp);
        let pace = match self.last_mark {
            _ if self.moves[self.timed].time == instructions => 0.0,
            Some((before, start)) => {
                end.saturating_sub(self.view.time(start)) as i64 as f64
                    / (instructions - before) as i64 as f64
            }
            None => USUAL_PACE,
        };
        for one in &mut self.moves[self.timed..] {
            one.time =
                end.saturating_sub(((instructions - one.time) as i64 as f64 * pace) as i64 as u64);
        }
        self.timed = self.moves.len();
    }

    fn since_last_move(&mut self) -> u32 {
        (self.instructions - mem::replace(&mut self.at_last_move, self.instructions)) as u32
    }
}

impl<'a> Memory<'a> for Builder<'a> {
    #[inline(always)]
    fn region(&mut self, address: u64) -> Region<'a> {
        self.view.region(address)
    }

    fn set_context(&mut self, context: Context) {
        self.view.set_context(context);
    }
}

impl<'a> Observer<'a> for Builder<'a> {
    #[inline(always)]
    fn entered(&mut self, transfer: Transfer, place: Place<'a>) {
        if self.moves.is_empty() {
            self.is_restart |= !self.runs.is_empty() && self.thread != self.view.thread;
            (self.thread, self.start_stamp) = (self.view.thread, self.view.now);
        }
        let instructions = self.since_last_move();
        self.moves.push(Move {
            instructions,
            time: self.instructions,
            transfer,
            place,
        });
    }

    #[inline(always)]
    fn ran(&mut self, _image: &'a Image, _first: Place<'a>, count: u32) {
        self.instructions += u64::from(count);
    }

    fn left(&mut self, transfer: Transfer, next: Option<u64>) {
        let (before, stamp) = self.last_mark.take().unwrap_or((0, self.start_stamp));
        let start = self.view.time(stamp);
        let time = |instructions: u64| {
            start.saturating_add(((instructions - before) as f64 * USUAL_PACE) as u64)
        };
        (self.moves[self.timed..].iter_mut()).for_each(|one| one.time = time(one.time));
        let exit = Exit {
            time: time(self.instructions),
            instructions: self.since_last_move(),
            transfer,
            next,
        };
        let run = Run {
            thread: self.thread,
            source: self.source,
            sink: self.sink,
            stamp: self.first_stamp.take().unwrap_or(self.start_stamp),
            is_restart: mem::take(&mut self.is_restart),
            follows_loss: mem::take(&mut self.follows_loss),
            precedes_loss: false,
            moves: if self.view.is_wanted {
                self.moves.clone()
            } else {
                Vec::new()
            },
            exit,
        };
        self.runs.push(run);
        self.moves.clear();
        (self.timed, self.instructions, self.at_last_move) = (0, 0, 0);
    }

    fn lost(&mut self) {
        self.follows_loss = true;
        if let Some(run) = self.runs.last_mut() {
            run.precedes_loss = true;
        }
    }
}
