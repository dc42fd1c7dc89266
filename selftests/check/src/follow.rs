// SPDX-License-Identifier: GPL-2.0

//! Places one walker's decoded instructions on its path.
//!
//! The stream is cut into segments wherever perf shows that the trace may have broken off. A
//! segment must be one unbroken stretch of the path. Its first whole step says which; a segment
//! too short to hold one must continue its predecessor, lead into its successor or fit into a gap.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::path::WalkPath;

/// How far into a gap to look for a short segment. It has few bits of its own, so a true one
/// fits much sooner.
const SEARCH_STEPS: u64 = 1 << 16;

/// An unbroken stretch of the path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub start: u64,
    pub end: u64,
    pub first_cpu: u32,
    pub last_cpu: u32,
}

/// How one walker's decode compares with its path. Ranges are positions on the path.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    pub tid: i32,
    pub executed: u64,
    /// What was executed but not decoded, in order.
    pub gaps: Vec<Range<u64>>,
    /// The stretches whose place is certain, in order.
    pub runs: Vec<Run>,
    /// Instructions decoded that did not run there, or were decoded twice.
    pub invented: u64,
    /// Places where the decode jumps along the path with no sign of a discontinuity.
    pub splices: u64,
    /// Places where the decode goes back along the path.
    pub reorderings: u64,
    /// The position that the decode had reached at the first of these three faults.
    pub first_fault: Option<u64>,
}

impl Coverage {
    pub fn missing(&self) -> u64 {
        self.gaps.iter().map(|gap| gap.end - gap.start).sum()
    }

    /// From the first to the last instruction whose place is certain.
    pub fn extent(&self) -> Option<Range<u64>> {
        Some(self.runs.first()?.start..self.runs.iter().map(|run| run.end).max()?)
    }

    /// The CPUs on which the decode breaks off before `gap` and goes on after it.
    pub fn cpus_around(&self, gap: &Range<u64>) -> [Option<u32>; 2] {
        let (before, after) =
            (self.runs).split_at(self.runs.partition_point(|run| run.start < gap.end));
        [
            before.last().map(|run| run.last_cpu),
            after.first().map(|run| run.first_cpu),
        ]
    }

    /// Whether any of `positions` was decoded.
    pub fn has_any(&self, positions: Range<u64>) -> bool {
        let covers = |gap: &Range<u64>| gap.start <= positions.start && positions.end <= gap.end;
        !self.gaps.iter().any(covers)
    }

    /// The same without any segment that was only fitted into a gap, since its place is a guess.
    pub fn has_placed(&self, positions: Range<u64>) -> bool {
        (self.runs.iter()).any(|run| run.start < positions.end && positions.start < run.end)
    }

    /// The positions at which a gap follows a stretch whose place is certain.
    pub fn breaks(&self) -> impl Iterator<Item = u64> + '_ {
        let starts = self.gaps.iter().map(|gap| gap.start);
        starts.filter(|&start| self.runs.iter().any(|run| run.end == start))
    }
}

/// A short segment that did not continue its predecessor, which ended at `after`.
struct Stray {
    after: u64,
    addresses: Vec<u64>,
}

pub struct Follower {
    path: WalkPath,
    /// Stretches decoded so far, in the order of the decode.
    runs: Vec<Run>,
    /// The CPU of the current segment.
    cpu: u32,
    /// Whether the current segment is the end of the last run. If not, it is in `unplaced`.
    placed: bool,
    in_handler: bool,
    unplaced: VecDeque<u64>,
    strays: Vec<Stray>,
    coverage: Coverage,
}

impl Follower {
    pub fn new(tid: i32, path: WalkPath) -> Self {
        Self {
            path,
            runs: Vec::new(),
            cpu: 0,
            placed: false,
            in_handler: false,
            unplaced: VecDeque::new(),
            strays: Vec::new(),
            coverage: Coverage {
                tid,
                executed: path.executed(),
                ..Coverage::default()
            },
        }
    }

    /// Takes an instruction of the walk.
    pub fn step_to(&mut self, address: u64, cpu: u32) {
        self.cpu = cpu;
        // A handler returns through the kernel.
        if std::mem::take(&mut self.in_handler) {
            self.invent(1, self.cursor());
        }
        if self.placed {
            let cursor = self.cursor();
            if self.path.address(cursor) == Some(address) {
                return self.extend(cursor..cursor + 1);
            }
            self.coverage.splices += 1;
            self.note_fault(cursor);
            self.placed = false;
        }
        self.unplaced.push_back(address);
        self.place_by_last_step();
    }

    /// Takes a user instruction outside the walk. Within a round only a signal handler has those.
    pub fn step_outside(&mut self, may_start_handler: bool) {
        if self.placed && !self.path.is_between_rounds(self.cursor()) {
            self.in_handler |= may_start_handler;
            self.invent((!self.in_handler).into(), self.cursor());
        }
    }

    /// Notes that the next instruction follows kernel code.
    pub fn leave_kernel(&mut self) {
        self.in_handler = false;
    }

