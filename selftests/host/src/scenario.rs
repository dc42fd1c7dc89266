// SPDX-License-Identifier: GPL-2.0

//! Single runs of the machine, for choices that no invariant dictates: a driver that ticked without
//! pause, or flagged each loss twice, would still lose nothing silently.

mod flags;
mod shared;
mod throttle;
mod timing;

use coresight_model::tmc::Kind;

use crate::{
    logic::time::Nanos,
    machine::{Board, Machine, Mode, Setup, Step},
    MIB,
};

const TRBE: Board = Board::Trbe { errata: false };

/// Changes nothing.
const WAIT: Step = Step::Read { ring: 0, bytes: 0 };

/// Returns an ETR with the driver's own buffer size.
fn full_size(has_interrupt: bool) -> Board {
    Board::Etr {
        kind: Kind::Etr400,
        buffer_size: 2 * MIB,
        has_interrupt,
    }
}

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
