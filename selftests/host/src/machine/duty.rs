// SPDX-License-Identifier: GPL-2.0

//! What takes a CPU into the kernel, and how the kernel then calls the logic.

use corosensei::CoroutineResult;

use super::{
    cpu::ThisCpu,
    driver::{AnyStream, Driver},
    setup::{Board, Mode},
    stacks,
    task::{Answer, Call, State, Task, Wait},
    world::World,
};
use crate::{
    cost,
    logic::{
        primitives::{Cpu, Event},
        stream::Stop,
        time::{Clock, Nanos},
    },
    MILLISECOND,
};

/// For how long a hypervisor runs something else.
pub const TIME_SLICE: Nanos = 10 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty {
    Timer,
    Ipi,
    Watermark,
    /// The watcher's timer.
    Watch,
    /// perf starts or stops the event from an interrupt.
    Toggle,
    /// perf throttles the event from a pseudo-NMI, which comes even while interrupts are off.
    Nmi,
    Schedule,
    /// The scheduler's exit tracepoint.
    Arrive,
    /// The next call of the wait loop.
    TaskWork,
    /// A write to sysfs.
    Store,
    /// The CPU loses power, and comes back.
    PowerCycle,
}

impl World {
    pub fn nmi(&self, cpu: usize) -> Option<Duty> {
        let core = &self.cores[cpu];
        (core.event.is_some() && self.now() < core.throttled_until).then_some(Duty::Nmi)
    }

    /// Returns the interrupt that `cpu` would take now.
    pub fn interrupt(&self, cpu: usize) -> Option<Duty> {
        let core = &self.cores[cpu];
        let is_due = |time: Option<Nanos>| time.is_some_and(|time| time <= self.now());
        if self.now() < core.deaf_until {
            None
        } else if is_due(core.timer) {
            Some(Duty::Timer)
        } else if is_due(core.ipi) {
            Some(Duty::Ipi)
        } else if (self.watcher_timer).is_some_and(|(own, at)| own == cpu && at <= self.now()) {
            Some(Duty::Watch)
        } else if self.is_line_raised(cpu) {
            Some(Duty::Watermark)
        } else {
            (core.event != self.usable_ring(cpu)).then_some(Duty::Toggle)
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
        // A task that wakes from a sleep preempts one that has been running.
        let outranked = !task.is_waiting && next.is_some_and(|next| next.is_waiting);
        if task.state != State::Runnable || task.cpu != cpu || core.preempt.is_some() || outranked {
            Some(Duty::Schedule)
        } else if core.arriving {
            Some(Duty::Arrive)
        } else if task.has_task_work || task.is_waiting {
            Some(Duty::TaskWork)
        } else if core.reschedules {
            Some(Duty::Arrive)
        } else {
            task.traits.killed.then_some(Duty::Schedule)
        }
    }

    /// Returns the task that is waiting for `cpu`: a throttled one first, and otherwise each in turn.
    fn next_task(&self, cpu: usize) -> Option<usize> {
        let waits = |task: &Task| task.state == State::Runnable && task.cpu == cpu && !task.on_cpu;
        if !self.tasks.iter().any(waits) {
            return None;
        }
        let first = self.cores[cpu].current.unwrap_or(0);
        (0..self.tasks.len())
            .filter(|&index| waits(&self.tasks[index]))
            .min_by_key(|&index| (!self.tasks[index].is_waiting, index < first))
    }

    fn usable_ring(&self, cpu: usize) -> Option<usize> {
        let ring = self.ring_for(self.cores[cpu].current, cpu);
        ring.filter(|_| self.now() >= self.cores[cpu].throttled_until)
    }

    fn ring_for(&self, task: Option<usize>, cpu: usize) -> Option<usize> {
        let ring = match task {
            Some(task) => self.setup.ring_of(task, cpu),
            None => self.cores[cpu].traces_idle.then_some(cpu)?,
        };
        let disabled = self.disabled.contains(&(self.setup.event_of(task), ring));
        (!disabled && !self.rings[ring].unmapped).then_some(ring)
    }
}

impl ThisCpu<'_> {
    pub fn perform(&self, duty: Duty) {
        let start = self.now();
        {
            let mut world = self.world();
            if duty == Duty::TaskWork {
                world.task(self.id).is_waiting = true;
            }
            let core = &mut world.cores[self.id];
            (core.entered, core.duty, core.copied) = (Some(start), Some(duty), 0);
            core.entries += 1;
            core.timer.take_if(|_| duty == Duty::Timer);
            core.ipi.take_if(|_| duty == Duty::Ipi);
        }
        self.spend(cost::ENTRY_OR_EXIT);
        match duty {
            Duty::Timer | Duty::Ipi => self.tick(),
            Duty::Watermark => {
                self.world().sink(self.id).interrupts_in_chunk += 1;
                self.enter_running(|stream| stream.interrupt(self));
            }
            Duty::Toggle | Duty::Nmi => {
                // perf stops an event from an NMI for no other reason, however short the throttle.
                let is_throttled = duty == Duty::Nmi || self.world().nmi(self.id).is_some();
                self.stop_event(if is_throttled {
                    Stop::PerfThrottle
                } else {
                    Stop::Orderly
                });
                if duty == Duty::Toggle {
                    self.start_event();
                }
            }
            Duty::Watch => self.watch(),
            Duty::Schedule => self.schedule(),
            Duty::Arrive => self.arrive(),
            Duty::TaskWork => self.task_work(),
            Duty::Store => self.store(),
            Duty::PowerCycle => self.power_cycle(),
        }
        self.spend(cost::ENTRY_OR_EXIT);
        let now = self.now();
        let mut world = self.world();
        world.longest_copy = world.longest_copy.max(world.cores[self.id].copied);
        let core = &mut world.cores[self.id];
        (core.entered, core.duty) = (None, None);
        if now > start {
            core.absent_until = core.absent_until.max(now);
        }
    }

