// SPDX-License-Identifier: GPL-2.0

//! The ETR that all CPUs share, and what its captures mean for the ledger.

use std::{cell::RefCell, rc::Rc};

use super::{
    cpu::ThisCpu,
    device::{Devices, Driver},
    packet,
    setup::Board,
    world::{Core, World},
};
use crate::{
    hardware::{Hardware, Milestone, Owner, Port},
    logic::{
        etr::Etr,
        port::Nanos,
        ring::{whole_frames, FRAME},
    },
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

    fn accessed(&mut self, time: Nanos) {
        if let Some(cpu) = self.sinks[0].lock_owner {
            self.charge(cpu, time);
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
                self.tolerate_overrun(len, room);
            }
        }
    }
}

impl World {
    // expected failure: the_watermark_interrupt_alone_keeps_several_slow_cpus_complete
    fn tolerate_overrun(&mut self, len: usize, room: usize) {
        let Board::Etr { buffer_size, .. } = self.setup.board else {
            return;
        };
        if self.lines.were_relied_on && self.setup.slowness > 0 && self.setup.cpus > 1 {
            if len == buffer_size {
                self.promised &= self.setup.strict;
            } else if len + FRAME > room {
                self.tolerated += len / packet::SIZE;
            }
        }
    }

    fn etr_halted(&mut self, host: usize) {
        self.ledger(host).capture_stopped();
        // The flush has emptied the sources that are running.
        (self.cores.iter_mut()).for_each(|core| core.has_traced = false);
        let first_entry = self.cores.iter().filter_map(|core| core.entered).min();
        let timed_out = self.now() - first_entry.unwrap() >= ATTENDANCE_TIMEOUT;
        let may_send = |(cpu, core): (usize, &Core)| {
            let escapes = (core.current).is_some_and(|task| self.tasks[task].traits.real_time);
            (cpu != host && core.link.is_some() && !core.paused)
                && (self.setup.traces_kernel || escapes || timed_out)
        };
        if self.cores.iter().enumerate().any(may_send) {
            self.ledger(host).cast_doubt();
        }
        // expected failure: a_source_that_stops_during_a_forced_switch_loses_nothing
        if timed_out && self.setup.source_drain > 0 {
            let is_stopping = |core: &&Core| core.link.is_some() && !core.enabled;
            self.tolerated += self.cores.iter().filter(is_stopping).count();
        }
    }
}
