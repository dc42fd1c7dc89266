// SPDX-License-Identifier: GPL-2.0

//! Finds a sink's buffer from perf's ring.
//!
//! A sink's `enable` is not given what its `alloc_buffer` returned, and the core's way to it is
//! private. Both see the address of the ring, so that is the key. Buffers are freed from a
//! workqueue, by which time the address may have been reused: the newest entry wins. It can be for
//! another sink, so there is one table for the whole module.
//!
//! It is an XArray, because a context switch must be able to read it without a lock.

use super::{ffi, irqs_off::IrqsOff};
use kernel::{error::to_result, prelude::*};

fn index(ring: *mut ffi::perf_buffer) -> c_ulong {
    ring.addr() >> 3
}

/// Makes `config`, which is aligned to a word, the entry for `ring`.
pub(super) fn insert(ring: *mut ffi::perf_buffer, config: *mut c_void) -> Result {
    // SAFETY: The table is static, and does not follow its entries.
    to_result(unsafe { ffi::sluice_ring_table_store(index(ring), config) })
}

/// Removes the entry for `ring`, unless a newer one has replaced `config`. A [`find`] may still
/// see it, until a grace period has passed.
pub(super) fn remove(ring: *mut ffi::perf_buffer, config: *mut c_void) {
    // SAFETY: As above.
    unsafe { ffi::sluice_ring_table_erase(index(ring), config) }
}

/// Returns the entry for `ring`, or null.
pub(super) fn find(_irqs_off: &IrqsOff, ring: *mut ffi::perf_buffer) -> *mut c_void {
    // SAFETY: As above.
    unsafe { ffi::sluice_ring_table_load(index(ring)) }
}
