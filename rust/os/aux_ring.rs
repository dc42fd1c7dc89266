// SPDX-License-Identifier: GPL-2.0

//! perf's AUX ring, and the link between it and the source on this CPU.

use super::{ffi, source::Source};
use core::cell::{RefCell, RefMut};
use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    interrupt::LocalInterruptDisabled,
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
};

/// `PERF_AUX_FLAG_TRUNCATED`.
pub(crate) const TRUNCATED: u64 = ffi::PERF_AUX_FLAG_TRUNCATED as u64;
/// `PERF_AUX_FLAG_PARTIAL`.
pub(crate) const PARTIAL: u64 = ffi::PERF_AUX_FLAG_PARTIAL as u64;
/// `PERF_AUX_FLAG_COLLISION`.
pub(crate) const COLLISION: u64 = ffi::PERF_AUX_FLAG_COLLISION as u64;

/// A ring that user space is mapping, and the event that it is for.
#[derive(Clone, Copy)]
pub(crate) struct Mapping {
    /// The size of the ring in bytes.
    pub(crate) size: usize,
    /// The event's `aux_watermark`.
    pub(crate) aux_watermark: u32,
    /// Whether the ring is for snapshots.
    pub(crate) overwrite: bool,
    /// Whether the event is attached to a task.
    pub(crate) follows_task: bool,
    /// The event's `exclude_kernel`.
    pub(crate) excludes_kernel: bool,
}

/// A mapped ring, with the driver's `D` for it.
///
/// # Invariants
///
/// `pages` was the page array of the AUX area of `ring`, of `mapping.size` bytes, when this was
/// made. perf may have freed both since.
pub(super) struct Buffer<D> {
    pub(super) ring: *mut ffi::perf_buffer,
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
/// and keeps that alive.
pub(crate) struct Link<D> {
    pub(super) handle: *mut ffi::perf_output_handle,
    pub(super) event: *mut ffi::perf_event,
    pub(super) path: *mut ffi::coresight_path,
    pub(super) buffer: Arc<Buffer<D>>,
}

impl<D> Link<D> {
    /// Returns the driver's data for the ring.
    pub(crate) fn data(&self) -> &D {
        &self.buffer.data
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
            position %= self.buffer.mapping.size;
            let in_page = position % PAGE_SIZE;
            let (chunk, rest) = bytes.split_at(bytes.len().min(PAGE_SIZE - in_page));
            // SAFETY: The transaction keeps the pages and their array alive. `position` is within
            // the ring and `chunk` ends within its page. User space may access the page at any
            // time, so no reference to it is made.
            unsafe {
                let page = (*self.buffer.pages.add(position / PAGE_SIZE)).cast::<u8>();
                core::ptr::copy_nonoverlapping(chunk.as_ptr(), page.add(in_page), chunk.len());
            }
            position += chunk.len();
            bytes = rest;
        }
    }

    /// Moves the head by `len` without a record, if a transaction is open and has that much free.
    pub(crate) fn skip(&mut self, len: usize) {
        if self.transaction().is_some() {
            Self::publish_writes();
            // SAFETY: The handle is open.
            unsafe { ffi::perf_aux_output_skip(self.handle, len) };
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
        // INVARIANT: perf stops the event before it replaces the AUX area of its ring, but
        // redirects it to another ring first. Such a transaction is ended at once.
        unsafe {
            let opened = !ffi::perf_aux_output_begin(self.handle, self.event).is_null();
            if opened && (*self.handle).rb != self.buffer.ring {
                ffi::perf_aux_output_end(self.handle, 0);
            }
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

    fn set_source_running(&mut self, running: bool) {
        if let Some(source) = Source::of_cpu(&self.buffer.sources, CpuId::current().as_u32()) {
            // SAFETY: By the type invariant, this is that CPU, interrupts are off and there is a
            // path.
            unsafe { source.set_running(self.path, running) }
        }
    }

    /// perf leaves it to the driver to order the data before the head.
    fn publish_writes() {
        kernel::sync::barrier::smp_mb(kernel::sync::barrier::Write);
    }
}

/// The [`Link`] of each CPU to one sink.
pub(crate) struct Links<D>(KVec<RefCell<Option<Link<D>>>>);

// SAFETY: The links are empty by the time that this can move, and `D` is `Send` regardless.
unsafe impl<D: Send + Sync> Send for Links<D> {}
// SAFETY: Each CPU reaches only its own element, with interrupts off and never from an NMI.
unsafe impl<D: Send + Sync> Sync for Links<D> {}

impl<D> Links<D> {
    /// Creates the table, with no link in it.
    pub(crate) fn new() -> Result<Self> {
        let mut links = KVec::new();
        for _ in 0..nr_cpu_ids() {
            links.push(RefCell::new(None), GFP_KERNEL)?;
        }
        Ok(Self(links))
    }

    /// Borrows this CPU's link, if it has one that is not borrowed already.
    pub(crate) fn get<'a>(
        &'a self,
        irqs_off: &'a LocalInterruptDisabled,
    ) -> Option<RefMut<'a, Link<D>>> {
        RefMut::filter_map(self.slot(irqs_off)?, Option::as_mut).ok()
    }

    pub(super) fn slot<'a>(
        &'a self,
        _irqs_off: &'a LocalInterruptDisabled,
    ) -> Option<RefMut<'a, Option<Link<D>>>> {
        self.0
            .get(CpuId::current().as_u32() as usize)?
            .try_borrow_mut()
            .ok()
    }
}
