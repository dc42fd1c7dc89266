// SPDX-License-Identifier: GPL-2.0

//! The ETR that all CPUs share, and what its captures mean for the ledger.

use std::{cell::RefCell, rc::Rc};

use super::{
    cpu::ThisCpu,
    device::{Devices, Driver},
    world::World,
};
use crate::{
    hardware::{Hardware, Milestone, Owner, Port},
    logic::{etr::Etr, port::Nanos, ring::whole_frames},
    MICROSECOND,
};

/// How long a rendezvous must have lasted before a switch may go ahead without a CPU.
const ATTENDANCE_TIMEOUT: Nanos = 500 * MICROSECOND;

pub type EtrDriver = Etr<Port<World>>;

impl Driver for EtrDriver {
    fn probe(world: &Rc<RefCell<World>>, _: usize) -> Self {
        Port(world.clone()).into_etr()
    }

    fn interrupted(cpu: ThisCpu<'_, Self>) {
        cpu.mask_interrupt();
    }
}

impl Owner for World {
    fn hardware(&mut self) -> &mut Hardware {
        match &mut self.devices {
            Devices::Etr(etr) => etr,
            Devices::Trbes(_) => panic!("the board has no ETR"),
        }
    }

    fn observe(&mut self, milestone: Milestone) {
        let owner = self.sinks[0].lock_owner;
        let owner = || owner.expect("the ETR was used without the lock");
        match milestone {
            Milestone::Started => self.capture_started(owner()),
            Milestone::Halted => self.etr_halted(owner()),
            Milestone::Faulted => self.ledger(owner()).cast_doubt(),
            Milestone::Retired(len) => {
                let room = whole_frames(self.room(owner()));
                self.ledger(owner()).capture_retired(len, room);
            }
        }
    }
}

impl World {
    fn etr_halted(&mut self, host: usize) {
        self.ledger(host).capture_stopped();
        // The flush has emptied the sources that are running.
        (self.cores.iter_mut()).for_each(|core| core.has_traced = false);
        let first_entry = self.cores.iter().filter_map(|core| core.entered).min();
        let timed_out = self.now() - first_entry.unwrap() >= ATTENDANCE_TIMEOUT;
        let unpaused = (self.cores.iter().enumerate())
            .any(|(cpu, core)| cpu != host && core.link.is_some() && !core.paused);
        // A task that cannot be held may be running beside a source that has to deliver.
        let escapes = self.tasks.iter().any(|task| task.traits.real_time);
        if unpaused && (self.setup.traces_kernel || escapes || timed_out) {
            self.ledger(host).cast_doubt();
        }
        // A forced switch cannot wait for the last packet of a source that stops during it.
        let stopping = (self.cores.iter()).any(|core| core.link.is_some() && !core.enabled);
        self.promised &= !(stopping && timed_out);
    }
}
