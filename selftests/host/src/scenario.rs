// SPDX-License-Identifier: GPL-2.0

//! Single runs of the machine, for choices that no invariant dictates: a driver that ticked without
//! pause, or flagged each loss twice, would still lose nothing silently.

mod faults;
mod flags;
mod timing;

use crate::{
    logic::port::Nanos,
    machine::{Board, Machine, Mode, Setup, Step},
};

const TRBE: Board = Board::Trbe { errata: false };

fn played(setup: Setup, steps: &[(Step, Nanos)]) -> Machine {
    let mut machine = Machine::new(Setup {
        restless: false,
        ..setup
    });
    machine.play(steps);
    machine
}

/// Returns a recording of two CPUs, each with so much `unread` in its ring.
fn rings(mode: Mode, unread: usize) -> Setup {
    Setup {
        mode,
        backlog: vec![(0, unread); 2],
        ..Setup::default()
    }
}
