// SPDX-License-Identifier: GPL-2.0

//! A CPU in the kernel: the logic's primitives, the kernel's rules for calling them, and the points
//! at which another CPU may get ahead.

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
};

use corosensei::Yielder;

use super::{
    driver::Driver,
    duty::Duty,
    queue::Queue,
    shared::{Lock, Rank, Simulated, Word},
    world::World,
};
use crate::{
    cost,
    logic::{
        context::{Controls, Env, Running},
        primitives::{Advice, Cpu, Event, Irq, Locker, Task},
        record::Flags,
        ring::{Handle, Ring, FRAME},
        stats::Stat,
        time::{Clock, Nanos},
    },
    KIB, MICROSECOND,
};

/// The speed of the copy to a ring.
const BYTES_PER_NANOSECOND: usize = 10;

/// How often a CPU polls hardware that is not about to change.
const POLL: Nanos = 50 * MICROSECOND;

/// Why a CPU has stopped running.
#[derive(Clone, Debug, PartialEq)]
pub enum Pause {
    /// It has left the kernel.
    Done,
    /// It wants this lock.
    Lock(Rank),
    /// It is busy until this time.
    Until(Nanos),
    /// It spins while the word has this value, until this time.
    Spin(Word, u64, Nanos),
}

pub struct ThisCpu<'a> {
    pub id: usize,
    pub world: &'a Rc<RefCell<World>>,
    pub driver: &'a Driver,
    pub yielder: &'a Yielder<Option<Duty>, Pause>,
}

impl ThisCpu<'_> {
    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub fn busy_for(&self, time: Nanos) {
        self.yielder.suspend(Pause::Until(self.now() + time));
    }

    /// Takes as long as a Cortex-A53 takes for `time`, on top of the accesses since the last call.
    pub fn spend(&self, time: Nanos) {
        self.world().charge(self.id, time);
        self.catch_up();
    }

    /// A device's port cannot suspend the CPU, so its time passes before the CPU next acts.
    fn catch_up(&self) {
        let owed = std::mem::take(&mut self.world().cores[self.id].owed);
        if owed > 0 {
            self.busy_for(owed);
        }
    }

    /// For what takes long, or takes a lock that a CPU can hold when an NMI comes.
    #[track_caller]
    fn assert_unlocked(&self) {
        let held = self.world().cores[self.id].innermost_lock;
        assert_eq!(held, None, "not allowed under a lock");
    }

    /// For what takes a lock that the scheduler's locks nest in.
    #[track_caller]
    fn assert_outside_perf(&self) {
        self.assert_unlocked();
        assert!(
            !self.world().cores[self.id].in_perf,
            "not allowed under the scheduler's locks"
        );
    }

    fn is_in(&self, duty: Duty) -> bool {
        self.world().cores[self.id].duty == Some(duty)
    }
}

impl Clock for ThisCpu<'_> {
    fn now(&self) -> Nanos {
        self.catch_up();
        self.world().now()
    }

    fn relax(&self) {
        // The wait covers the access that polled.
        self.world().cores[self.id].owed = 0;
        let draining = self.world().cores[self.id].drains_at;
        let draining = draining.map(|until| until - self.now());
        let time = draining.or(self.world().devices.next_change());
        self.busy_for(time.map_or(POLL, |time| time.min(POLL)));
    }
}

impl Locker for ThisCpu<'_> {
    type Kernel = Simulated;

    fn locked<T, R>(&self, lock: &Lock<T>, f: impl FnOnce(&mut T) -> R) -> R {
        let outer = self.world().cores[self.id]
            .innermost_lock
            .replace(lock.rank);
        assert!(
            outer < Some(lock.rank),
            "{:?} taken inside {outer:?}",
            lock.rank
        );
        // Nothing happens under the innermost lock, so the order there is no choice.
        let is_contended = lock.rank != Rank::Controls;
        if is_contended {
            self.catch_up();
            self.yielder.suspend(Pause::Lock(lock.rank));
            self.world().lock_owners[lock.rank as usize] = Some(self.id);
            let core = &mut self.world().cores[self.id];
            (core.is_pause_untold, core.is_stall_untold) = (false, false);
        }
        let result = f(&mut lock.data.borrow_mut());
        if is_contended {
            self.spend(cost::LOCKED_SECTION);
            self.world().unlock(lock.rank);
        }
        self.world().cores[self.id].innermost_lock = outer;
        result
    }
}

