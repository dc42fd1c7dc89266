// SPDX-License-Identifier: GPL-2.0

//! The driver's `Drain` on a simulated machine, with the design's invariants checked at each move.
//!
//! Each CPU is a coroutine, so the logic's own spin loops run as they do in the kernel. The machine
//! decides nothing: its user picks the next [`Move`], and lets time pass when there is none.

mod check;
mod cpu;
mod duty;
mod finish;
mod ledger;
mod packet;
mod setup;
mod step;
mod task;
mod world;

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
};

use corosensei::Coroutine;

use self::{
    cpu::{Pause, Sink, ThisCpu},
    duty::Duty,
    task::State,
    world::World,
};
pub use self::{
    finish::Ending,
    setup::{Mode, Setup},
    step::Step,
};
use crate::{
    hardware::Port,
    logic::{drain::Drain, port::Nanos, stats::Stats},
    MICROSECOND,
};

/// The most trace that is sent between two looks at the watermark interrupt.
const SLICE_BYTES: u64 = 512;

/// How often a spinning CPU looks at the clock.
const SPIN: Nanos = 20 * MICROSECOND;

/// A CPU runs up to its next pause.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub cpu: usize,
    /// What it enters the kernel for, unless it is there already.
    duty: Option<Duty>,
}

pub struct Machine {
    world: Rc<RefCell<World>>,
    sink: Rc<RefCell<Sink>>,
    cpus: Vec<Coroutine<Option<Duty>, Pause, ()>>,
    pauses: Vec<Pause>,
    neglected_since: Option<Nanos>,
}

impl Machine {
    pub fn new(setup: Setup) -> Self {
        let (cpus, has_interrupt) = (setup.cpus, setup.has_interrupt);
        let world = Rc::new(RefCell::new(World::new(setup)));
        let mut sink = Drain::new(Port(world.clone()).into_etr(), vec![None; cpus]);
        sink.begin_recording(has_interrupt);
        let sink = Rc::new(RefCell::new(sink));
        let boot = |id| {
            let (world, sink) = (world.clone(), sink.clone());
            Coroutine::new(move |yielder, mut next| {
                while let Some(duty) = next {
                    let (world, sink) = (&world, &*sink);
                    ThisCpu {
                        id,
                        world,
                        sink,
                        yielder,
                    }
                    .perform(duty);
                    next = yielder.suspend(Pause::Done);
                }
            })
        };
        Self {
            cpus: (0..cpus).map(boot).collect(),
            pauses: vec![Pause::Done; cpus],
            neglected_since: None,
            world,
            sink,
        }
    }

    pub fn now(&self) -> Nanos {
        self.world().now()
    }

    pub fn stats(&self) -> Stats {
        self.sink.borrow().stats()
    }

    /// Returns whether nothing has happened that would excuse a loss.
    pub fn is_promised_complete(&self) -> bool {
        self.world().promised
    }

    /// Returns whether no CPU is in the kernel.
    pub fn is_at_rest(&self) -> bool {
        self.pauses.iter().all(|&pause| pause == Pause::Done)
    }

    /// Returns whether a CPU is waiting for the ETR or for a copy.
    pub fn is_switching(&self) -> bool {
        let is_busy = |pause: &Pause| matches!(*pause, Pause::Until(time) if time > self.now());
        self.pauses.iter().any(is_busy)
    }

    /// Lists the moves that can be made now.
    pub fn moves(&self) -> Vec<Move> {
        let world = self.world();
        let mut moves = Vec::new();
        for (cpu, &pause) in self.pauses.iter().enumerate() {
            let can_go_on = match pause {
                Pause::Done if world.now() < world.cores[cpu].absent_until => false,
                Pause::Done => {
                    let duties = [world.interrupt(cpu), world.chore(cpu)].into_iter();
                    moves.extend(
                        duties
                            .filter(Option::is_some)
                            .map(|duty| Move { cpu, duty }),
                    );
                    false
                }
                Pause::Lock => world.lock_owner.is_none(),
                Pause::Until(time) => time <= world.now(),
                Pause::Spin(seen) => seen != world.posted,
            };
            if can_go_on {
                moves.push(Move { cpu, duty: None });
            }
        }
        moves
    }

