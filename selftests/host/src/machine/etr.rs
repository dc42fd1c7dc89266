// SPDX-License-Identifier: GPL-2.0

//! The ETR that all CPUs share, and what its chunks mean for the ledger.

use std::{cell::RefCell, rc::Rc};

use super::{
    device::Devices,
    driver::End,
    records::InFlight,
    shared::{Lock, Rank, Simulated},
    world::{Core, World},
};
use crate::{
    hardware::{Buffer, Hardware, Milestone, Owner, Port},
    logic::{
        etr::{Etr, EtrSink, Member, State},
        ring::whole_frames,
        time::Nanos,
    },
    MICROSECOND,
};

/// How long a round must have lasted before a switch may go ahead without a CPU.
const ROUND_TIMEOUT: Nanos = 500 * MICROSECOND;

type EtrEnd = EtrSink<Rc<Etr<Simulated, Port<World>, Vec<Option<Member>>>>, Buffer<World>>;

impl End for EtrEnd {}

/// Returns each CPU's end of the ETR.
pub fn probe(world: &Rc<RefCell<World>>) -> impl Iterator<Item = EtrEnd> {
    let setup = world.borrow().setup.clone();
    let (tmc, spare) = Port(world.clone()).probe();
    let buffer_size = tmc.buffer_size();
    let mut state = State::new(tmc, spare, vec![None; setup.cpus]);
    state.begin_session(setup.board.has_interrupt());
    let etr = Rc::new(Etr::new(Lock::new(Rank::Etr, state), buffer_size));
    (0..setup.cpus).map(move |_| EtrSink::new(etr.clone()))
}

impl Owner for World {
    fn hardware(&mut self) -> &mut Hardware {
        match &mut self.devices {
            Devices::Etr(etr) => etr,
            Devices::Trbes(_) => panic!("the board has no ETR"),
        }
    }

    fn accessed(&mut self, time: Nanos) {
        if let Some(cpu) = self.lock_owners[Rank::Etr as usize] {
            self.charge(cpu, time);
        }
    }

    fn observe(&mut self, milestone: Milestone) {
        let owner = self.lock_owners[Rank::Etr as usize];
        let owner = owner.expect("the ETR was used without the lock");
        match milestone {
            Milestone::Started => self.chunk_started(owner),
            Milestone::Flushed => self.empty_sources(),
            Milestone::Halted => self.etr_halted(owner),
            Milestone::Faulted => self.cast_doubt(owner),
            Milestone::Retired(len) => {
                let room = whole_frames(self.room(owner));
                self.ledger(owner).capture_retired(len, room);
            }
        }
    }
}

impl World {
    /// A flush empties the sources that are running.
    fn empty_sources(&mut self) {
        (self.cores.iter_mut()).for_each(|core| core.has_traced = false);
    }

    fn etr_halted(&mut self, leader: usize) {
        self.ledger(leader).capture_stopped();
        self.empty_sources();
        let others = || (self.cores.iter().enumerate()).filter(|&(cpu, _)| cpu != leader);
        let first_entry = self.cores.iter().filter_map(|core| core.entered).min();
        let timed_out = self.now() - first_entry.unwrap() >= ROUND_TIMEOUT;
        let may_send = |(_, core): (usize, &Core)| {
            core.event.is_some() && (!core.paused || core.is_pause_untold)
        };
        let is_forced = timed_out && others().any(may_send);
        let next = InFlight::overtaking(others().filter(|_| is_forced).map(|(_, core)| core));
        self.had_company = others().any(|(_, core)| core.enabled && !core.is_down);
        (self.in_flight, self.halted) = (None, Some(next));
        if is_forced {
            self.cast_doubt(leader);
        }
    }
}
