// SPDX-License-Identifier: GPL-2.0

//! The driver's `Drain` on a simulated machine, with the design's invariants checked at each move.
//!
//! Each CPU is a coroutine, so the logic's own spin loops run as they do in the kernel. The machine
//! decides nothing: its user picks the next [`Move`], and lets time pass when there is none.

mod check;
mod cpu;
mod device;
mod duty;
mod etr;
mod finish;
mod frames;
mod ledger;
mod packet;
mod setup;
mod sinks;
mod step;
mod task;
mod trbe;
mod world;

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
};

use corosensei::{stack::DefaultStack, Coroutine};

use self::{
    cpu::{Pause, ThisCpu},
    device::Driver,
    duty::Duty,
    etr::EtrDriver,
    sinks::Counters,
    task::State,
    trbe::TrbeDriver,
    world::World,
};
pub use self::{
    finish::Ending,
    setup::{Board, Mode, Setup},
    step::{run, Step, NO_TICKS},
};
use crate::{
    logic::{drain::Drain, port::Nanos, stats::Stats},
    MICROSECOND,
};

/// The most trace that is sent between two looks at the watermark interrupt.
const SLICE_BYTES: u64 = 512;

/// The least trace that a busy task sends at once, so that changes of ID take a bounded share.
const BURST_BYTES: u64 = 16;

/// How often a spinning CPU looks at the clock.
const SPIN: Nanos = 20 * MICROSECOND;

thread_local! {
    /// Stacks for the next machine, since mapping one takes longer than a short schedule.
    static STACKS: RefCell<Vec<DefaultStack>> = RefCell::default();
}

/// A CPU runs up to its next pause.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub cpu: usize,
    /// What it enters the kernel for, unless it is there already.
    duty: Option<Duty>,
}

pub struct Machine {
    world: Rc<RefCell<World>>,
    sinks: Rc<dyn Counters>,
    cpus: Vec<Coroutine<Option<Duty>, Pause, ()>>,
    pauses: Vec<Pause>,
    neglected_since: Option<Nanos>,
    /// The moves since time last passed.
    moves_at_once: usize,
    /// Whether any CPU has moved since all were last checked at rest.
    driver_ran: bool,
}

impl Machine {
    pub fn new(setup: Setup) -> Self {
        match setup.board {
            Board::Etr { .. } => Self::boot::<EtrDriver>(setup),
            Board::Trbe { .. } => Self::boot::<TrbeDriver>(setup),
        }
    }

    fn boot<D: Driver>(setup: Setup) -> Self {
        let (cpus, sinks, board) = (setup.cpus, setup.sinks(), setup.board);
        let world = Rc::new(RefCell::new(World::new(setup)));
        let probe = |index| {
            let mut sink = Drain::new(D::probe(&world, index), vec![None; cpus / sinks]);
            sink.begin_recording(board.has_interrupt());
            RefCell::new(sink)
        };
        let sinks: Rc<Vec<_>> = Rc::new((0..sinks).map(probe).collect());
        let boot = |id| {
            let sink = world.borrow().setup.sink_of(id);
            let (world, sinks) = (world.clone(), sinks.clone());
            let stack = STACKS.with_borrow_mut(Vec::pop).unwrap_or_default();
            Coroutine::with_stack(stack, move |yielder, mut next| {
                while let Some(duty) = next {
                    let (world, sinks) = (&world, &sinks[..]);
                    ThisCpu {
                        id,
                        sink,
                        world,
                        sinks,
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
            moves_at_once: 0,
            driver_ran: false,
            world,
            sinks,
        }
    }

    pub fn now(&self) -> Nanos {
        self.world().now()
    }

    pub fn setup(&self) -> Setup {
        self.world().setup.clone()
    }

    pub fn stats(&self) -> Stats {
        self.sinks.total()
    }

    /// Returns whether nothing has happened that would excuse a loss.
    pub fn is_promised_complete(&self) -> bool {
        self.world().promised
    }

    /// Returns how often `cpu` has entered the kernel.
    pub fn entries(&self, cpu: usize) -> usize {
        self.world().cores[cpu].entries
    }

    pub fn head(&self, ring: usize) -> usize {
        self.world().rings[ring].head()
    }

    pub fn is_reader_awake(&self) -> bool {
        self.world().is_reader_awake()
    }

    /// Returns whether no CPU is in the kernel.
    pub fn is_at_rest(&self) -> bool {
        self.pauses.iter().all(|&pause| pause == Pause::Done)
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
        for (cpu, &pause) in self.pauses.iter().enumerate() {
            let can_go_on = match pause {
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
                Pause::Lock(sink) => world.sinks[sink].lock_owner.is_none(),
                Pause::Until(time) => time <= world.now(),
                Pause::Spin(seen) => seen != world.sinks[world.setup.sink_of(cpu)].posted,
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
        let mut world = self.world();
        for cpu in 0..self.cpus.len() {
            if world.setup.restless && self.is_in_user_mode(&world, cpu) {
                world.execute(cpu, 1, false);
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
        let mut world = self.world();
        let has_work = |task: usize| world.tasks[task].work > 0;
        let busy: Vec<_> = (0..self.cpus.len())
            .filter(|&cpu| world.cores[cpu].current.is_some_and(has_work))
            .filter(|&cpu| self.is_in_user_mode(&world, cpu))
            .collect();
        let mut time = self.next_event(&world).min(limit) - world.now();
        if !busy.is_empty() {
            time = time.min(SLICE_BYTES * MICROSECOND / world.setup.rate);
            let credit = time * world.setup.rate;
            let share = match world.setup.board {
                // The rate is that of formatted trace, of which up to an eighth is framing.
                Board::Etr { .. } => credit * 7 / 8 / busy.len() as u64,
                Board::Trbe { .. } => credit,
            };
            for cpu in busy {
                let core = &mut world.cores[cpu];
                let (credit, burst) = (core.credit + share, BURST_BYTES * MICROSECOND);
                (core.credit, core.address) = (credit % burst, core.address + 1);
                let packets = (credit / burst * BURST_BYTES) as usize / packet::SIZE;
                let packets = packets.min(world.task(cpu).work);
                world.task(cpu).work -= packets;
                world.execute(cpu, packets, false);
            }
        }
        world.pass(time);
        drop(world);
        self.moves_at_once = 0;

        // A look at the clock changes nothing for the other CPUs, so its order is no choice.
        for cpu in 0..self.pauses.len() {
            if self.pauses[cpu] == Pause::Spin(self.world().sink(cpu).posted) {
                self.resume(cpu, None);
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
            for time in [core.timer, core.kick, core.drains_at] {
                note(time.unwrap_or(0));
            }
            note(core.deaf_until);
            note(core.absent_until);
            note(core.spins_until);
            match *pause {
                Pause::Until(time) => note(time),
                Pause::Spin(_) => note(now + SPIN),
                Pause::Done | Pause::Lock(_) => {}
            }
        }
        for task in &world.tasks {
            if let State::Napping(until) = task.state {
                note(until);
            }
        }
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
                STACKS.with_borrow_mut(|stacks| stacks.push(cpu.into_stack()));
            }
        }
    }
}
