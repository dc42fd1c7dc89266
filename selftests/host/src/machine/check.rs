// SPDX-License-Identifier: GPL-2.0

//! The invariants that hold after every move. The ledger has those that concern records.

use super::{sinks::sum, task::State, world::SinkState, Machine};
use crate::{logic::port::Nanos, MICROSECOND, MILLISECOND};

/// A rendezvous, then sources, a flush and a stop that all time out, and as long a wait for the lock.
const LONGEST_STAY: Nanos = 2 * (500 * MICROSECOND + 2 * MILLISECOND + 500 * MICROSECOND);

/// The driver may put off waking the reader for one nap of the lookout, whose CPU may be absent.
const LONGEST_NEGLECT: Nanos = 120 * MILLISECOND;

/// The first interrupt of a capture, and one for each time that the line is unmasked.
const MOST_INTERRUPTS: usize = 5;

/// Where the logic takes no time, an interrupt that always comes again would stop the clock.
const MOST_MOVES_AT_ONCE: usize = 2_000;

impl Machine {
    pub(super) fn check(&mut self) {
        assert!(self.moves_at_once <= MOST_MOVES_AT_ONCE, "a livelock");
        self.check_reader_is_woken();
        let world = self.world();
        let lost = world.lost_user_packets();
        let is_tolerated = lost <= world.tolerated && !world.setup.strict;
        assert!(
            !world.promised || lost == 0 || is_tolerated,
            "incomplete: lost {lost} of the packets"
        );
        let is_calm = |sink: &SinkState| sink.interrupts_in_capture <= MOST_INTERRUPTS;
        assert!(world.sinks.iter().all(is_calm), "an interrupt storm");
        for since in world.cores.iter().filter_map(|core| core.entered) {
            assert!(world.now() - since <= LONGEST_STAY, "a CPU hangs");
        }
        drop(world);
        if self.driver_ran && self.is_at_rest() {
            self.driver_ran = false;
            self.check_at_rest();
        }
    }

    fn check_reader_is_woken(&mut self) {
        let world = self.world.borrow();
        let ring = world.setup.ring();
        let waits_for_room = (world.tasks.iter().enumerate()).any(|(index, task)| {
            let free = || world.rings[world.setup.ring_of(index, task.cpu)].free();
            task.keep.is_some() && ring.is_short(free().saturating_sub(world.setup.unusable_room()))
        });
        let neglected = waits_for_room && ring.can_wake_reader() && !world.is_reader_awake();
        self.neglected_since = neglected.then(|| self.neglected_since.unwrap_or(world.now()));
        if let Some(since) = self.neglected_since {
            let time = world.now() - since;
            assert!(time <= LONGEST_NEGLECT, "held while the reader sleeps");
        }
    }

    /// Checks what holds while no CPU is in the kernel.
    fn check_at_rest(&self) {
        let mut world = self.world();
        let seen = world.ledgers.iter().map(|ledger| ledger.expected);
        let (counted, seen) = (self.stats(), seen.reduce(sum).unwrap());
        assert_eq!(
            [counted.bytes, counted.records],
            [seen.bytes, seen.records],
            "the counters disagree with the rings"
        );
        assert_eq!(
            [counted.partial_records, counted.truncated_records],
            [seen.partial_records, seen.truncated_records],
            "the counters disagree with the flags"
        );

        assert!(world.cores.iter().all(|core| !core.paused), "left paused");
        for core in &world.cores {
            let watched = core.timer.is_some() || core.kick.is_some();
            assert!(watched || !core.enabled, "a source runs without a timer");
            assert!(
                core.enabled || core.timer.is_none(),
                "a timer runs without a source"
            );
        }
        for sink in 0..world.sinks.len() {
            let is_in_order = world.sources(sink).count() > 0 || !world.devices.is_enabled(sink);
            assert!(is_in_order, "a sink runs without a source");
        }

        let napping = (world.tasks.iter()).any(|task| matches!(task.state, State::Napping(_)));
        assert!(!napping || world.has_lookout, "tasks sleep with no lookout");
    }
}
