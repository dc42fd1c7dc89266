// SPDX-License-Identifier: GPL-2.0

//! perf's AUX ring, and the link between it and the source on this CPU.

use super::{ffi, source::Source};
use kernel::{cpu::CpuId, page::PAGE_SIZE, prelude::*, sync::Arc};

/// `PERF_AUX_FLAG_TRUNCATED`.
pub(crate) const TRUNCATED: u64 = ffi::PERF_AUX_FLAG_TRUNCATED as u64;
/// `PERF_AUX_FLAG_PARTIAL`.
pub(crate) const PARTIAL: u64 = ffi::PERF_AUX_FLAG_PARTIAL as u64;
/// `PERF_AUX_FLAG_COLLISION`.
pub(crate) const COLLISION: u64 = ffi::PERF_AUX_FLAG_COLLISION as u64;
/// `PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW`.
pub(crate) const FORMAT_RAW: u64 = ffi::PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW as u64;

/// A ring that user space is mapping, and the event that it is for.
#[derive(Clone, Copy)]
pub(crate) struct Mapping {
    /// The size of the ring in bytes.
    pub(crate) size: usize,
    /// The event's `aux_watermark`.
    pub(crate) aux_watermark: u32,
    /// Whether the ring is for snapshots.
    pub(crate) overwrite: bool,
}

/// A mapped ring, with the driver's `D` for it.
///
/// # Invariants
///
/// `pages` was the page array of an AUX area of `mapping.size` bytes, when this was
/// made. perf may have freed it since.
pub(super) struct Buffer<D> {
    pub(super) pages: *mut *mut c_void,
    pub(super) mapping: Mapping,
    pub(super) sources: KVec<Source>,
    pub(super) data: D,
}

// SAFETY: The pointers are followed only through a `Link`, which has the right to.
unsafe impl<D: Send> Send for Buffer<D> {}
// SAFETY: As above.
unsafe impl<D: Sync> Sync for Buffer<D> {}

/// The state of an open AUX transaction. Positions run freely.
pub(crate) struct Transaction {
    /// Where the next record goes.
    pub(crate) head: usize,
    /// How many bytes may be written there. Meaningless in a snapshot ring.
    pub(crate) free: usize,
    /// The position at which perf next wakes the reader.
    pub(crate) wakeup: usize,
}

/// The event that is running on this CPU: its ring and its source.
///
/// # Invariants
///
/// A link exists only from the sink's `enable` to its `disable`, and is used only on that CPU
/// with interrupts off. Throughout, `event` is active, `path` is its path, and `handle` is the PMU
/// driver's handle for this CPU. While the handle is open, it is open on the AUX area of `buffer`,
/// whose private data is `aux`, and keeps that alive. A link whose handle is closed ends before
/// its CPU next takes an interrupt, which `free_buffer` waits for.
pub(crate) struct Link<D> {
    pub(super) handle: *mut ffi::perf_output_handle,
    pub(super) event: *mut ffi::perf_event,
    pub(super) path: *mut ffi::coresight_path,
    pub(super) aux: *mut c_void,
    pub(super) buffer: Arc<Buffer<D>>,
    /// Whether perf is stopping the event.
    pub(super) stopping: bool,
}

impl<D> Link<D> {
    /// Returns the driver's data for the ring.
    pub(crate) fn data(&self) -> &D {
        &self.buffer.data
    }

    /// Returns whether the event is attached to a task. It need not be the one that mapped the ring.
    pub(crate) fn follows_task(&self) -> bool {
        // SAFETY: By the type invariant, the event is live.
        unsafe { ffi::sluice_event_follows_task(self.event) }
    }

    /// Returns the event's `exclude_kernel`.
    pub(crate) fn excludes_kernel(&self) -> bool {
        // SAFETY: By the type invariant, the event is live.
        unsafe { ffi::sluice_event_excludes_kernel(self.event) }
    }

    /// Describes the open transaction, if there is one.
    pub(crate) fn transaction(&self) -> Option<Transaction> {
        // SAFETY: By the type invariant, the handle is live and ours to use.
        let handle = unsafe { &*self.handle };
        (!handle.event.is_null()).then_some(Transaction {
            // SAFETY: In an AUX transaction, the union holds the head.
            head: unsafe { handle.__bindgen_anon_2.head },
            free: handle.size,
            wakeup: handle.wakeup,
        })
    }

