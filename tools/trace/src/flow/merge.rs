// SPDX-License-Identifier: GPL-2.0

//! Puts the runs of all sources in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;
use std::vec;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::runs::{Decoded, Run};

pub enum Step<'a> {
    Run(Run<'a>),
    /// This sink has lost trace between this and its next run.
    Gap(u32),
}

/// It holds at most one piece of each source.
#[derive(Default)]
pub struct Merge<'a> {
    pieces: FxHashMap<u32, vec::IntoIter<Run<'a>>>,
    /// For each of those, the stamp of its next run, its turn among equals, and its source.
    heads: BinaryHeap<Reverse<(u64, u64, u32)>>,
    added: u64,
}

impl<'a> Merge<'a> {
    /// Gives `visit` what comes before `decoded`.
    pub fn add(
        &mut self,
        decoded: Decoded<'a>,
        visit: &mut impl FnMut(Step<'a>) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let (stamp, source) = match decoded {
            Decoded::Piece { source, stamp, .. } => (stamp, Some(source)),
            Decoded::Gap { stamp, .. } => (stamp, None),
        };
        while self.heads.peek().is_some_and(|head| head.0 .0 <= stamp)
            || source.is_some_and(|source| self.pieces.contains_key(&source))
        {
            if self.take_next(visit)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        match decoded {
            Decoded::Gap { sink, .. } => return visit(Step::Gap(sink)),
            Decoded::Piece { source, runs, .. } => {
                if let Some(first) = runs.first() {
                    self.heads.push(Reverse((first.stamp, self.added, source)));
                    self.pieces.insert(source, runs.into_iter());
                    self.added += 1;
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Gives it the rest.
    pub fn finish(
        &mut self,
        visit: &mut impl FnMut(Step<'a>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        while !self.heads.is_empty() && self.take_next(visit)?.is_continue() {}
        Ok(())
    }

    fn take_next(
        &mut self,
        visit: &mut impl FnMut(Step<'a>) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let run = self.heads.pop().and_then(|Reverse((_, turn, source))| {
            let runs = self.pieces.get_mut(&source)?;
            let run = runs.next();
            match runs.as_slice().first() {
                Some(next) => self.heads.push(Reverse((next.stamp, turn, source))),
                None => drop(self.pieces.remove(&source)),
            }
            run.filter(|run| !run.moves.is_empty())
        });
        run.map_or(Ok(ControlFlow::Continue(())), |run| visit(Step::Run(run)))
    }
}
