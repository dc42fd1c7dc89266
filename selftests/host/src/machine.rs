// SPDX-License-Identifier: GPL-2.0

//! The driver's logic on a simulated machine, with the design's invariants checked at each move.
//!
//! Each CPU is a coroutine, so the logic's own spin loops run as they do in the kernel. The machine
//! decides nothing: its user picks the next [`Move`], and lets time pass when there is none.

mod check;
mod cpu;
mod device;
mod driver;
mod duty;
mod etr;
mod finish;
mod frames;
mod ledger;
mod packet;
mod queue;
mod records;
mod setup;
pub mod shared;
mod stacks;
mod step;
mod task;
mod trbe;
mod world;

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
};

use corosensei::Coroutine;

use self::{
    cpu::{Pause, ThisCpu},
    driver::Driver,
    duty::Duty,
    world::World,
};
pub use self::{
    finish::Ending,
    setup::{Board, Mode, Setup},
    step::{run, Step, NO_TICKS},
};
use crate::{
    logic::{primitives::Advice, stats::Stats, time::Nanos},
    MICROSECOND,
};

/// The most trace that is sent between two looks at the watermark interrupt.
const SLICE_BYTES: u64 = 512;

/// How far restless tasks may get ahead of an ETR's rate, as the FIFOs on its bus would let them.
const MAX_OVERDRAFT: u64 = 1024 * MICROSECOND;

/// The least trace that a busy task sends at once, so that changes of ID take a bounded share.
const BURST_BYTES: u64 = 16;

/// A CPU runs up to its next pause.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub cpu: usize,
    /// What it enters the kernel for, unless it is there already.
    duty: Option<Duty>,
}

pub struct Machine {
    world: Rc<RefCell<World>>,
    driver: Rc<Driver>,
    cpus: Vec<Coroutine<Option<Duty>, Pause, ()>>,
    pauses: Vec<Pause>,
    neglected_since: Option<Nanos>,
    /// The moves since time last passed.
    moves_at_once: usize,
    /// What restless tasks have sent ahead of an ETR's rate, in the unit of a CPU's credit.
    overdraft: u64,
    /// Whether any CPU has moved since all were last checked at rest.
    driver_ran: bool,
}

impl Machine {
    pub fn new(setup: Setup) -> Self {
        let cpus = setup.cpus;
        let world = Rc::new(RefCell::new(World::new(setup)));
        let driver = Rc::new(Driver::probe(&world));
        let boot = |id| {
            let (world, driver) = (world.clone(), driver.clone());
            Coroutine::with_stack(stacks::take(), move |yielder, mut next| {
                let (world, driver) = (&world, &*driver);
                let cpu = ThisCpu {
                    id,
                    world,
                    driver,
                    yielder,
                };
                while let Some(duty) = next {
                    cpu.perform(duty);
                    next = yielder.suspend(Pause::Done);
                }
            })
        };
        Self {
            cpus: (0..cpus).map(boot).collect(),
            pauses: vec![Pause::Done; cpus],
            neglected_since: None,
            moves_at_once: 0,
            overdraft: 0,
            driver_ran: false,
            world,
            driver,
        }
    }

    pub fn now(&self) -> Nanos {
        self.world().now()
    }

    pub fn setup(&self) -> Setup {
        self.world().setup.clone()
    }

    pub fn stats(&self) -> Stats {
        self.driver.stats()
    }

    /// Returns whether nothing has happened that would excuse a loss.
    pub fn is_promised_complete(&self) -> bool {
        self.world().promised
    }

    /// Returns how often `cpu` has entered the kernel.
    pub fn entries(&self, cpu: usize) -> usize {
        self.world().cores[cpu].entries
    }

    /// Returns the most that a CPU has copied with interrupts off.
    pub fn longest_copy(&self) -> usize {
        self.world().longest_copy
    }

    pub fn log(&self) -> Vec<Advice> {
        self.world().log.clone()
    }

    pub fn head(&self, ring: usize) -> usize {
        self.world().rings[ring].head()
    }

    /// Returns how many records perf's data rings have had no room for.
    pub fn lost_records(&self) -> usize {
        (self.world().data_rings.iter().map(|ring| ring.lost_records)).sum()
    }

    /// Returns how often tasks have gone to sleep on a ring.
    pub fn sleeps(&self) -> u64 {
        self.world().sleeps
    }

    /// Returns whether `task` is in the wait loop.
    pub fn is_waiting(&self, task: usize) -> bool {
        self.world().tasks[task].is_waiting
    }

    pub fn is_reader_awake(&self) -> bool {
        self.world().is_reader_awake()
    }

    /// Returns whether no CPU is in the kernel.
    pub fn is_at_rest(&self) -> bool {
        self.pauses.iter().all(|pause| *pause == Pause::Done)
    }

    /// Returns whether a CPU is waiting for hardware or for a copy.
    pub fn is_switching(&self) -> bool {
        let is_busy = |pause: &Pause| matches!(*pause, Pause::Until(time) if time > self.now());
        self.pauses.iter().any(is_busy)
    }