    /// Ends the current segment.
    pub fn break_off(&mut self) {
        (self.placed, self.in_handler) = (false, false);
        if self.unplaced.is_empty() {
            return;
        }
        let addresses: Vec<u64> = self.unplaced.drain(..).collect();
        let after = self.cursor();
        if !self.runs.is_empty() && self.path.matches(after, &addresses) {
            self.extend(after..after + addresses.len() as u64);
        } else {
            self.strays.push(Stray { after, addresses });
        }
    }

    pub fn finish(mut self) -> Coverage {
        self.break_off();
        self.find_gaps();
        for stray in std::mem::take(&mut self.strays) {
            self.fit_into_gap(&stray);
        }
        self.coverage
    }

    fn cursor(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.end)
    }

    fn note_fault(&mut self, position: u64) {
        self.coverage.first_fault.get_or_insert(position);
    }

    fn invent(&mut self, instructions: u64, position: u64) {
        if instructions > 0 {
            self.coverage.invented += instructions;
            self.note_fault(position);
        }
    }

    fn extend(&mut self, stretch: Range<u64>) {
        let cursor = self.cursor();
        match self.runs.last_mut() {
            Some(run) if run.end == stretch.start => {
                (run.end, run.last_cpu) = (stretch.end, self.cpu)
            }
            _ => {
                if stretch.start < cursor {
                    self.coverage.reorderings += 1;
                    self.note_fault(cursor);
                }
                self.runs.push(Run {
                    start: stretch.start,
                    end: stretch.end,
                    first_cpu: self.cpu,
                    last_cpu: self.cpu,
                });
            }
        }
    }

    fn place_by_last_step(&mut self) {
        let step_len = self.path.step_len() as usize;
        let Some(lead_len) = self.unplaced.len().checked_sub(step_len) else {
            return;
        };
        let (lead, step) = self.unplaced.make_contiguous().split_at(lead_len);
        if let Some(position) = self.path.locate(step) {
            let true_lead = (0..position)
                .rev()
                .zip(lead.iter().rev())
                .take_while(|&(position, &address)| self.path.address(position) == Some(address))
                .count();
            self.invent((lead_len - true_lead) as u64, self.cursor());
            let start = self.adopt_strays_before(position - true_lead as u64);
            self.extend(start..position + step_len as u64);
            self.unplaced.clear();
            self.placed = true;
        } else if lead_len >= step_len {
            // Any two steps' worth of the path holds a whole step.
            self.unplaced.pop_front();
            self.invent(1, self.cursor());
        }
    }

    /// Takes back the latest strays if they lead up to `start`, and returns where they begin.
    fn adopt_strays_before(&mut self, mut start: u64) -> u64 {
        let cursor = self.cursor();
        while let Some(stray) = self.strays.last().filter(|stray| stray.after == cursor) {
            match start.checked_sub(stray.addresses.len() as u64) {
                Some(earlier) if self.path.matches(earlier, &stray.addresses) => start = earlier,
                _ => break,
            }
            self.strays.pop();
        }
        start
    }

    fn find_gaps(&mut self) {
        let mut runs = std::mem::take(&mut self.runs);
        runs.sort_by_key(|run| run.start);
        let end = self.coverage.executed..self.coverage.executed;
        let mut reached = 0;
        for run in runs.iter().map(|run| run.start..run.end).chain([end]) {
            if run.start > reached {
                self.coverage.gaps.push(reached..run.start);
            }
            self.invent(run.end.min(reached).saturating_sub(run.start), run.start);
            reached = reached.max(run.end);
        }
        self.coverage.runs = runs;
    }

    /// Prefers a gap that the stray fills, then the gaps that follow its predecessor.
    fn fit_into_gap(&mut self, stray: &Stray) {
        let len = stray.addresses.len() as u64;
        let gaps = &self.coverage.gaps;
        let next = gaps.partition_point(|gap| gap.end <= stray.after);
        let mut candidates = (next..gaps.len()).chain((0..next).rev());
        let fit = |index: usize| {
            let gap = &gaps[index];
            let starts = gap.start..=gap.end.checked_sub(len)?;
            let mut starts = starts.take((SEARCH_STEPS * self.path.step_len()) as usize);
            Some((
                index,
                starts.find(|&start| self.path.matches(start, &stray.addresses))?,
            ))
        };
        let filled = candidates
            .clone()
            .filter(|&index| gaps[index].end - gaps[index].start == len)
            .find_map(fit);
        let Some((index, start)) = filled.or_else(|| candidates.find_map(fit)) else {
            return self.invent(len, stray.after);
        };
        let gap = gaps[index].clone();
        let rest = [gap.start..start, start + len..gap.end];
        self.coverage.gaps.splice(
            index..=index,
            rest.into_iter().filter(|gap| !gap.is_empty()),
        );
        if index != next {
            self.coverage.reorderings += 1;
            self.note_fault(stray.after);
        }
    }
}