impl Cpu for ThisCpu<'_> {
    fn id(&self) -> usize {
        self.id
    }

    fn spin_while(&self, word: &Word, value: u64, deadline: Nanos) {
        self.assert_unlocked();
        self.catch_up();
        self.yielder
            .suspend(Pause::Spin(word.clone(), value, deadline));
    }

    fn start_timer(&self, expiry: Nanos) {
        self.assert_unlocked();
        assert!(!self.is_in(Duty::Nmi), "a timer started in an NMI");
        let expiry = expiry.max(self.now());
        let mut world = self.world();
        world.cores[self.id].timer = Some(expiry + world.setup.latency);
    }

    fn cancel_timer(&self) {
        self.assert_unlocked();
        if !self.is_in(Duty::Nmi) {
            self.world().cores[self.id].timer = None;
        }
    }

    fn send_ipi(&self, cpu: usize) {
        assert_ne!(cpu, self.id, "an IPI to oneself runs at once");
        let now = self.now();
        self.world().send_ipi(cpu, now);
    }

    fn hook_scheduler(&self, on: bool) {
        self.world().cores[self.id].hooked = on;
    }

    fn is_idle(&self) -> bool {
        self.world().cores[self.id].current.is_none()
    }

    /// So no snapshot is ever rotated: the rings keep no old bytes.
    fn in_interrupt(&self) -> bool {
        false
    }

    fn task(&self) -> Task {
        self.world().task(self.id).traits
    }

    fn queue_task_work(&self, may_wake: bool) -> bool {
        self.assert_unlocked();
        if may_wake {
            self.assert_outside_perf();
        }
        let in_task = [Duty::Schedule, Duty::Arrive, Duty::TaskWork].map(|duty| self.is_in(duty));
        let mut world = self.world();
        if world.task(self.id).has_task_work {
            true
        } else if world.now() < world.no_task_work_until {
            false
        } else if !in_task.contains(&true) {
            world.cores[self.id].arriving = true;
            true
        } else if world.now() < world.pool_empty_until {
            // It goes round through the scheduler until the worker is done.
            let until = world.pool_empty_until;
            let core = &mut world.cores[self.id];
            (core.arriving, core.spins_until) = (true, until.max(core.spins_until));
            true
        } else {
            let task = world.task(self.id);
            assert!(!task.traits.is_signalled, "a new work delays a signal");
            task.has_task_work = true;
            true
        }
    }

    fn reschedule(&self) {
        self.world().cores[self.id].reschedules = true;
    }

    fn trace(&self, stat: Stat) {
        let mut world = self.world();
        world.narrate(format_args!("CPU {} reports {stat:?}", self.id));
        if let Stat::Loss { bytes, .. } = stat {
            world.loss_counted(self.id, bytes);
        }
    }

    fn log(&self, advice: Advice) {
        self.assert_outside_perf();
        self.world().log.push(advice);
    }

    fn warn(&self, what: &'static str) {
        panic!("{what}");
    }
}

impl Irq for ThisCpu<'_> {
    fn is_local(&self, may_move: bool) -> bool {
        if may_move {
            self.assert_outside_perf();
            self.world().sink(self.id).cpu = self.id;
        }
        self.world().sink(self.id).cpu == self.id
    }

    fn mask(&self) {
        assert!(self.is_in(Duty::Watermark), "masked outside its handler");
        self.world().sink(self.id).masked = true;
    }

    fn unmask(&self) {
        self.assert_outside_perf();
        assert!(
            std::mem::take(&mut self.world().sink(self.id).masked),
            "an unbalanced unmask"
        );
    }
}

impl Event for ThisCpu<'_> {
    fn ring(&self) -> Ring {
        let world = self.world();
        world.rings[world.cores[self.id].event.unwrap()].ring()
    }

    fn handle(&self) -> Option<Handle> {
        self.world().ring(self.id)?.handle()
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.assert_unlocked();
        self.world().ring(self.id).unwrap().write(offset, bytes);
        if bytes.len() > FRAME {
            self.world().cores[self.id].copied += bytes.len();
            self.spend(cost::COPY_PER_KIB * bytes.len() as Nanos / KIB as Nanos);
            self.busy_for((bytes.len() / BYTES_PER_NANOSECOND) as Nanos);
        }
    }

    fn swap_blocks(&self, _: usize, _: usize) {
        unreachable!("no request is made");
    }

    fn skip(&self, len: usize) {
        let padding = self.world().ring(self.id).unwrap().skip(len);
        assert!(self.world().ledger(self.id).is_filler(&padding));
    }

    fn end(&self, len: usize, flags: Flags) {
        if self.handle().is_some() {
            self.world().commit(self.id, len, flags);
        } else {
            assert!(len == 0 && !flags.any(), "a record without a handle");
        }
    }

    fn begin(&self) {
        assert!(
            !self.world().cores[self.id].truncated,
            "a handle opened after TRUNCATED"
        );
        self.world().ring(self.id).unwrap().begin();
    }

    fn is_redirected(&self) -> bool {
        self.world().ring(self.id).unwrap().unmapped
    }

    fn pause_source(&self) {
        self.assert_unlocked();
        self.spend(cost::MMIO_WRITE);
        let mut world = self.world();
        world.stop_source(self.id);
        world.cores[self.id].paused = world.cores[self.id].enabled;
        world.cores[self.id].is_pause_untold = true;
    }

    fn resume_source(&self) -> bool {
        self.assert_unlocked();
        self.spend(cost::MMIO_WRITE + 2 * cost::MMIO_READ);
        let mut world = self.world();
        world.cores[self.id].is_down = false;
        if world.cores[self.id].paused {
            world.start_source(self.id);
        }
        true
    }

    fn is_source_idle(&self) -> bool {
        self.assert_unlocked();
        self.spend(cost::MMIO_READ);
        let mut world = self.world();
        let stalled = world.now() < world.cores[self.id].stalled_until;
        if stalled {
            world.stall(self.id);
        }
        !stalled && world.cores[self.id].drains_at.is_none()
    }

    fn is_diverted(&self) -> bool {
        self.spend(cost::MMIO_READ);
        let mut world = self.world();
        if world.is_diverted {
            world.stall(self.id);
        }
        world.is_diverted
    }
}

impl Env for ThisCpu<'_> {
    type Event = Self;
    type Ring = Queue;

    fn irq(&self) -> &dyn Irq {
        self
    }

    fn controls(&self) -> &Lock<Controls> {
        &self.driver.controls[self.world().setup.sink_of(self.id)]
    }

    fn running(&self) -> Option<Running<'_, Self, Queue, Simulated>> {
        let ring = self.world().cores[self.id].event?;
        Some((self, &self.driver.queues[ring], &self.driver.session))
    }

    fn share_head(&self, head: usize) {
        assert!(self.handle().is_none(), "perf would take it back");
        for ring in &mut self.world().rings {
            ring.shown_head = ring.shown_head.max(head);
        }
    }
}
