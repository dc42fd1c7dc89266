// SPDX-License-Identifier: GPL-2.0

//! Tells the ledgers what happens, and what a record does to its event.
//!
//! An ETR's next chunk runs while a record is copied. A ledger forgets its doubts at each record, so
//! those about the next chunk are told to it again.

use super::world::{Core, World};
use crate::logic::record::Flags;

/// A record that is being copied, and what has befallen the next chunk meanwhile.
#[derive(Clone, Copy, Default)]
pub struct InFlight {
    doubt: bool,
    counted: bool,
}

impl InFlight {
    /// A forced switch can overtake CPUs that have yet to tell the sink of a loss. They then flag
    /// the next chunk.
    pub fn overtaking<'a>(cores: impl Iterator<Item = &'a Core>) -> Self {
        cores.fold(Self::default(), |next, core| Self {
            doubt: next.doubt || core.is_breaking_off || core.is_stall_untold,
            counted: next.counted || core.is_breaking_off,
        })
    }
}

impl World {
    pub fn cast_doubt(&mut self, cpu: usize) {
        self.ledger(cpu).cast_doubt();
        self.in_flight.iter_mut().for_each(|next| next.doubt = true);
    }

    /// Notes that `cpu` has seen its source stall, or its trace diverted.
    pub fn stall(&mut self, cpu: usize) {
        self.cores[cpu].is_stall_untold = true;
        self.cast_doubt(cpu);
        self.halted.iter_mut().for_each(|next| next.doubt = true);
    }

    /// Notes that the task on `cpu` runs on, although its source has stopped.
    pub fn break_off(&mut self, cpu: usize) {
        self.cores[cpu].is_breaking_off = true;
        let in_fifo = usize::from(self.cores[cpu].drains_at.is_some());
        self.ledger(cpu).break_off(cpu, in_fifo);
        self.cast_doubt(cpu);
        if let Some(next) = &mut self.halted {
            // It cannot tell the sink before the switch has ended, so it is overtaken too.
            (next.doubt, next.counted) = (true, true);
        }
    }

    pub fn loss_counted(&mut self, cpu: usize, bytes: usize) {
        self.ledger(cpu).loss_counted(bytes);
        self.in_flight
            .iter_mut()
            .for_each(|next| next.counted = true);
    }

    pub fn commit(&mut self, cpu: usize, len: usize, flags: Flags) {
        let ring = self.cores[cpu].event.unwrap();
        let bytes = self.rings[ring].end(len);
        if len == 0 && !flags.any() {
            return;
        }
        self.data_rings[ring].write_record();
        self.ledger(cpu).record(&bytes, flags);
        let next = self.in_flight.take().unwrap_or_default();
        if next.doubt {
            self.ledger(cpu).cast_doubt();
        }
        if next.counted {
            self.ledger(cpu).loss_counted(0);
        }
        if flags.truncated {
            assert!(!self.setup.ring().overwrite, "TRUNCATED in a snapshot");
            let others_ran = self.had_company && !self.setup.board.is_per_cpu();
            assert!(
                !self.cores[cpu].is_tracing() && !others_ran,
                "TRUNCATED while a source runs"
            );
            self.cores[cpu].truncated = true;
            self.rings[ring].woken = true;
            let event = self.setup.event_of(self.cores[cpu].current);
            self.disabled.push((event, ring));
        }
    }
}
