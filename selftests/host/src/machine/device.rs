// SPDX-License-Identifier: GPL-2.0

//! The hardware of the two kinds of sink.

use coresight_model::tmc::regs::CTL;

use super::{
    setup::{Board, Setup},
    trbe::Buffer,
};
use crate::{hardware::Hardware, logic::time::Nanos};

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
