// SPDX-License-Identifier: GPL-2.0

//! Counters, the sequencer, and the selectors that turn them into events.
//!
//! An instruction is a cycle. Events are evaluated once for each block of instructions.

use super::filter::{Block, Filter};
use super::regs::*;

const ALWAYS: u8 = 1;
const PAIR: u8 = 0x80;

const GROUP_COUNTERS_AND_SEQUENCER: u32 = 2;
const GROUP_ADDRESSES: u32 = 4;
const GROUP_RANGES: u32 = 5;
const INVERT: u32 = 1 << 20;
const INVERT_PAIR: u32 = 1 << 21;

struct Counter {
    value: u64,
    reload_value: u64,
    count_event: u8,
    reload_event: u8,
    reloads_itself: bool,
    chained: bool,
}

impl Counter {
    /// Counts down by `steps`. Returns whether it passed zero and reloaded itself.
    fn count(&mut self, steps: u64) -> bool {
        if steps <= self.value || !self.reloads_itself {
            self.value = self.value.saturating_sub(steps);
            return false;
        }
        let beyond = (steps - self.value - 1) as u32;
        self.value = self.reload_value - u64::from(beyond % (self.reload_value as u32 + 1));
        true
    }
}

pub struct Resources {
    selectors: [u32; SELECTORS],
    /// How many selectors, from the first, include all that are programmed.
    selectors_used: usize,
    /// A bit for each selector that is true.
    selected: u32,
    counters: [Counter; COUNTERS],
    /// The events that leave each state forwards, and that return to it.
    transitions: [(u8, u8); SEQUENCER_STATES - 1],
    reset_event: u8,
    state: usize,
}

impl Resources {
    pub fn new(settings: &Settings) -> Self {
        let selectors: [u32; SELECTORS] = std::array::from_fn(|n| settings.nth(RSCTLR, n));
        Self {
            selectors,
            selectors_used: selectors.iter().rposition(|&s| s != 0).map_or(0, |n| n + 1),
            selected: 1 << ALWAYS,
            counters: std::array::from_fn(|n| {
                let control = settings.nth(CNTCTLR, n);
                Counter {
                    value: settings.nth(CNTVR, n).into(),
                    reload_value: settings.nth(CNTRLDVR, n).into(),
                    count_event: control as u8,
                    reload_event: (control >> 8) as u8,
                    reloads_itself: (control >> 16) & 1 != 0,
                    chained: (control >> 17) & 1 != 0,
                }
            }),
            transitions: std::array::from_fn(|n| {
                let events = settings.nth(SEQEVR, n);
                (events as u8, (events >> 8) as u8)
            }),
            reset_event: settings.get(SEQRSTEVR) as u8,
            state: settings.get(SEQSTR) as usize,
        }
    }

    pub fn save(&self, settings: &mut Settings) {
        settings.set(SEQSTR, self.state as u32);
        for (offset, counter) in (CNTVR..).step_by(4).zip(&self.counters) {
            settings.set(offset, counter.value as u32);
        }
    }

    pub fn is_active(&self, event: u8) -> bool {
        if event & PAIR == 0 {
            return (self.selected >> event) & 1 != 0;
        }
        let first = usize::from(event & 7) * 2;
        ((self.selected >> first) & 3 == 3) != (self.selectors[first] & INVERT_PAIR != 0)
    }

    /// Runs for the `cycles` of `block`, driven by the events of the block before.
    pub fn step(&mut self, cycles: u64, block: Block, filter: &Filter) {
        let at_zero = self.step_counters(cycles);
        self.step_sequencer();
        self.selected = 1 << ALWAYS;
        for n in 2..self.selectors_used {
            let selector = self.selectors[n];
            let group = match (selector >> 16) & 0xf {
                GROUP_COUNTERS_AND_SEQUENCER => at_zero | (0x10 << self.state),
                GROUP_ADDRESSES => filter.addresses_hit(block),
                GROUP_RANGES => filter.ranges_hit(block),
                _ => 0,
            };
            let any = group & selector & 0xffff != 0;
            self.selected |= u32::from(any != (selector & INVERT != 0)) << n;
        }
    }

    fn step_counters(&mut self, cycles: u64) -> u32 {
        let mut at_zero = 0;
        let mut carry = false;
        for n in 0..COUNTERS {
            let counter = &self.counters[n];
            let steps = match counter.count_event {
                ALWAYS => cycles,
                event => u64::from(self.is_active(event) || counter.chained && carry),
            };
            let reload = self.is_active(counter.reload_event);
            let counter = &mut self.counters[n];
            carry = !reload && counter.count(steps);
            if reload {
                counter.value = counter.reload_value;
            }
            let active = carry || !counter.reloads_itself && counter.value == 0;
            at_zero |= u32::from(active) << n;
        }
        at_zero
    }

    fn step_sequencer(&mut self) {
        let forward = self.transitions.get(self.state);
        let backward = self.transitions.get(self.state.wrapping_sub(1));
        if self.is_active(self.reset_event) {
            self.state = 0;
        } else if forward.is_some_and(|events| self.is_active(events.0)) {
            self.state += 1;
        } else if backward.is_some_and(|events| self.is_active(events.1)) {
            self.state -= 1;
        }
    }
}
