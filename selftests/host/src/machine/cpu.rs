// SPDX-License-Identifier: GPL-2.0

//! A CPU in the kernel: the logic's ports, and the points at which another CPU may get ahead.

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
};

use corosensei::Yielder;

use super::{duty::Duty, world::World};
use crate::{
    hardware::Port,
    logic::{
        drain::{Drain, Shared, Source},
        etr::Etr,
        port::{AuxRing, Clock, Cpu, Nanos},
        record::{Flags, NULL_FRAME},
        ring::{Window, FRAME},
        stall::{Hold, Patience, Progress},
        stats::Event,
    },
    MICROSECOND,
};

/// The speed of the copy to a ring.
const BYTES_PER_NANOSECOND: usize = 10;

/// How often a CPU polls hardware that is not about to change.
const POLL: Nanos = 50 * MICROSECOND;

pub type Sink = Drain<Etr<Port<World>>, Vec<Option<Source>>>;

/// Why a CPU has stopped running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    /// It has left the kernel.
    Done,
    /// It wants the sink's lock.
    Lock,
    /// It is busy until this time.
    Until(Nanos),
    /// It is spinning on the posted word, which it last saw with this value.
    Spin(u32),
}

#[derive(Clone, Copy)]
pub struct ThisCpu<'a> {
    pub id: usize,
    pub world: &'a Rc<RefCell<World>>,
    pub sink: &'a RefCell<Sink>,
    pub yielder: &'a Yielder<Option<Duty>, Pause>,
}

impl ThisCpu<'_> {
    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub fn busy_for(&self, time: Nanos) {
        self.yielder.suspend(Pause::Until(self.now() + time));
    }

    /// Runs `f` with the sink locked.
    pub fn run<R>(mut self, f: impl FnOnce(&mut Sink, &mut Self) -> R) -> R {
        { self }.with(|sink| f(sink, &mut self))
    }

    fn has_lock(&self) -> bool {
        self.world().lock_owner == Some(self.id)
    }
}

impl Shared for ThisCpu<'_> {
    type Collector = Etr<Port<World>>;
    type Slots = Vec<Option<Source>>;

    fn with<R>(&self, f: impl FnOnce(&mut Sink) -> R) -> R {
        self.yielder.suspend(Pause::Lock);
        self.world().lock_owner = Some(self.id);
        let result = f(&mut self.sink.borrow_mut());
        self.world().lock_owner = None;
        result
    }
}

impl Clock for ThisCpu<'_> {
    fn now(&self) -> Nanos {
        self.world().now()
    }

    fn relax(&self) {
        if self.has_lock() {
            let draining = self.world().cores[self.id].drains_at;
            let draining = draining.map(|until| until - self.now());
            let time = draining.or(self.world().hardware.next_change());
            self.busy_for(time.map_or(POLL, |time| time.min(POLL)));
        } else {
            self.yielder.suspend(Pause::Spin(self.posted()));
        }
    }
}

impl AuxRing for ThisCpu<'_> {
    fn window(&self) -> Option<Window> {
        self.world().ring(self.id)?.window()
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.world().ring(self.id).unwrap().write(offset, bytes);
    }

    fn skip(&mut self, len: usize) {
        let padding = self.world().ring(self.id).unwrap().skip(len);
        assert!(padding.chunks(FRAME).all(|frame| frame == NULL_FRAME));
    }

    fn commit(&mut self, len: usize, flags: Flags) {
        if len > 0 {
            self.busy_for((len / BYTES_PER_NANOSECOND) as Nanos);
        }
        let mut world = self.world();
        let ring = world.cores[self.id].link.unwrap();
        let bytes = world.rings[ring].end(len);
        if len > 0 || flags.any() {
            world.ledger.record(&bytes, flags);
        }
        if flags.truncated {
            assert!(!world.setup.ring().overwrite, "TRUNCATED in a snapshot");
            let others = (world.cores.iter()).filter(|core| core.enabled && !core.paused);
            assert_eq!(others.count(), 0, "TRUNCATED while a source runs");
            world.rings[ring].woken = true;
            world.task(self.id).disabled_rings.push(ring);
        }
    }

    fn reopen(&mut self) {
        self.world().ring(self.id).unwrap().begin();
    }

    fn with_progress<R>(&self, f: impl FnOnce(&mut Progress, &mut Patience) -> R) -> Option<R> {
        let ring = self.world().cores[self.id].link?;
        let mut progress = self.world().progress[ring];
        let mut patience = std::mem::take(&mut self.world().patience);
        let result = f(&mut progress, &mut patience);
        let mut world = self.world();
        (world.progress[ring], world.patience) = (progress, patience);
        Some(result)
    }
}

impl Cpu for ThisCpu<'_> {
    fn id(&self) -> usize {
        self.id
    }

    fn interrupted_address(&self) -> usize {
        self.world().cores[self.id].address
    }

    fn pause_source(&mut self) {
        let mut world = self.world();
        world.stop_source(self.id);
        world.cores[self.id].paused = world.cores[self.id].enabled;
    }

    fn is_source_idle(&self) -> bool {
        let mut world = self.world();
        let stalled = world.now() < world.cores[self.id].stalled_until;
        if stalled {
            world.ledger.cast_doubt();
        }
        !stalled && world.cores[self.id].drains_at.is_none()
    }

    fn resume_source(&mut self) {
        let mut world = self.world();
        if world.cores[self.id].paused {
            world.start_source(self.id);
        }
    }

    fn arm(&mut self, delay: Nanos) {
        let mut world = self.world();
        world.cores[self.id].timer = Some(world.now() + delay + world.setup.latency);
    }

    fn disarm(&mut self) {
        self.world().cores[self.id].timer = None;
    }

    fn kick(&mut self, cpu: usize) {
        // As in `os/doorbell.rs`, a CPU kicks itself through its timer.
        if cpu == self.id {
            return self.arm(0);
        }
        let mut world = self.world();
        let arrival = world.now() + world.setup.latency;
        world.cores[cpu].kick.get_or_insert(arrival);
    }

    fn hold(&mut self) -> Hold {
        let mut world = self.world();
        world.cores[self.id].holding = true;
        let in_task = !world.cores[self.id].in_interrupt;
        let task = world.task(self.id);
        if let Some(exemption) = task.traits.exemption() {
            return exemption;
        }
        task.ticket |= in_task;
        if task.ticket {
            return Hold::Held;
        }
        world.cores[self.id].arriving = true;
        Hold::Requested
    }

    fn stop_holding(&mut self) {
        self.world().cores[self.id].holding = false;
    }

    fn unmask_interrupt(&mut self) {
        assert!(!self.has_lock(), "unmasked with the lock held");
        self.world().line.masked = false;
    }

    fn post(&mut self, word: u32) {
        self.world().posted = word;
    }

    fn posted(&self) -> u32 {
        self.world().posted
    }

    fn trace(&mut self, event: Event) {
        let mut world = self.world();
        world.narrate(format_args!("CPU {} reports {event:?}", self.id));
        world.ledger.report(event);
        if event == Event::ThrottleTimeout {
            (world.given_up, world.promised) = (true, false);
        }
    }
}