    fn enter<R>(&self, f: impl FnOnce(&mut dyn AnyStream) -> R) -> R {
        self.spend(cost::LOGIC);
        f(&mut **self.driver.streams[self.id].borrow_mut())
    }

    /// The same from outside perf's own calls, after which an event needs an open handle.
    fn enter_running<R>(&self, f: impl FnOnce(&mut dyn AnyStream) -> R) -> R {
        let result = self.enter(f);
        if self.handle().is_none() {
            self.stop_event(Stop::Orderly);
        }
        result
    }

    fn enter_from_perf(&self, f: impl FnOnce(&mut dyn AnyStream)) {
        self.world().cores[self.id].in_perf = true;
        self.enter(f);
        self.world().cores[self.id].in_perf = false;
    }

    fn tick(&self) {
        self.enter_running(|stream| stream.poll(self));
        if self.world().cores[self.id].slow_ticks > 0 {
            self.world().cores[self.id].slow_ticks -= 1;
            // The time is the hypervisor's, so it is no hang.
            self.world().cores[self.id].entered = None;
            self.busy_for(TIME_SLICE);
            let now = self.now();
            self.world().cores[self.id].entered = Some(now);
        }
    }

    /// A write to sysfs has every stream polled, and every throttled task woken.
    fn store(&self) {
        let now = self.now();
        let mut world = self.world();
        let (setting, value) = world.writes.pop_front().unwrap();
        for controls in &self.driver.controls {
            let settings = &mut controls.data.borrow_mut().settings;
            settings.set(setting, value.to_string().as_bytes()).unwrap();
        }
        for cpu in (0..world.cores.len()).filter(|&cpu| cpu != self.id) {
            if world.cores[cpu].event.is_some() {
                world.send_ipi(cpu, now);
            }
        }
        self.driver.session.note_settings(now);
        self.start_watcher(&mut world, now);
        drop(world);
        self.enter_running(|stream| stream.poll(self));
    }

    /// The source's driver waits for it to go idle before it saves it.
    fn power_cycle(&self) {
        self.world().cores[self.id].powers_down = false;
        let aborts = std::mem::take(&mut self.world().cores[self.id].aborts_power_down);
        let setup = self.world().setup.clone();
        if matches!(setup.board, Board::Etr { .. }) && setup.mode == Mode::CpuWide {
            let has_event = self.world().cores[self.id].event.is_some();
            self.world().cores[self.id].is_down = has_event;
            self.enter_from_perf(|stream| stream.power_down(self));
            match aborts && self.is_idle() {
                true => self.enter_from_perf(|stream| stream.power_up_soon(self)),
                false => self.enter_from_perf(|stream| stream.power_up(self)),
            }
            return self.enter_running(|_| ());
        }
        self.pause_source();
        self.world().drain_source(self.id, Nanos::MAX);
        self.enter(|stream| stream.power_cycle(self));
        self.resume_source();
    }

    fn start_event(&self) {
        let Some(ring) = self.world().usable_ring(self.id) else {
            return;
        };
        self.world().rings[ring].begin();
        self.world().cores[self.id].event = Some(ring);
        self.enter_from_perf(|stream| stream.start(self));
        assert!(self.handle().is_some(), "a stream starts without a handle");
        self.world().cores[self.id].enabled = true;
        self.world().start_source(self.id);
    }

    fn stop_event(&self, why: Stop) {
        let mut world = self.world();
        let Some(ring) = world.cores[self.id].event else {
            return;
        };
        world.stop_source(self.id);
        (world.cores[self.id].enabled, world.cores[self.id].paused) = (false, false);
        if why == Stop::PerfThrottle {
            world.break_off(self.id);
        }
        drop(world);
        self.enter_from_perf(|stream| stream.stop(self, why));
        let mut world = self.world();
        world.cores[self.id].is_breaking_off = false;
        world.cores[self.id].is_down = false;
        if world.rings[ring].handle().is_some() {
            assert_eq!(why, Stop::Orderly, "a handle is left open");
            world.rings[ring].end(0);
        }
        (world.cores[self.id].event, world.cores[self.id].truncated) = (None, false);
    }

