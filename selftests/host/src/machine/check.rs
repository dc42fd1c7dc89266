// SPDX-License-Identifier: GPL-2.0

//! The invariants that hold after every move. The ledger has those that concern records.

use super::{driver::sum, world::SinkState, Machine};
use crate::{
    logic::{budget, time::Nanos},
    MICROSECOND, MILLISECOND,
};

/// A round, a source, a flush and a stop that all time out, and the copy of a whole buffer.
const LONGEST_SWITCH: Nanos = 600 * MICROSECOND + 2 * MILLISECOND + 2 * MILLISECOND;

/// The driver may put off waking the reader for one sleep of a task, whose CPU may be absent.
const LONGEST_NEGLECT: Nanos = 120 * MILLISECOND;

/// The interrupts of a chunk until the line is masked, and one that came as it began.
const MOST_INTERRUPTS: usize = 5;

/// Where the logic takes no time, an interrupt that always comes again would stop the clock.
const MOST_MOVES_AT_ONCE: usize = 2_000;

impl Machine {
    pub(super) fn check(&mut self) {
        assert!(self.moves_at_once <= MOST_MOVES_AT_ONCE, "a livelock");
        self.check_reader_is_woken();
        let world = self.world();
        let lost = world.lost_user_packets();
        assert!(
            !world.promised || lost == 0,
            "incomplete: lost {lost} of the packets"
        );
        let is_calm = |sink: &SinkState| sink.interrupts_in_chunk <= MOST_INTERRUPTS;
        assert!(world.sinks.iter().all(is_calm), "an interrupt storm");
        // A CPU that leaves may wait for a flush and for another's switch, and then make one.
        let longest_stay = 3 * LONGEST_SWITCH;
        for since in world.cores.iter().filter_map(|core| core.entered) {
            assert!(world.now() - since <= longest_stay, "a CPU hangs");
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
            let is_data_low = || world.data_rings[world.setup.ring_of(index, task.cpu)].is_low();
            task.is_waiting
                && (budget::is_low(&ring, free().saturating_sub(world.setup.unusable_room()))
                    || is_data_low())
        });
        let neglected = waits_for_room && ring.can_wake_reader() && !world.is_reader_awake();
        self.neglected_since = neglected.then(|| self.neglected_since.unwrap_or(world.now()));
        if let Some(since) = self.neglected_since {
            let time = world.now() - since;
            assert!(time <= LONGEST_NEGLECT, "throttled while the reader sleeps");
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

        for core in &world.cores {
            assert!(!core.paused || core.is_down, "left paused");
            let watched = core.timer.is_some() || core.ipi.is_some();
            assert!(watched || !core.enabled, "a source runs without a timer");
        }
        let has_sleepers = (0..world.rings.len()).any(|ring| world.first_sleeper(ring).is_some());
        assert!(
            world.watcher_timer.is_some() || !has_sleepers,
            "a task sleeps unwatched"
        );
        for sink in 0..world.sinks.len() {
            let is_in_order = world.sources(sink).count() > 0 || !world.devices.is_enabled(sink);
            assert!(is_in_order, "a sink runs without a source");
        }
    }
}
