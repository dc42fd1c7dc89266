// SPDX-License-Identifier: GPL-2.0

//! A session's rings, and the timer that watches them while its tasks sleep.

use crate::{
    logic::{
        session::Session,
        time::Clock,
        user_page::UserPage,
        watcher::{Watch, WatchedRing, Watcher},
    },
    os::{
        clock::Monotonic,
        hrtimer::{self, WithTimer},
        irqs_off::IrqsOff,
        mapping::MmapPage,
        sync::{new_raw_lock, Linux, RawLock},
        wait_queue::WaitQueue,
    },
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};

/// A ring, as the watcher and the sleeping tasks know it.
#[pin_data]
pub(super) struct RingQueue {
    watch: Watch<Linux>,
    pub(super) page: Option<MmapPage>,
    #[pin]
    sleepers: WaitQueue,
}

/// Rings by their key. Unlike a vector, this can grow under a raw lock.
pub(super) type RingList = RBTree<usize, Arc<RingQueue>>;

impl RingQueue {
    pub(super) fn new(page: Option<MmapPage>) -> Result<Arc<Self>> {
        let ring = pin_init!(Self {
            watch: Watch::new(),
            page,
            sleepers <- WaitQueue::new(),
        });
        Arc::pin_init(ring, GFP_KERNEL)
    }

    pub(super) fn key(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    pub(super) fn node(this: &Arc<Self>) -> Result<RBTreeNode<usize, Arc<Self>>> {
        RBTreeNode::new(this.key(), this.clone(), GFP_KERNEL)
    }
}

impl WatchedRing for RingQueue {
    type Kernel = Linux;

    fn watch(&self) -> &Watch<Linux> {
        &self.watch
    }

    fn user_page(&self) -> UserPage {
        self.page.as_ref().map(MmapPage::read).unwrap_or_default()
    }

    fn has_sleepers(&self) -> bool {
        self.sleepers.has_sleepers()
    }

    fn wake_one(&self) {
        self.sleepers.wake_one();
    }
}

struct Locked {
    watcher: Watcher,
    rings: RingList,
}

pub(super) struct Rings {
    pub(super) session: Session<Linux>,
    /// Tasks are woken under it, so it is never taken under the scheduler's locks.
    locked: RawLock<Locked>,
}

pub(super) type WatchedRings = WithTimer<Rings>;

impl hrtimer::Handler for Rings {
    fn expired(this: &WatchedRings, irqs_off: &IrqsOff) {
        this.locked.with(irqs_off, |Locked { watcher, rings }| {
            let rings = || rings.values().map(|ring| &**ring);
            if let Some(expiry) = watcher.tick(&this.session, rings, Monotonic.now()) {
                this.start_timer(expiry);
            }
        });
    }
}

impl WatchedRings {
    /// Begins a session that has no ring yet.
    pub(super) fn empty() -> Result<Arc<Self>> {
        let locked = Locked {
            watcher: Watcher::default(),
            rings: RingList::new(),
        };
        let rings = Rings {
            session: Session::new(),
            locked: new_raw_lock!(locked, "sluice_watcher")?,
        };
        Arc::pin_init(Self::new(rings), GFP_KERNEL)
    }

    pub(super) fn add(&self, ring: &Arc<RingQueue>) -> Result {
        let node = RingQueue::node(ring)?;
        self.with(|locked| locked.rings.insert(node));
        Ok(())
    }

    /// Forgets `ring`, and releases its tasks.
    pub(super) fn remove(&self, ring: &RingQueue) {
        drop(self.with(|locked| locked.rings.remove_node(&ring.key())));
        ring.sleepers.close();
    }

    /// Sleeps until it is worth looking at `ring` again.
    pub(super) fn sleep(&self, ring: &RingQueue) {
        ring.sleepers.sleep(|| self.start_watcher());
    }

    /// Has the sleeping tasks look at the settings again.
    pub(super) fn settings_changed(&self) {
        self.session.note_settings(Monotonic.now());
        self.start_watcher();
    }

    fn start_watcher(&self) {
        self.with(|locked| {
            if let Some(expiry) = locked.watcher.start(Monotonic.now()) {
                self.start_timer(expiry);
            }
        });
    }

    fn with<R>(&self, f: impl FnOnce(&mut Locked) -> R) -> R {
        IrqsOff::with(|irqs_off| self.locked.with(irqs_off, f))
    }
}