    fn schedule(&self) {
        let mut world = self.world();
        let (previous, next) = (world.cores[self.id].current, world.next_task(self.id));
        let is_wide = world.setup.mode == Mode::CpuWide;
        world.cores[self.id].traces_idle |= is_wide && next.is_some();
        let may_swap = world.cores[self.id].preempt.take().unwrap_or(true) || is_wide;
        let ring = world.ring_for(next, self.id);
        let swaps = may_swap && world.setup.mode != Mode::PerThread && ring.is_some();
        let swaps = swaps && ring == world.cores[self.id].event;
        if let Some(next) = next {
            world.tasks[next].on_cpu = true;
        }
        drop(world);

        if !swaps {
            self.stop_event(Stop::Orderly);
        }
        let mut world = self.world();
        world.cores[self.id].throttled_until = 0;
        if let Some(task) = previous.map(|previous| &mut world.tasks[previous]) {
            task.on_cpu = false;
            if task.traits.killed && !task.has_task_work && !task.is_waiting {
                task.state = State::Blocked;
            }
        }
        world.cores[self.id].current = next;
        for task in [previous, next].into_iter().flatten() {
            let ring = world.setup.ring_of(task, self.id);
            world.data_rings[ring].write_record();
            // One of the exceptions: no throttle can stop the switches of tasks in the kernel.
            world.promised &= !world.data_rings[ring].is_full();
        }
        drop(world);
        if !swaps {
            self.start_event();
        }
        let core = &mut self.world().cores[self.id];
        (core.arriving, core.reschedules) = (core.hooked, false);
    }

    fn arrive(&self) {
        self.world().cores[self.id].arriving = false;
        self.world().cores[self.id].reschedules = false;
        if self.world().cores[self.id].hooked {
            self.enter_running(|stream| stream.task_arrived(self));
        }
        self.take_signal();
    }

    /// The kernel acts on a signal only once the task has no work left.
    fn take_signal(&self) {
        let mut world = self.world();
        if let Some(task) = world.cores[self.id].current {
            let task = &mut world.tasks[task];
            task.traits.is_signalled &= task.has_task_work || task.is_waiting;
        }
    }

    /// Answers the wait loop's next call, after which anything may happen.
    fn task_work(&self) {
        let task = self.world().cores[self.id].current.unwrap();
        let mut slot = self.driver.waits[task].borrow_mut();
        let wait = slot.get_or_insert_with(|| Wait::new(stacks::take()));
        let answer = std::mem::take(&mut wait.answer);
        let CoroutineResult::Yield(call) = wait.coroutine.resume(answer) else {
            stacks::give_back(slot.take().unwrap().coroutine.into_stack());
            self.world().tasks[task].is_waiting = false;
            // At worst, a task that is to reschedule does so before the kernel sees its signal.
            if !self.world().cores[self.id].reschedules {
                self.take_signal();
            }
            return;
        };
        let Call::Peek(mut waiter) = call else {
            return self.sleep(task);
        };
        let had_given_up = self.world().given_up;
        let sleeps = self.enter_running(|stream| stream.peek(self, &mut waiter));
        let mut world = self.world();
        let is_futile = had_given_up && world.given_up;
        assert!(!sleeps || !is_futile, "throttled again after a timeout");
        world.tasks[task].has_task_work = sleeps;
        world.tasks[task].ring = world.setup.ring_of(task, self.id);
        wait.answer = Answer { waiter, sleeps };
    }

    fn sleep(&self, task: usize) {
        let now = self.now();
        let mut world = self.world();
        let Task { traits, ring, .. } = world.tasks[task];
        if world.rings[ring].unmapped {
            return;
        }
        self.start_watcher(&mut world, now);
        if !traits.killed && !traits.is_signalled {
            world.sleeps += 1;
            world.tasks[task].state = State::Sleeping { turn: world.sleeps };
        }
    }

    fn start_watcher(&self, world: &mut World, now: Nanos) {
        if let Some(expiry) = self.driver.watcher.borrow_mut().start(now) {
            world.watcher_timer = Some((self.id, expiry));
        }
    }

    fn watch(&self) {
        self.spend(cost::LOGIC);
        let (
            now,
            Driver {
                session, queues, ..
            },
        ) = (self.now(), self.driver);
        let had_timed_out = session.timed_out.is_set();
        let expiry = (self.driver.watcher.borrow_mut()).tick(session, || queues.iter(), now);
        let mut world = self.world();
        world.watcher_timer = expiry.map(|expiry| (self.id, expiry));
        if session.timed_out.is_set() && !had_timed_out {
            (world.given_up, world.promised) = (true, false);
        }
    }
}
