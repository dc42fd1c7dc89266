// SPDX-License-Identifier: GPL-2.0

//! The head that the snapshot rings of an ETR share. See `logic/etr/snapshot.rs`.

use super::watcher::{RingList, RingQueue};
use crate::os::{
    irqs_off::IrqsOff,
    sync::{new_raw_lock, RawLock},
};
use kernel::{prelude::*, sync::Arc};

/// The head, and the rings. One that has had no record is among them, because perf would later cut
/// it by a head that it saw earlier than the others'.
pub(super) struct SharedHead(RawLock<(usize, RingList)>);

impl SharedHead {
    pub(super) fn new() -> Result<Self> {
        new_raw_lock!((0, RingList::new()), "sluice_shared_head").map(Self)
    }

    pub(super) fn add(&self, ring: &Arc<RingQueue>) -> Result {
        let node = RingQueue::node(ring)?;
        IrqsOff::with(|irqs_off| self.0.with(irqs_off, |(_, rings)| rings.insert(node)));
        Ok(())
    }

    pub(super) fn remove(&self, ring: &RingQueue) {
        IrqsOff::with(|irqs_off| {
            self.0
                .with(irqs_off, |(_, rings)| rings.remove_node(&ring.key()))
        });
    }

    /// Shows `head`, or any later one so far, in every ring.
    pub(super) fn show(&self, irqs_off: &IrqsOff, head: usize) {
        self.0.with(irqs_off, |(shown, rings)| {
            *shown = head.max(*shown);
            for page in rings.values().flat_map(|ring| &ring.page) {
                page.set_aux_head(*shown);
            }
        });
    }
}
