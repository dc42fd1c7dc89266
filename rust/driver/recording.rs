// SPDX-License-Identifier: GPL-2.0

//! A recording: the rings that one process has mapped for a family of sinks.

use super::{
    decline,
    sink::{Family, Kind, Sink},
};
use crate::{
    logic::{
        ring::Ring,
        stall::{Patience, Progress},
    },
    os::{
        aux_ring::Mapping,
        raw_lock::{new_raw_lock, RawLock},
        task::Process,
        task_hold::{Holder, Stock},
    },
};
use kernel::{
    cpu::nr_cpu_ids,
    prelude::*,
    sync::{atomic::AtomicFlag, Arc, LockedBy},
};

/// The part of a recording that its rings and its held tasks share.
#[pin_data]
pub(super) struct Session<K: Kind> {
    pub(super) family: Arc<Family<K>>,
    /// The process that mapped the rings, and reads them.
    pub(super) reader: Process,
    #[pin]
    pub(super) patience: RawLock<Patience>,
    #[pin]
    pub(super) holder: Holder,
    /// Whether some held task is watching for room.
    pub(super) has_lookout: AtomicFlag,
}

/// What the driver keeps for each ring.
pub(super) struct RingState<K: Kind> {
    pub(super) ring: Ring,
    pub(super) session: Arc<Session<K>>,
    pub(super) progress: LockedBy<Progress, Patience>,
    pub(super) memory: K::Memory,
}

/// Describes the ring of `mapping`, or says in the log why `sink` refuses it.
pub(super) fn check<K>(sink: &Sink<K>, mapping: Mapping, min_size: usize) -> Result<Ring> {
    let ring = Ring {
        size: mapping.size,
        aux_watermark: mapping.aux_watermark as usize,
        overwrite: mapping.overwrite,
        // These two follow the event that runs, which need not be the one that maps.
        task_bound: false,
        traces_kernel: false,
    };
    if ring.size < min_size {
        let (size, min) = (ring.size >> 10, min_size >> 10);
        decline!(
            sink,
            "a ring of {size} KiB is too small: use at least {min} KiB (perf record -m ,{min}K)"
        );
        return Err(EINVAL);
    }
    if !ring.can_wake_reader() {
        decline!(sink, "aux_watermark {} is out of reach in a ring of {} bytes, so only a loss will wake the reader: lower it, or poll", ring.aux_watermark, ring.size);
    }
    Ok(ring)
}

/// A recording, from its first ring to its last. Dropping it releases its held tasks.
pub(super) struct Recording<K: Kind> {
    pub(super) session: Arc<Session<K>>,
    rings: usize,
    _tickets: Stock<Session<K>>,
}

impl<K: Kind> Recording<K> {
    /// Begins a recording of the current process.
    pub(super) fn new(family: &Arc<Family<K>>, sink: &Sink<K>) -> Result<Self> {
        let session = pin_init!(Session {
            family: family.clone(),
            reader: Process::current(),
            patience <- new_raw_lock!(Patience::default(), c"sluice_patience"),
            holder <- Holder::new(),
            has_lookout: AtomicFlag::new(false),
        });
        let session = Arc::pin_init(session, GFP_KERNEL)?;
        // A task replaces its ticket on its way to sleep. The stock is for those that block in the
        // kernel before they get there.
        let count = (nr_cpu_ids() as usize).saturating_mul(4).saturating_add(32);
        let tickets = Stock::new(session.clone(), count)
            .inspect_err(|error| decline!(sink, "cannot set up the throttle: {error:?}"))?;
        Ok(Self {
            session,
            rings: 0,
            _tickets: tickets,
        })
    }

    pub(super) fn add_ring(&mut self, ring: Ring, memory: K::Memory) -> RingState<K> {
        self.rings = self.rings.saturating_add(1);
        RingState {
            ring,
            session: self.session.clone(),
            progress: LockedBy::new(&self.session.patience, Progress::default()),
            memory,
        }
    }

    /// Forgets `ring` if it is one of this recording's. Returns whether any ring is left.
    pub(super) fn remove_ring(&mut self, ring: &RingState<K>) -> bool {
        if Arc::ptr_eq(&self.session, &ring.session) {
            self.rings = self.rings.saturating_sub(1);
        }
        self.rings > 0
    }
}
