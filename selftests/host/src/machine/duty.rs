// SPDX-License-Identifier: GPL-2.0

//! What takes a CPU into the kernel, and how the kernel and `rust/driver` then call the logic.

use super::{
    cpu::ThisCpu,
    device::Driver,
    setup::Mode,
    task::{Keep, Stage, State, Task},
    world::World,
};
use crate::{
    cost,
    logic::{
        drain::service,
        port::{Clock, Cpu, Nanos},
    },
    MILLISECOND,
};

/// For how long a hypervisor runs something else.
const TIME_SLICE: Nanos = 10 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty {
    Timer,
    Kick,
    Watermark,
    /// perf starts or stops the event from an interrupt.
    Toggle,
    Schedule,
    /// The scheduler's exit tracepoint.
    Arrive,
    /// The next stage of a hold.
    Keep,
    /// A write to sysfs.
    Store,
    /// The CPU loses power, and comes back.
    PowerCycle,
}

impl World {
    /// Returns the interrupt that `cpu` would take now.
    pub fn interrupt(&self, cpu: usize) -> Option<Duty> {
        let core = &self.cores[cpu];
        let is_due = |time: Option<Nanos>| time.is_some_and(|time| time <= self.now());
        if self.now() < core.deaf_until {
            None
        } else if is_due(core.timer) {
            Some(Duty::Timer)
        } else if is_due(core.kick) {
            Some(Duty::Kick)
        } else if self.is_line_raised(cpu) {
            Some(Duty::Watermark)
        } else {
            (core.link != self.usable_ring(cpu)).then_some(Duty::Toggle)
        }
    }

    /// Returns what `cpu` must do before it idles or runs user code.
    pub fn chore(&self, cpu: usize) -> Option<Duty> {
        let core = &self.cores[cpu];
        if self.now() < core.spins_until {
            return None;
        }
        if cpu == 0 && !self.writes.is_empty() {
            return Some(Duty::Store);
        }
        if core.powers_down {
            return Some(Duty::PowerCycle);
        }
        let next = self.next_task(cpu).map(|next| &self.tasks[next]);
        let Some(task) = core.current.map(|task| &self.tasks[task]) else {
            return next.map(|_| Duty::Schedule);
        };
        // A task that wakes from a nap preempts one that has been running.
        let outranked = task.keep.is_none() && next.is_some_and(|next| next.keep.is_some());
        if task.state != State::Runnable || task.cpu != cpu || core.preempt.is_some() || outranked {
            Some(Duty::Schedule)
        } else if core.arriving {
            Some(Duty::Arrive)
        } else if task.ticket || task.keep.is_some() {
            Some(Duty::Keep)
        } else {
            task.traits.killed.then_some(Duty::Schedule)
        }
    }

    /// Returns the task that is waiting for `cpu`: a held one first, and otherwise each in turn.
    fn next_task(&self, cpu: usize) -> Option<usize> {
        let waits = |task: &Task| task.state == State::Runnable && task.cpu == cpu && !task.on_cpu;
        if !self.tasks.iter().any(waits) {
            return None;
        }
        let first = self.cores[cpu].current.unwrap_or(0);
        (0..self.tasks.len())
            .filter(|&index| waits(&self.tasks[index]))
            .min_by_key(|&index| (self.tasks[index].keep.is_none(), index < first))
    }

    fn usable_ring(&self, cpu: usize) -> Option<usize> {
        let ring = self.ring_for(self.cores[cpu].current?, cpu);
        ring.filter(|_| self.now() >= self.cores[cpu].throttled_until)
    }

    fn ring_for(&self, task: usize, cpu: usize) -> Option<usize> {
        let ring = self.setup.ring_of(task, cpu);
        let disabled = self.tasks[task].disabled_rings.contains(&ring);
        (!disabled && !self.rings[ring].unmapped).then_some(ring)
    }
}

