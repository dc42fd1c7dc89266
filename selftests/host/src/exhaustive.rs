// SPDX-License-Identifier: GPL-2.0

//! Plays every interleaving of a small scenario, up to a number of preemptions.
//!
//! A preemption is a move of another CPU while the one that moved last could go on. The logic's
//! state cannot be copied, so each interleaving is played from the start.

mod quiesce;
mod throttle;

use std::{
    collections::VecDeque,
    panic::{catch_unwind, resume_unwind, AssertUnwindSafe},
};

use crate::{
    from_environment,
    logic::{stats::Stats, time::Nanos},
    machine::{Ending, Machine, Move, Setup, Step},
    SECOND,
};

/// The bound, unless `SLUICE_PREEMPTIONS` gives one.
const PREEMPTIONS: usize = 1;

#[derive(Clone, Copy, Debug)]
enum Cue {
    Do(Step),
    /// Once all is at rest, time passes until the first sleep ends.
    Wait,
}

struct Scenario {
    setup: Setup,
    /// Played in one order only, each step with a wait after it.
    prelude: Vec<(Step, Nanos)>,
    /// Each is played in order, against the others and the CPUs.
    scripts: Vec<Vec<Cue>>,
    ending: Ending,
}

#[derive(Clone, Copy)]
enum Choice {
    Move(Move),
    Script(usize),
    Time,
}

/// A path through the tree of choices: at each fork, the branch taken and the number of branches.
#[derive(Default)]
struct Path {
    forks: Vec<(usize, usize)>,
    depth: usize,
}

impl Path {
    fn choose(&mut self, branches: usize) -> usize {
        if self.depth == self.forks.len() {
            self.forks.push((0, branches));
        }
        let (taken, expected) = self.forks[self.depth];
        assert_eq!(branches, expected, "the machine is not deterministic");
        self.depth += 1;
        taken
    }

    /// Goes on to the next path, depth first. Returns false after the last.
    fn step(&mut self) -> bool {
        self.depth = 0;
        while let Some((taken, branches)) = self.forks.pop() {
            if taken + 1 < branches {
                self.forks.push((taken + 1, branches));
                return true;
            }
        }
        false
    }
}

impl Scenario {
    /// Returns the counters at the end of each interleaving, before the ending.
    fn explore(&self) -> Vec<Stats> {
        let bound = from_environment("SLUICE_PREEMPTIONS").unwrap_or(PREEMPTIONS);
        let (mut path, mut outcomes) = (Path::default(), Vec::new());
        loop {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.play(&mut path, bound, false)));
            outcomes.push(outcome.unwrap_or_else(|failure| {
                path.depth = 0;
                self.play(&mut path, bound, true);
                resume_unwind(failure)
            }));
            if !path.step() {
                println!("{} interleavings", outcomes.len());
                return outcomes;
            }
        }
    }

    fn play(&self, path: &mut Path, mut preemptions: usize, narrate: bool) -> Stats {
        let mut machine = Machine::new(Setup {
            narrate,
            ..self.setup.clone()
        });
        machine.play(&self.prelude);

        let mut scripts: Vec<VecDeque<Cue>> =
            (self.scripts.iter().cloned().map(Into::into)).collect();
        let mut last = None;
        loop {
            let mut choices = choices(&machine, &scripts, last);
            choices.retain(|&(_, cost)| cost <= preemptions);
            if choices.is_empty() {
                break;
            }
            let (choice, cost) = choices[path.choose(choices.len())];
            preemptions -= cost;
            let cue = match choice {
                Choice::Move(next) => {
                    last = Some(next.cpu);
                    machine.make(next);
                    continue;
                }
                Choice::Script(index) => scripts[index].pop_front().unwrap(),
                Choice::Time => Cue::Wait,
            };
            match cue {
                Cue::Do(step) => machine.apply(step),
                Cue::Wait => machine.pass_time(machine.now() + SECOND),
            }
        }
        let stats = machine.stats();
        machine.finish(self.ending, &mut fastrand::Rng::with_seed(0));
        stats
    }
}

/// Lists what can happen next, each with the number of preemptions that it costs.
fn choices(
    machine: &Machine,
    scripts: &[VecDeque<Cue>],
    last: Option<usize>,
) -> Vec<(Choice, usize)> {
    let moves = machine.moves();
    let at_rest = moves.is_empty() && machine.is_at_rest();
    let last_can_go_on = moves.iter().any(|next| Some(next.cpu) == last);
    let cost = |next: &Move| usize::from(last_can_go_on && Some(next.cpu) != last);
    let mut choices: Vec<_> =
        (moves.iter().map(|next| (Choice::Move(*next), cost(next)))).collect();
    for (index, script) in scripts.iter().enumerate() {
        match script.front() {
            Some(Cue::Do(_)) => choices.push((Choice::Script(index), usize::from(last_can_go_on))),
            Some(Cue::Wait) if at_rest => choices.push((Choice::Script(index), 0)),
            _ => {}
        }
    }
    if moves.is_empty() && !at_rest {
        choices.push((Choice::Time, 0));
    } else if machine.is_switching() {
        // The lock's holder may be done before a CPU that could move does so.
        choices.push((Choice::Time, 1));
    }
    choices
}

/// Returns the different values of one counter among `outcomes`, in order.
fn values(outcomes: &[Stats], counter: fn(&Stats) -> u64) -> Vec<u64> {
    let values: std::collections::BTreeSet<_> = outcomes.iter().map(counter).collect();
    values.into_iter().collect()
}
