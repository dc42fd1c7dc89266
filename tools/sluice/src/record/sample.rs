// SPDX-License-Identifier: GPL-2.0

//! Keeps an even sample of a stream whose length is not known, in a fixed number of bytes.
//!
//! Each item gets a rank, and the sample is always all those below some rank. So all have the same
//! chance, whatever their size. The ranks are the multiples of the golden ratio, modulo 1, of which
//! those in any range are spread evenly. A fixed stride would fall into step with a program's loop.

use std::collections::{BTreeMap, BinaryHeap};

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// A window of one CPU's trace.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub cpu: u32,
    /// How many its CPU had had before.
    pub index: u64,
    pub time: u64,
    pub bytes: Vec<u8>,
}

pub struct Sample {
    budget: u64,
    size: u64,
    /// By CPU.
    counts: BTreeMap<u32, u64>,
    kept: BinaryHeap<(u64, Item)>,
    /// The lowest rank that has been dropped.
    limit: u64,
}

impl Sample {
    pub fn new(budget: u64) -> Self {
        Self {
            budget,
            size: 0,
            counts: BTreeMap::new(),
            kept: BinaryHeap::new(),
            limit: u64::MAX,
        }
    }

    /// `bytes` is called only for an item that is kept for now.
    pub fn offer(&mut self, cpu: u32, time: u64, bytes: impl FnOnce() -> Vec<u8>) {
        let count = self.counts.entry(cpu).or_default();
        let index = std::mem::replace(count, *count + 1);
        // Or the first window of every CPU would be kept for good.
        let rank = (index + (u64::from(cpu + 1) << 40)).wrapping_mul(GOLDEN_RATIO);
        if rank < self.limit {
            let bytes = bytes();
            self.size += bytes.len() as u64;
            self.kept.push((
                rank,
                Item {
                    cpu,
                    index,
                    time,
                    bytes,
                },
            ));
        }
        while self.size > self.budget {
            let Some((rank, item)) = self.kept.pop() else {
                break;
            };
            (self.limit, self.size) = (rank, self.size - item.bytes.len() as u64);
        }
    }

    /// How many items there have been.
    pub fn offered(&self) -> u64 {
        self.counts.values().sum()
    }

    /// By CPU, and then in order.
    pub fn into_items(self) -> Vec<Item> {
        let mut items: Vec<_> = self.kept.into_iter().map(|(_, item)| item).collect();
        items.sort_unstable();
        items
    }
}
