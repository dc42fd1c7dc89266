// SPDX-License-Identifier: GPL-2.0

//! Ends a recording, and checks what must happen sooner or later.

use super::{duty::TIME_SLICE, packet, task::State, world::Core, Machine, Step};
use crate::{logic::time::Nanos, MILLISECOND, SECOND};

/// Far less than the timeout, so that a lost wake-up shows.
const PROMPTLY: Nanos = 500 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// The tasks are killed, and nothing more is read.
    Kill,
    /// The tasks finish their work, and the reader empties the rings whenever it is woken.
    Read,
    /// The tasks finish their work, though nothing more is read.
    Abandon,
}

impl Machine {
    pub fn finish(&mut self, ending: Ending, order: &mut fastrand::Rng) {
        let mut world = self.world();
        let wakes_reader = world.setup.ring().can_wake_reader();
        // A reader that only a loss wakes may cost a timeout each time that a ring fills.
        let work: usize = world
            .tasks
            .iter()
            .map(|task| task.work * packet::SIZE)
            .sum();
        let refills =
            usize::from(matches!(ending, Ending::Read)) * work / (world.setup.ring_size / 2);
        let at_last = (world.rings.len() + refills) as Nanos * 3 * SECOND;
        world.setup.prompt_reader = matches!(ending, Ending::Read);
        world.promised &= world.setup.promises_completeness();
        drop(world);
        match ending {
            Ending::Kill => {
                let tasks = self.world().tasks.len();
                (0..tasks).for_each(|task| self.apply(Step::Kill { task }));
                self.run_out(50 * MILLISECOND, order);
            }
            Ending::Read if wakes_reader => {
                self.apply(Step::Drain);
                self.run_out(PROMPTLY, order);
            }
            Ending::Read | Ending::Abandon => self.run_out(at_last, order),
        }
        self.check_tracing_resumes(order);
    }

    /// Runs until each task that is not blocked has done its work and exited.
    fn run_out(&mut self, within: Nanos, order: &mut fastrand::Rng) {
        let stolen = |core: &Core| core.slow_ticks as Nanos * TIME_SLICE;
        let end = self.now() + within + self.world().cores.iter().map(stolen).sum::<Nanos>();
        while !self.is_idle() {
            if self.have_tasks_gone() {
                (self.world().cores.iter_mut()).for_each(|core| core.traces_idle = false);
            }
            for cpu in 0..self.cpus.len() {
                let mut world = self.world();
                let is_done = |task: usize| world.tasks[task].work == 0;
                if world.cores[cpu].current.is_some_and(is_done)
                    && self.is_in_user_mode(&world, cpu)
                {
                    world.task(cpu).traits.killed = true;
                }
            }
            assert!(self.advance(end, order), "a task is never released");
        }
        let mut world = self.world();
        let can_flag = world.rings.iter().all(|ring| !ring.unmapped);
        (world.ledgers.iter_mut()).for_each(|ledger| ledger.close(can_flag));
        if can_flag && !world.setup.board.is_per_cpu() {
            let used = world.rings.iter().filter(|ring| ring.has_snapshot);
            let newest = used
                .clone()
                .map(|ring| ring.head().max(ring.shown_head))
                .max();
            let is_cut_alike = used.clone().all(|ring| Some(ring.shown_head) == newest);
            assert!(is_cut_alike, "perf would cut each ring at its own place");
        }
        drop(world);
        self.check();
    }

    fn is_idle(&self) -> bool {
        let is_off = self.world().cores.iter().all(|core| core.event.is_none());
        is_off && self.is_at_rest() && self.have_tasks_gone()
    }

    fn have_tasks_gone(&self) -> bool {
        (self.world().tasks.iter()).all(|task| task.state == State::Blocked && !task.on_cpu)
    }

    /// Once the reader has caught up, a sound sink loses nothing of one more task.
    fn check_tracing_resumes(&mut self, order: &mut fastrand::Rng) {
        let mut world = self.world();
        if world.setup.loses_trace() || world.wedged_until > 0 || world.rings[0].unmapped {
            return;
        }
        world.read_all();
        world.is_diverted = false;
        world.tasks[0].work = 0;
        let (bytes_before, lost_before) = (self.stats().bytes, world.lost_user_packets());
        drop(world);
        let (task, cpu, bytes) = (0, 0, 64);
        self.apply(Step::Run { task, cpu, bytes });
        self.run_out(PROMPTLY, order);
        let is_whole = self.world().lost_user_packets() == lost_before;
        assert!(
            is_whole && self.stats().bytes > bytes_before,
            "tracing did not resume"
        );
    }
}
