// SPDX-License-Identifier: GPL-2.0

//! The logic's state for a board, and the ways into it.

use std::{cell::RefCell, rc::Rc};

use super::{
    cpu::ThisCpu,
    etr,
    queue::Queue,
    setup::Board,
    shared::{Lock, Rank, Simulated},
    task::Wait,
    trbe,
    world::World,
};
use crate::logic::{
    context::Controls,
    session::Session,
    settings::Settings,
    sink::Sink,
    stats::Stats,
    stream::{Stop, Stream},
    throttle::Waiter,
    watcher::{Watch, Watcher},
};

/// A CPU's end of either kind of sink.
pub trait End: for<'a> Sink<ThisCpu<'a>> {
    /// Takes it through a power-down of `cpu`, whose source is not running.
    fn power_cycle(&mut self, _cpu: &ThisCpu<'_>) {}
}

/// A stream into either kind of sink.
pub trait AnyStream {
    fn start(&mut self, cpu: &ThisCpu<'_>);
    fn stop(&mut self, cpu: &ThisCpu<'_>, why: Stop);
    fn poll(&mut self, cpu: &ThisCpu<'_>);
    fn task_arrived(&mut self, cpu: &ThisCpu<'_>);
    fn interrupt(&mut self, cpu: &ThisCpu<'_>);
    fn peek(&mut self, cpu: &ThisCpu<'_>, waiter: &mut Waiter) -> bool;
    fn power_down(&mut self, cpu: &ThisCpu<'_>);
    fn power_up(&mut self, cpu: &ThisCpu<'_>);
    fn power_up_soon(&mut self, cpu: &ThisCpu<'_>);
    fn power_cycle(&mut self, cpu: &ThisCpu<'_>);
}

impl<S: End> AnyStream for Stream<S> {
    fn start(&mut self, cpu: &ThisCpu<'_>) {
        Stream::start(self, cpu);
    }

    fn stop(&mut self, cpu: &ThisCpu<'_>, why: Stop) {
        Stream::stop(self, cpu, why);
    }

    fn poll(&mut self, cpu: &ThisCpu<'_>) {
        Stream::poll(self, cpu);
    }

    fn task_arrived(&mut self, cpu: &ThisCpu<'_>) {
        Stream::task_arrived(self, cpu);
    }

    fn interrupt(&mut self, cpu: &ThisCpu<'_>) {
        Stream::interrupt(self, cpu);
    }

    fn peek(&mut self, cpu: &ThisCpu<'_>, waiter: &mut Waiter) -> bool {
        waiter.peek(cpu, self, &cpu.driver.session)
    }

    fn power_down(&mut self, cpu: &ThisCpu<'_>) {
        Stream::power_down(self, cpu);
    }

    fn power_up(&mut self, cpu: &ThisCpu<'_>) {
        Stream::power_up(self, cpu);
    }

    fn power_up_soon(&mut self, cpu: &ThisCpu<'_>) {
        Stream::power_up_soon(self, cpu);
    }

    fn power_cycle(&mut self, cpu: &ThisCpu<'_>) {
        self.sink.power_cycle(cpu);
    }
}

pub struct Driver {
    pub streams: Vec<RefCell<Box<dyn AnyStream>>>,
    /// For each sink.
    pub controls: Vec<Lock<Controls>>,
    pub session: Session<Simulated>,
    /// For each ring.
    pub queues: Vec<Queue>,
    pub watcher: RefCell<Watcher>,
    /// For each task, its way through the wait loop.
    pub waits: Vec<RefCell<Option<Wait>>>,
}

impl Driver {
    pub fn probe(world: &Rc<RefCell<World>>) -> Self {
        let setup = world.borrow().setup.clone();
        let controls = |_| {
            let settings = Settings::new(setup.max_rate as u32);
            let stats = Stats::default();
            Lock::new(Rank::Controls, Controls { settings, stats })
        };
        let queue = |ring| Queue {
            ring,
            watch: Watch::new(),
            world: world.clone(),
        };
        let streams = match setup.board {
            Board::Etr { .. } => streams(etr::probe(world)),
            Board::Trbe { .. } => streams((0..setup.cpus).map(|cpu| trbe::probe(world, cpu))),
        };
        Self {
            streams,
            controls: (0..setup.sinks()).map(controls).collect(),
            session: Session::new(),
            queues: (0..setup.rings()).map(queue).collect(),
            watcher: RefCell::default(),
            waits: (0..setup.tasks).map(|_| RefCell::default()).collect(),
        }
    }

    /// Returns the sum of the sinks' counters.
    pub fn stats(&self) -> Stats {
        let each = self.controls.iter().map(|lock| lock.data.borrow().stats);
        each.reduce(sum).unwrap_or_default()
    }
}

fn streams(ends: impl Iterator<Item = impl End + 'static>) -> Vec<RefCell<Box<dyn AnyStream>>> {
    ends.map(|end| RefCell::new(Box::new(Stream::new(end)) as Box<dyn AnyStream>))
        .collect()
}

pub fn sum(a: Stats, b: Stats) -> Stats {
    Stats {
        bytes: a.bytes + b.bytes,
        records: a.records + b.records,
        switches: a.switches + b.switches,
        partial_records: a.partial_records + b.partial_records,
        truncated_records: a.truncated_records + b.truncated_records,
        lost_bytes: a.lost_bytes + b.lost_bytes,
        wraps: a.wraps + b.wraps,
        flush_timeouts: a.flush_timeouts + b.flush_timeouts,
        bus_errors: a.bus_errors + b.bus_errors,
        forced_switches: a.forced_switches + b.forced_switches,
        perf_throttles: a.perf_throttles + b.perf_throttles,
        suspends: a.suspends + b.suspends,
        diversions: a.diversions + b.diversions,
        internal_errors: a.internal_errors + b.internal_errors,
        throttles: a.throttles + b.throttles,
        throttled: a.throttled + b.throttled,
        throttle_timeouts: a.throttle_timeouts + b.throttle_timeouts,
        throttle_escapes: a.throttle_escapes + b.throttle_escapes,
    }
}