impl<D: Driver> ThisCpu<'_, D> {
    pub fn perform(self, duty: Duty) {
        let start = self.now();
        {
            let mut world = self.world();
            if duty == Duty::Keep {
                world.task(self.id).keep.get_or_insert_default();
            }
            let core = &mut world.cores[self.id];
            core.entered = Some(start);
            core.entries += 1;
            core.in_interrupt = !matches!(duty, Duty::Schedule | Duty::Arrive | Duty::Keep);
            core.timer.take_if(|_| duty == Duty::Timer);
            core.kick.take_if(|_| duty == Duty::Kick);
        }
        self.spend(cost::ENTRY_OR_EXIT);
        match duty {
            Duty::Timer | Duty::Kick => self.answer(),
            Duty::Watermark => {
                self.world().sink(self.id).interrupts_in_capture += 1;
                D::interrupted(self);
            }
            Duty::Toggle => {
                let is_throttled = self.now() < self.world().cores[self.id].throttled_until;
                self.stop_event(is_throttled);
                self.start_event();
            }
            Duty::Schedule => self.schedule(),
            Duty::Arrive => self.arrive(),
            Duty::Keep => self.keep(),
            Duty::Store => self.store(),
            Duty::PowerCycle => self.power_cycle(),
        }
        // After TRUNCATED, perf stops the event before the task runs again.
        if std::mem::take(&mut self.world().cores[self.id].truncated) {
            self.stop_event(false);
        }
        self.spend(cost::ENTRY_OR_EXIT);
        let now = self.now();
        let core = &mut self.world().cores[self.id];
        core.entered = None;
        if now > start {
            core.absent_until = core.absent_until.max(now);
        }
    }

    pub fn answer(self) {
        if let Some(rest) = self.rest() {
            if self.world().cores[self.id].link.is_some() {
                { self }.arm(rest);
            }
            return;
        }
        let start = self.now();
        service(&self, &mut { self });
        if self.world().cores[self.id].slow_ticks > 0 {
            self.world().cores[self.id].slow_ticks -= 1;
            // The time is the hypervisor's, so it is no hang.
            self.world().cores[self.id].entered = None;
            self.busy_for(TIME_SLICE);
            let now = self.now();
            self.world().cores[self.id].entered = Some(now);
        }
        let end = self.now();
        self.world().cores[self.id].load.visit(start, end);
        if self.rest().is_some() {
            self.run(|sink, cpu| sink.rest_begun(cpu));
        }
    }

    pub fn mask_interrupt(self) {
        self.world().sink(self.id).masked = true;
        self.run(|sink, cpu| sink.interrupted(cpu));
    }

    fn store(self) {
        let (setting, value) = self.world().writes.pop_front().unwrap();
        let text = value.to_string();
        for sink in 0..self.sinks.len() {
            let cpu = Self { sink, ..self };
            (cpu.run(|sink, cpu| sink.set(cpu, setting, text.as_bytes()))).unwrap();
        }
    }

    /// The source's driver waits for it to go idle before it saves it.
    fn power_cycle(mut self) {
        self.world().cores[self.id].powers_down = false;
        self.pause_source();
        self.world().drain_source(self.id, Nanos::MAX);
        D::power_cycle(self);
        self.resume_source();
    }

    fn start_event(self) {
        let Some(ring) = self.world().usable_ring(self.id) else {
            return;
        };
        self.world().rings[ring].begin();
        self.world().cores[self.id].link = Some(ring);
        let ring = self.world().setup.ring();
        self.run(|sink, cpu| sink.join(cpu, ring));
        self.world().cores[self.id].enabled = true;
        self.world().start_source(self.id);
    }

    fn stop_event(self, is_throttled: bool) {
        let Some(ring) = self.world().cores[self.id].link else {
            return;
        };
        self.world().stop_source(self.id);
        self.world().cores[self.id].enabled = false;
        self.world().cores[self.id].paused = false;
        self.run(|sink, cpu| {
            if !is_throttled {
                return sink.leave(cpu);
            }
            let in_fifo = usize::from(cpu.world().cores[cpu.id].drains_at.is_some());
            cpu.world().ledger(cpu.id).break_off(cpu.id, in_fifo);
            sink.abandon(cpu);
        });
        let mut world = self.world();
        if world.rings[ring].window().is_some() {
            assert!(!is_throttled, "a transaction is left open");
            world.rings[ring].end(0);
        }
        world.cores[self.id].link = None;
    }

    fn schedule(self) {
        let mut world = self.world();
        let (previous, next) = (world.cores[self.id].current, world.next_task(self.id));
        let may_swap = world.cores[self.id].preempt.take().unwrap_or(true);
        let ring = next.and_then(|next| world.ring_for(next, self.id));
        let swaps = may_swap && world.setup.mode != Mode::PerThread && ring.is_some();
        let swaps = swaps && ring == world.cores[self.id].link;
        if let Some(next) = next {
            world.tasks[next].on_cpu = true;
        }
        drop(world);

        if !swaps {
            self.stop_event(false);
        }
        let mut world = self.world();
        world.cores[self.id].throttled_until = 0;
        if let Some(task) = previous.map(|previous| &mut world.tasks[previous]) {
            task.on_cpu = false;
            if task.traits.killed && !task.ticket && task.keep.is_none() {
                task.state = State::Blocked;
            }
        }
        world.cores[self.id].current = next;
        drop(world);
        if !swaps {
            self.start_event();
        }
        let core = &mut self.world().cores[self.id];
        core.arriving = core.holding;
    }

    fn arrive(self) {
        self.world().cores[self.id].arriving = false;
        if self.world().cores[self.id].holding {
            self.run(|sink, cpu| sink.task_arrived(cpu));
        }
    }

    fn keep(self) {
        let keep = self.world().task(self.id).keep.unwrap();
        let next = match keep.stage {
            Stage::Poll => self.poll(keep),
            Stage::Sleep { nap, wakeups } => {
                let mut world = self.world();
                if world.wakeups == wakeups && !world.task(self.id).traits.killed {
                    world.task(self.id).state = State::Napping(world.now() + nap);
                }
                let stage = Stage::Poll;
                Some(Keep { stage, ..keep })
            }
            Stage::Resign => {
                let mut world = self.world();
                world.has_lookout = false;
                world.wakeups += 1;
                world.wake_tasks(Nanos::MAX);
                None
            }
        };
        self.world().task(self.id).keep = next;
    }

    fn poll(self, mut keep: Keep) -> Option<Keep> {
        let wakeups = self.world().wakeups;
        keep.lookout |= !std::mem::replace(&mut self.world().has_lookout, true);
        let nap = self.run(|sink, cpu| {
            let nap = sink.poll_hold(cpu, keep.lookout);
            let nap = nap.filter(|_| cpu.world().task(cpu.id).traits.has_user_code_left());
            match (nap, keep.held_since) {
                (Some(_), None) => sink.task_held(cpu),
                (None, Some(since)) => sink.task_released(cpu, cpu.now() - since),
                _ => {}
            }
            nap
        });
        let Some(nap) = nap else {
            self.world().task(self.id).ticket = false;
            self.world().sink(self.id).cpu = self.id;
            keep.stage = Stage::Resign;
            return keep.lookout.then_some(keep);
        };
        assert!(!self.world().given_up, "held again after a timeout");
        keep.held_since.get_or_insert(self.now());
        keep.stage = Stage::Sleep { nap, wakeups };
        Some(keep)
    }
}