    /// Stores `bytes` at `offset` past the head, if a transaction is open.
    pub(crate) fn write(&mut self, offset: usize, mut bytes: &[u8]) {
        let Some(transaction) = self.transaction() else {
            return;
        };
        let mut position = transaction.head.wrapping_add(offset);
        while !bytes.is_empty() {
            // perf maps only rings whose size is a power of two.
            position &= self.buffer.mapping.size.wrapping_sub(1);
            let in_page = position % PAGE_SIZE;
            let room = PAGE_SIZE.wrapping_sub(in_page);
            let (chunk, rest) = bytes.split_at_checked(room).unwrap_or((bytes, &[]));
            // SAFETY: The transaction keeps the pages and their array alive. `position` is within
            // the ring and `chunk` ends within its page. User space may access the page at any
            // time, so no reference to it is made.
            unsafe {
                let page = (*self.buffer.pages.add(position / PAGE_SIZE)).cast::<u8>();
                core::ptr::copy_nonoverlapping(chunk.as_ptr(), page.add(in_page), chunk.len());
            }
            position = position.wrapping_add(chunk.len());
            bytes = rest;
        }
    }

    /// Moves the head by `len` without a record, if a transaction is open and has that much free.
    pub(crate) fn skip(&mut self, len: usize) {
        let Some(transaction) = self.transaction() else {
            return;
        };
        Self::publish_writes();
        // SAFETY: The handle is open, and ours to use.
        unsafe {
            if self.buffer.mapping.overwrite {
                (*self.handle).__bindgen_anon_2.head = transaction.head.wrapping_add(len);
            } else {
                ffi::perf_aux_output_skip(self.handle, len);
            }
        }
    }

    /// Ends the open transaction, if there is one, with `len` new bytes.
    pub(crate) fn end(&mut self, len: usize, flags: u64) {
        let Some(transaction) = self.transaction() else {
            return;
        };
        Self::publish_writes();
        // SAFETY: The handle is open, and ours to use.
        unsafe {
            if self.buffer.mapping.overwrite {
                (*self.handle).__bindgen_anon_2.head = transaction.head.wrapping_add(len);
            }
            ffi::perf_aux_output_flag(self.handle, flags);
            ffi::perf_aux_output_end(self.handle, len);
        }
    }

    /// Opens a transaction, unless one is open or the ring is going away.
    pub(crate) fn begin(&mut self) {
        if self.transaction().is_some() {
            return;
        }
        // SAFETY: The handle is closed and the event is active.
        // INVARIANT: An inherited event runs on when its parent is redirected to another ring. Such
        // a transaction is ended at once.
        unsafe {
            let aux = ffi::perf_aux_output_begin(self.handle, self.event);
            if !aux.is_null() && aux != self.aux {
                ffi::perf_aux_output_end(self.handle, 0);
            }
        }
    }

    /// Ends the transaction if the event's parent has been redirected. perf tells no child, and may
    /// free the ring next.
    pub(crate) fn end_if_redirected(&mut self) {
        // SAFETY: By the type invariant, the handle and the event are live, and so is its parent.
        if unsafe { ffi::sluice_event_rb(self.event) != (*self.handle).rb } {
            self.end(0, 0);
        }
    }

    /// Stops the source, if it has been enabled.
    pub(crate) fn pause_source(&mut self) {
        self.set_source_running(false);
    }

    /// Restarts the source, if it has been enabled.
    pub(crate) fn resume_source(&mut self) {
        self.set_source_running(true);
    }

    /// Returns whether the user has paused the source through perf.
    pub(crate) fn is_paused_by_user(&self) -> bool {
        // SAFETY: By the type invariant, the event is live.
        unsafe { ffi::sluice_event_aux_paused(self.event) }
    }

    /// Returns whether perf has throttled the event's group.
    pub(super) fn is_throttled_by_perf(&self) -> bool {
        // SAFETY: By the type invariant, the event is live.
        unsafe { ffi::sluice_event_throttled(self.event) }
    }

    /// Returns whether the stopped source has sent all its trace.
    pub(crate) fn is_source_idle(&self) -> bool {
        // SAFETY: By the type invariant, this is its CPU, interrupts are off and it is on a path.
        let is_idle = |source: &Source| unsafe { source.is_idle() };
        self.source().is_none_or(is_idle)
    }

    fn source(&self) -> Option<&Source> {
        Source::of_cpu(&self.buffer.sources, CpuId::current().as_u32())
    }

    fn set_source_running(&mut self, running: bool) {
        if let Some(source) = self.source() {
            // SAFETY: By the type invariant, this is its CPU, interrupts are off and there is a
            // path.
            unsafe { source.set_running(self.path, running) }
        }
    }

    /// perf leaves it to the driver to order the data before the head.
    fn publish_writes() {
        kernel::sync::barrier::smp_mb(kernel::sync::barrier::Write);
    }
}
