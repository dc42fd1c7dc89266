// SPDX-License-Identifier: GPL-2.0

//! Finds a sink's buffer from perf's ring.
//!
//! A sink's `enable` is not given what its `alloc_buffer` returned, and the core's way to it is
//! private. Both see the address of the ring, so that is the key. Buffers are freed from a
//! workqueue, by which time the address may have been reused: the newest entry wins. It can be for
//! another sink, so there is one table for the whole module.

use super::{ffi, raw_lock::RawLock};
use core::cell::UnsafeCell;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
};

/// The address of what a sink keeps for a ring, and one that stands for its type.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Entry {
    pub(super) kind: *const c_void,
    pub(super) config: *const c_void,
}

struct Table(UnsafeCell<Option<RBTree<usize, Entry>>>);

// SAFETY: Only `with_table` reaches the contents, under a lock.
unsafe impl Sync for Table {}

/// An empty tree owns no memory, so this needs no tear-down.
static TABLE: Table = Table(UnsafeCell::new(None));

fn with_table<R>(f: impl FnOnce(&mut RBTree<usize, Entry>) -> R) -> R {
    // SAFETY: The lock is static, and C has initialised it.
    let _guard = unsafe { RawLock::<()>::from_raw(&raw mut ffi::sluice_ring_table_lock) }.lock();
    // SAFETY: The lock is held, and no `f` in this file takes it again.
    f(unsafe { &mut *TABLE.0.get() }.get_or_insert_with(RBTree::new))
}

/// Memory for one entry.
pub(super) type Place = RBTreeNodeReservation<usize, Entry>;

/// Makes `entry` the one for `ring`.
pub(super) fn insert(ring: *mut ffi::perf_buffer, entry: Entry, place: Place) {
    drop(with_table(|table| {
        table.insert(place.into_node(ring.addr(), entry))
    }));
}

/// Removes the entry for `ring`, unless a newer one than that of `config` has replaced it.
pub(super) fn remove(ring: *mut ffi::perf_buffer, config: *const c_void) {
    drop(with_table(|table| {
        let entry = table.find_mut(&ring.addr())?;
        (entry.get().config == config).then(|| entry.remove_node())
    }));
}

/// Passes the entry for `ring` to `f`, during which it cannot be removed.
pub(super) fn find<R>(
    ring: *mut ffi::perf_buffer,
    f: impl FnOnce(Entry) -> Option<R>,
) -> Option<R> {
    with_table(|table| f(*table.get(&ring.addr())?))
}
