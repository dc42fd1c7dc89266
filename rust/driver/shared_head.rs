// SPDX-License-Identifier: GPL-2.0

//! The head that the snapshot rings of an ETR share. See `logic/etr/snapshot.rs`.

use super::watcher::RingQueue;
use crate::os::{
    irqs_off::IrqsOff,
    sync::{new_raw_lock, RawLock},
};
use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    prelude::*,
    sync::Arc,
};

struct Shown {
    head: usize,
    /// For each CPU, its ring if that has had a record. perf need not copy the others.
    rings: KVec<Option<Arc<RingQueue>>>,
}

pub(super) struct SharedHead(RawLock<Shown>);

impl SharedHead {
    pub(super) fn new() -> Result<Self> {
        let rings = KVec::from_elem(None, nr_cpu_ids() as usize, GFP_KERNEL)?;
        new_raw_lock!(Shown { head: 0, rings }, c"sluice_shared_head").map(Self)
    }

    /// Shows `head` in every ring that has had a record, as this CPU's `own` has if it is given.
    pub(super) fn show(&self, irqs_off: &IrqsOff, head: usize, own: Option<&Arc<RingQueue>>) {
        self.0.with(irqs_off, |shown| {
            let slot = shown.rings.get_mut(CpuId::current().as_u32() as usize);
            if let (Some(slot), Some(own)) = (slot, own) {
                // Not the last reference to any other: that is the session's, until `remove`.
                *slot = Some(own.clone());
            }
            shown.head = shown.head.max(head);
            for page in shown.rings.iter().flatten().flat_map(|ring| &ring.page) {
                page.set_aux_head(shown.head);
            }
        });
    }

    pub(super) fn remove(&self, ring: &Arc<RingQueue>) {
        IrqsOff::with(|irqs_off| {
            self.0.with(irqs_off, |shown| {
                for slot in &mut shown.rings {
                    slot.take_if(|other| Arc::ptr_eq(other, ring));
                }
            })
        });
    }
}