    pub fn make(&mut self, Move { cpu, duty }: Move) {
        match duty {
            Some(duty) => self
                .world()
                .narrate(format_args!("CPU {cpu} enters for {duty:?}")),
            None => self.world().narrate(format_args!(
                "CPU {cpu} goes on from {:?}",
                self.pauses[cpu]
            )),
        }
        self.pauses[cpu] = self.cpus[cpu].resume(duty).as_yield().unwrap();
        if self.world().setup.restless {
            for cpu in self.in_user_mode() {
                self.world().execute(cpu, 1, false);
            }
        }
        let mut world = self.world();
        if world.setup.prompt_reader && world.is_reader_awake() {
            world.read_all();
        }
        drop(world);
        self.check();
    }

    /// Lets time pass until something happens, or until `limit`.
    pub fn pass_time(&mut self, limit: Nanos) {
        let mut busy = self.in_user_mode();
        let mut world = self.world();
        busy.retain(|&cpu| world.task(cpu).work > 0);
        let mut time = self.next_event(&world).min(limit) - world.now();
        if !busy.is_empty() {
            time = time.min(SLICE_BYTES * MICROSECOND / world.setup.rate);
            let bytes = (time * world.setup.rate / MICROSECOND) as usize;
            // The rate is that of formatted trace, of which up to an eighth is framing.
            let share = bytes * 7 / 8 / packet::SIZE / busy.len();
            for cpu in busy {
                let packets = share.min(world.task(cpu).work);
                world.task(cpu).work -= packets;
                world.execute(cpu, packets, false);
            }
        }
        world.hardware.pass(time);
        let now = world.now();
        world.wake_tasks(now);
        (0..self.cpus.len()).for_each(|cpu| world.drain_source(cpu, now));
        drop(world);

        // A look at the clock changes nothing for the other CPUs, so its order is no choice.
        for cpu in 0..self.pauses.len() {
            if self.pauses[cpu] == Pause::Spin(self.world().posted) {
                self.pauses[cpu] = self.cpus[cpu].resume(None).as_yield().unwrap();
            }
        }
        self.check();
    }

    /// Runs for `time`, with the moves in the order that `order` draws.
    pub fn run(&mut self, time: Nanos, order: &mut fastrand::Rng) {
        let end = self.now() + time;
        while self.advance(end, order) {}
    }

    /// Makes one move, or else lets time pass. Returns false if neither is possible before `end`.
    pub fn advance(&mut self, end: Nanos, order: &mut fastrand::Rng) -> bool {
        match order.choice(self.moves()) {
            Some(next) => self.make(next),
            None if self.now() < end => self.pass_time(end),
            None => return false,
        }
        true
    }

    fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    fn in_user_mode(&self) -> Vec<usize> {
        let world = self.world();
        (0..self.pauses.len())
            .filter(|&cpu| self.pauses[cpu] == Pause::Done && world.cores[cpu].current.is_some())
            .filter(|&cpu| world.cores[cpu].is_back(world.now()) && world.chore(cpu).is_none())
            .collect()
    }

    fn next_event(&self, world: &World) -> Nanos {
        let now = world.now();
        let pauses = self.pauses.iter().filter_map(|pause| match pause {
            Pause::Until(time) => Some(*time),
            Pause::Spin(_) => Some(now + SPIN),
            Pause::Done | Pause::Lock => None,
        });
        let naps = world.tasks.iter().filter_map(|task| match task.state {
            State::Napping(until) => Some(until),
            State::Blocked | State::Runnable => None,
        });
        (world.cores.iter())
            .flat_map(|core| [core.timer, core.kick, core.drains_at])
            .flatten()
            .chain((world.cores.iter()).flat_map(|core| [core.deaf_until, core.absent_until]))
            .chain([world.line.lost_until])
            .chain(pauses.chain(naps))
            .filter(|&time| time > now)
            .min()
            .unwrap_or(Nanos::MAX)
    }
}

impl Drop for Machine {
    /// Returning is much cheaper than the unwinding with which a coroutine is dropped.
    fn drop(&mut self) {
        for (cpu, pause) in self.cpus.iter_mut().zip(&self.pauses) {
            if *pause == Pause::Done && !cpu.done() {
                cpu.resume(None);
            }
        }
    }
}
