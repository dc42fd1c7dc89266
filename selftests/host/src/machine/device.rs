// SPDX-License-Identifier: GPL-2.0

//! What differs between the two kinds of sink, in the hardware and in `rust/driver`.

use std::{cell::RefCell, rc::Rc};

use coresight_model::tmc::regs::CTL;

use super::{
    cpu::ThisCpu,
    setup::{Board, Setup},
    trbe::Buffer,
    world::World,
};
use crate::{
    hardware::Hardware,
    logic::{collector::Collector, port::Nanos},
};

/// The driver of a kind of sink.
pub trait Driver: Collector + Sized + 'static {
    fn probe(world: &Rc<RefCell<World>>, sink: usize) -> Self;

    /// Handles the sink's interrupt.
    fn interrupted(cpu: ThisCpu<'_, Self>);

    /// Takes the sink through a power-down of `cpu`, whose source is not running.
    fn power_cycle(_cpu: ThisCpu<'_, Self>) {}
}

/// The sinks of a board.
pub enum Devices {
    Etr(Box<Hardware>),
    Trbes(Vec<Buffer>),
}

impl Devices {
    pub fn new(setup: &Setup) -> Self {
        let faults = setup.faults.parse().unwrap();
        match setup.board {
            Board::Etr {
                kind, buffer_size, ..
            } => Self::Etr(Box::new(Hardware::new(kind, buffer_size, &faults))),
            Board::Trbe { errata } => Self::Trbes(
                (0..setup.cpus)
                    .map(|_| Buffer::new(errata, &faults))
                    .collect(),
            ),
        }
    }

    pub fn pass(&mut self, time: Nanos) {
        if let Self::Etr(etr) = self {
            etr.pass(time);
        }
    }

    /// Returns how long it is until a sink changes state by itself, if one will.
    pub fn next_change(&self) -> Option<Nanos> {
        match self {
            Self::Etr(etr) => etr.next_change(),
            Self::Trbes(_) => None,
        }
    }

    pub fn is_interrupting(&self, sink: usize) -> bool {
        match self {
            Self::Etr(etr) => etr.full(),
            Self::Trbes(buffers) => buffers[sink].unit.model.irq(),
        }
    }

    pub fn is_enabled(&mut self, sink: usize) -> bool {
        match self {
            Self::Etr(etr) => etr.read(CTL) != 0,
            Self::Trbes(buffers) => buffers[sink].unit.model.enabled(),
        }
    }
}