    /// Lists the moves that can be made now.
    pub fn moves(&self) -> Vec<Move> {
        let world = self.world();
        let mut moves = Vec::new();
        for (cpu, pause) in self.pauses.iter().enumerate() {
            if let (Pause::Done, duty @ Some(_)) = (pause, world.nmi(cpu)) {
                moves.push(Move { cpu, duty });
            }
            let can_go_on = match *pause {
                Pause::Done if world.now() < world.cores[cpu].absent_until => false,
                Pause::Done => {
                    let interrupt = world.interrupt(cpu);
                    // A chore that takes time must not keep a pending interrupt waiting.
                    let may_go_first = |_: &Duty| interrupt.is_none() || world.setup.slowness == 0;
                    let duties = [interrupt, world.chore(cpu).filter(may_go_first)].into_iter();
                    moves.extend(
                        duties
                            .filter(Option::is_some)
                            .map(|duty| Move { cpu, duty }),
                    );
                    false
                }
                Pause::Lock(rank) => world.lock_owners[rank as usize].is_none(),
                Pause::Until(time) => time <= world.now(),
                Pause::Spin(ref word, value, until) => word.get() != value || until <= world.now(),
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
        self.resume(cpu, duty);
        self.moves_at_once += 1;
        let mut world = self.world.borrow_mut();
        for cpu in 0..self.cpus.len() {
            let may_run = world.setup.restless && self.overdraft < MAX_OVERDRAFT;
            if may_run && self.is_in_user_mode(&world, cpu) {
                world.execute(cpu, 1, false);
                if matches!(world.setup.board, Board::Etr { .. }) {
                    // Each brings a change of ID.
                    self.overdraft += 2 * packet::SIZE as u64 * MICROSECOND;
                }
            }
        }
        if world.setup.prompt_reader && world.is_reader_awake() {
            world.read_all();
        }
        drop(world);
        self.check();
    }

    /// Lets time pass until something happens, or until `limit`.
    pub fn pass_time(&mut self, limit: Nanos) {
        let mut world = self.world.borrow_mut();
        let has_work = |task: usize| world.tasks[task].work > 0;
        let busy: Vec<_> = (0..self.cpus.len())
            .filter(|&cpu| world.cores[cpu].current.is_some_and(has_work))
            .filter(|&cpu| self.is_in_user_mode(&world, cpu))
            .collect();
        let mut time = self.next_event(&world).min(limit) - world.now();
        if !busy.is_empty() {
            time = time.min(SLICE_BYTES * MICROSECOND / world.setup.rate);
            let credit = time * world.setup.rate - self.repayment(time, world.setup.rate);
            let share = match world.setup.board {
                // The rate is that of formatted trace, of which up to an eighth is framing.
                Board::Etr { .. } => credit * 7 / 8 / busy.len() as u64,
                Board::Trbe { .. } => credit,
            };
            for cpu in busy {
                let core = &mut world.cores[cpu];
                let (credit, burst) = (core.credit + share, BURST_BYTES * MICROSECOND);
                core.credit = credit % burst;
                let packets = (credit / burst * BURST_BYTES) as usize / packet::SIZE;
                let packets = packets.min(world.task(cpu).work);
                world.task(cpu).work -= packets;
                world.execute(cpu, packets, false);
            }
        }
        self.overdraft -= self.repayment(time, world.setup.rate);
        world.pass(time);
        drop(world);
        self.moves_at_once = 0;
        self.check();
    }

    /// It takes at most half of the rate, so that the tasks still get through their work.
    fn repayment(&self, time: Nanos, rate: u64) -> u64 {
        self.overdraft.min(time.saturating_mul(rate) / 2)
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

    fn resume(&mut self, cpu: usize, duty: Option<Duty>) {
        self.pauses[cpu] = self.cpus[cpu].resume(duty).as_yield().unwrap();
        self.driver_ran = true;
    }

    fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    fn is_in_user_mode(&self, world: &World, cpu: usize) -> bool {
        let core = &world.cores[cpu];
        (self.pauses[cpu] == Pause::Done && core.current.is_some())
            && (core.is_back(world.now()) && world.chore(cpu).is_none())
    }

    fn next_event(&self, world: &World) -> Nanos {
        let now = world.now();
        let mut next = Nanos::MAX;
        let mut note = |time: Nanos| next = if time > now { next.min(time) } else { next };
        for (core, pause) in world.cores.iter().zip(&self.pauses) {
            for time in [core.timer, core.ipi, core.drains_at] {
                note(time.unwrap_or(0));
            }
            note(core.deaf_until);
            note(core.absent_until);
            note(core.spins_until);
            note(core.throttled_until);
            match *pause {
                Pause::Until(time) | Pause::Spin(.., time) => note(time),
                Pause::Done | Pause::Lock(_) => {}
            }
        }
        note(world.watcher_timer.map_or(0, |(_, expiry)| expiry));
        note(world.lines.lost_until);
        next
    }
}

impl Drop for Machine {
    /// Returning is much cheaper than the unwinding with which a coroutine is dropped.
    fn drop(&mut self) {
        for (mut cpu, pause) in self.cpus.drain(..).zip(&self.pauses) {
            if *pause == Pause::Done && !cpu.done() {
                cpu.resume(None);
                stacks::give_back(cpu.into_stack());
            }
        }
    }
}
