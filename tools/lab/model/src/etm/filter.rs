// SPDX-License-Identifier: GPL-2.0

//! Chooses the code to trace, by exception level and address. It decides for whole blocks.

use super::regs::*;

/// Instructions that ran one after another, from `first` to `last`.
#[derive(Clone, Copy)]
pub struct Block {
    pub first: u64,
    pub last: u64,
    pub el: u8,
}

struct Comparator {
    address: u64,
    ignored_levels: u32,
}

impl Comparator {
    fn applies(&self, block: Block) -> bool {
        (self.ignored_levels >> block.el) & 1 == 0
    }
}

pub struct Filter {
    excluded_levels: u32,
    comparators: [Comparator; COMPARATORS],
    /// Ranges to include in the low half, and to exclude in the high half.
    ranges: u32,
    /// Addresses that start tracing in the low half, and that stop it in the high half.
    start_stop: u32,
    started: bool,
}

impl Filter {
    pub fn new(settings: &Settings) -> Self {
        Self {
            excluded_levels: settings.get(VICTLR) >> 20,
            comparators: std::array::from_fn(|n| Comparator {
                address: (u64::from(settings.nth(ACVR, 2 * n + 1)) << 32)
                    | u64::from(settings.nth(ACVR, 2 * n)),
                ignored_levels: settings.nth(ACATR, 2 * n) >> 12,
            }),
            ranges: settings.get(VIIECTLR),
            start_stop: settings.get(VISSCTLR),
            started: settings.get(VICTLR) & VICTLR_STARTED != 0,
        }
    }

    pub fn save(&self, settings: &mut Settings) {
        let others = settings.get(VICTLR) & !VICTLR_STARTED;
        settings.set(VICTLR, others | (u32::from(self.started) * VICTLR_STARTED));
    }

    pub fn admits_level(&self, el: u8) -> bool {
        (self.excluded_levels >> el) & 1 == 0
    }

    /// Runs `block` past the start/stop logic, and says whether to trace it.
    pub fn admits(&mut self, block: Block) -> bool {
        let mut started = self.started;
        if self.start_stop != 0 {
            let hits = self.addresses_hit(block);
            let last_of = |chosen: u32| {
                (0..COMPARATORS)
                    .filter(|n| ((hits & chosen) >> n) & 1 != 0)
                    .map(|n| self.comparators[n].address)
                    .max()
            };
            let (start, stop) = (last_of(self.start_stop), last_of(self.start_stop >> 16));
            started |= start.is_some();
            if start.is_some() || stop.is_some() {
                self.started = start > stop;
            }
        }
        started && self.admits_level(block.el) && (self.ranges == 0 || self.in_ranges(block))
    }

    fn in_ranges(&self, block: Block) -> bool {
        let (include, exclude) = (self.ranges & 0xffff, self.ranges >> 16);
        let covering =
            self.ranges_where(block, |low, high| low <= block.first && block.last <= high);
        (include == 0 || self.ranges_hit(block) & include != 0) && covering & exclude == 0
    }

    /// A bit for each comparator whose address is in `block`.
    pub fn addresses_hit(&self, block: Block) -> u32 {
        bits(self.comparators.iter().map(|comparator| {
            comparator.applies(block) && (block.first..=block.last).contains(&comparator.address)
        }))
    }

    /// A bit for each pair of comparators whose range overlaps `block`.
    pub fn ranges_hit(&self, block: Block) -> u32 {
        self.ranges_where(block, |low, high| low <= block.last && block.first <= high)
    }

    fn ranges_where(&self, block: Block, test: impl Fn(u64, u64) -> bool) -> u32 {
        let pairs = self.comparators.chunks_exact(2);
        bits(pairs.map(|pair| pair[0].applies(block) && test(pair[0].address, pair[1].address)))
    }
}

fn bits(flags: impl DoubleEndedIterator<Item = bool>) -> u32 {
    flags
        .rev()
        .fold(0, |bits, flag| (bits << 1) | u32::from(flag))
}
