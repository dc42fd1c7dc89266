// SPDX-License-Identifier: GPL-2.0

//! A CPU in the kernel: the logic's ports, and the points at which another CPU may get ahead.

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
};

use corosensei::Yielder;

use super::{device::Driver, duty::Duty, sinks::Sink, world::World};
use crate::{
    cost,
    logic::{
        drain::{Shared, Source},
        port::{AuxRing, Clock, Cpu, Nanos},
        record::Flags,
        ring::Window,
        stall::{Hold, Patience, Progress},
        stats::Event,
    },
    KIB, MICROSECOND,
};

/// The speed of the copy to a ring.
const BYTES_PER_NANOSECOND: usize = 10;

/// How often a CPU polls hardware that is not about to change.
const POLL: Nanos = 50 * MICROSECOND;

const KERNEL_ADDRESS: usize = usize::MAX << 20;

/// Why a CPU has stopped running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    /// It has left the kernel.
    Done,
    /// It wants the lock of this sink.
    Lock(usize),
    /// It is busy until this time.
    Until(Nanos),
    /// It is spinning on the posted word, which it last saw with this value.
    Spin(u32),
}

pub struct ThisCpu<'a, D> {
    pub id: usize,
    /// The sink that it is working on.
    pub sink: usize,
    pub world: &'a Rc<RefCell<World>>,
    pub sinks: &'a [RefCell<Sink<D>>],
    pub yielder: &'a Yielder<Option<Duty>, Pause>,
}

impl<D> Clone for ThisCpu<'_, D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D> Copy for ThisCpu<'_, D> {}

impl<D: Driver> ThisCpu<'_, D> {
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

    /// Runs `f` with the sink locked.
    pub fn run<R>(mut self, f: impl FnOnce(&mut Sink<D>, &mut Self) -> R) -> R {
        { self }.with(|sink| f(sink, &mut self))
    }

    fn has_lock(&self) -> bool {
        self.world().sinks[self.sink].lock_owner == Some(self.id)
    }
}

impl<D: Driver> Shared for ThisCpu<'_, D> {
    type Collector = D;
    type Slots = Vec<Option<Source>>;

    fn with<R>(&self, f: impl FnOnce(&mut Sink<D>) -> R) -> R {
        self.yielder.suspend(Pause::Lock(self.sink));
        self.world().sinks[self.sink].lock_owner = Some(self.id);
        let sources = self.world().sources(self.sink).count() as Nanos;
        self.spend((cost::LOGIC + sources * cost::LOGIC_PER_SOURCE) / 2);
        let result = f(&mut self.sinks[self.sink].borrow_mut());
        self.spend((cost::LOGIC + sources * cost::LOGIC_PER_SOURCE) / 2);
        self.world().sinks[self.sink].lock_owner = None;
        result
    }
}

impl<D: Driver> Clock for ThisCpu<'_, D> {
    fn now(&self) -> Nanos {
        self.catch_up();
        self.world().now()
    }

    fn relax(&self) {
        if self.has_lock() {
            // The wait covers the access that polled.
            self.world().cores[self.id].owed = 0;
            let draining = self.world().cores[self.id].drains_at;
            let draining = draining.map(|until| until - self.now());
            let time = draining.or(self.world().devices.next_change());
            self.busy_for(time.map_or(POLL, |time| time.min(POLL)));
        } else {
            self.yielder.suspend(Pause::Spin(self.posted()));
        }
    }
}

impl<D: Driver> AuxRing for ThisCpu<'_, D> {
    fn window(&self) -> Option<Window> {
        self.world().ring(self.id)?.window()
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.world().ring(self.id).unwrap().write(offset, bytes);
    }

    fn skip(&mut self, len: usize) {
        let padding = self.world().ring(self.id).unwrap().skip(len);
        assert!(self.world().ledger(self.id).is_filler(&padding));
    }

    fn commit(&mut self, len: usize, flags: Flags) {
        if len > 0 && !D::IN_PLACE {
            self.spend(cost::COPY_PER_KIB * len as Nanos / KIB as Nanos);
            self.busy_for((len / BYTES_PER_NANOSECOND) as Nanos);
        }
        let mut world = self.world();
        let ring = world.cores[self.id].link.unwrap();
        let bytes = world.rings[ring].end(len);
        if len > 0 || flags.any() {
            world.ledger(self.id).record(&bytes, flags);
        }
        if flags.truncated {
            assert!(!world.setup.ring().overwrite, "TRUNCATED in a snapshot");
            let runs = |cpu| world.setup.sink_of(cpu) == self.sink && world.cores[cpu].is_tracing();
            assert!(
                !(0..world.cores.len()).any(runs),
                "TRUNCATED while a source runs"
            );
            world.cores[self.id].truncated = world.cores[self.id].enabled;
            world.rings[ring].woken = true;
            world.task(self.id).disabled_rings.push(ring);
        }
    }

    fn reopen(&mut self) {
        self.world().ring(self.id).unwrap().begin();
    }

    fn with_progress<R>(&self, f: impl FnOnce(&mut Progress, &mut Patience) -> R) -> Option<R> {
        self.catch_up();
        let ring = self.world().cores[self.id].link?;
        let mut progress = self.world().progress[ring];
        let mut patience = std::mem::take(&mut self.world().patience);
        let result = f(&mut progress, &mut patience);
        let mut world = self.world();
        (world.progress[ring], world.patience) = (progress, patience);
        Some(result)
    }
}

impl<D: Driver> Cpu for ThisCpu<'_, D> {
    fn id(&self) -> usize {
        self.id
    }

    fn interrupted_address(&self) -> usize {
        let world = self.world();
        let core = &world.cores[self.id];
        if world.now() < core.spins_until {
            KERNEL_ADDRESS
        } else {
            core.address
        }
    }

    fn rest(&self) -> Option<Nanos> {
        let now = self.now();
        self.world().cores[self.id].load.rest(now)
    }

    fn pause_source(&mut self) {
        self.spend(cost::MMIO_WRITE);
        let mut world = self.world();
        world.stop_source(self.id);
        world.cores[self.id].paused = world.cores[self.id].enabled;
    }

    fn is_source_idle(&self) -> bool {
        self.spend(cost::MMIO_READ);
        let mut world = self.world();
        let stalled = world.now() < world.cores[self.id].stalled_until;
        if stalled {
            world.ledger(self.id).cast_doubt();
        }
        !stalled && world.cores[self.id].drains_at.is_none()
    }

    fn resume_source(&mut self) {
        self.spend(cost::MMIO_WRITE + cost::MMIO_READ);
        let mut world = self.world();
        if world.cores[self.id].paused {
            world.start_source(self.id);
        }
    }

    fn arm(&mut self, delay: Nanos) {
        self.catch_up();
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
        let now = self.now();
        let mut world = self.world();
        let arrival = now + world.setup.latency + world.setup.scale(cost::IPI);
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
        let sink = &mut self.world().sinks[self.sink];
        (sink.cpu, sink.masked) = (self.id, false);
    }

    fn post(&mut self, word: u32) {
        self.catch_up();
        self.world().sinks[self.sink].posted = word;
    }

    fn posted(&self) -> u32 {
        self.world().sinks[self.sink].posted
    }

    fn trace(&mut self, event: Event) {
        let mut world = self.world();
        world.narrate(format_args!("CPU {} reports {event:?}", self.id));
        if let Event::Loss { bytes, .. } = event {
            world.ledger(self.id).loss_counted(bytes);
        }
        if event == Event::ThrottleTimeout {
            (world.given_up, world.promised) = (true, false);
        }
    }
}
