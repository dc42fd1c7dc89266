// SPDX-License-Identifier: GPL-2.0

//! A ring that is being mapped, and what can be reached from there.

use super::{ffi, ring_view::RingPages, task::Thread};
use crate::logic::user_page::UserPage;
use core::ptr::NonNull;
use kernel::{page::PAGE_SIZE, task::Task};

/// # Invariants
///
/// The current task is in `mmap` for the AUX area of `event`, and holds its `mmap_lock`.
#[derive(Clone, Copy)]
pub(crate) struct Mapping<'a> {
    pub(super) event: *mut ffi::perf_event,
    /// The pages of the AUX area.
    pub(crate) pages: RingPages<'a>,
}

impl Mapping<'_> {
    /// Returns the thread that the ring follows from CPU to CPU, if it is of that kind.
    pub(crate) fn thread(&self) -> Option<Thread> {
        // SAFETY: By the type invariant, the event is live. One that has no CPU has a task, to
        // which it holds a reference.
        unsafe {
            let task = ffi::sluice_event_target(self.event).cast::<Task>();
            (ffi::sluice_event_cpu(self.event) < 0).then(|| Thread((&*task).into()))
        }
    }

    /// Returns the event's file, or null if the reader has not mapped the data ring through that.
    pub(super) fn file(&self) -> *mut ffi::file {
        // SAFETY: By the type invariant, the lock keeps the areas as they are.
        unsafe {
            let area = ffi::sluice_find_data_ring(self.event, false);
            area.as_ref()
                .map_or(core::ptr::null_mut(), |area| area.vm_file)
        }
    }

    /// Finds the page in which the reader keeps its tails. perf's way to it is private, but the
    /// reader has had to map it in order to ask for an AUX area.
    pub(crate) fn user_page(&self) -> Option<MmapPage> {
        // SAFETY: By the type invariant, the lock keeps the areas and their files as they are.
        // perf maps the whole of a data ring at once, and holds its pages while that lasts.
        unsafe {
            let area = ffi::sluice_find_data_ring(self.event, true);
            let page = NonNull::new(area).map(|_| ffi::sluice_first_page(area))?;
            let page = NonNull::new(page)?;
            ffi::sluice_get_page(page.as_ptr());
            // INVARIANT: Counted above.
            Some(MmapPage {
                page,
                address: ffi::sluice_page_address(page.as_ptr()).cast(),
                data_size: ffi::sluice_vma_size(area).saturating_sub(PAGE_SIZE),
                data_watermark: ffi::sluice_event_data_watermark(self.event) as usize,
            })
        }
    }
}

/// The `perf_event_mmap_page` of a ring.
///
/// # Invariants
///
/// It holds a reference to `page`, which has order 0 and is mapped at `address`.
pub(crate) struct MmapPage {
    page: NonNull<ffi::page>,
    address: *mut ffi::perf_event_mmap_page,
    data_size: usize,
    data_watermark: usize,
}

// SAFETY: The page can be put on any CPU.
unsafe impl Send for MmapPage {}
// SAFETY: It is accessed only as memory that anyone may change.
unsafe impl Sync for MmapPage {}

impl MmapPage {
    /// Reads it.
    pub(crate) fn read(&self) -> UserPage {
        // SAFETY: By the type invariant, the page is live. To the kernel's memory model these are
        // relaxed loads.
        unsafe {
            // The tail first, so that it cannot seem to have passed the head.
            let data_tail = (&raw const (*self.address).data_tail).read_volatile() as usize;
            ffi::sluice_smp_rmb();
            UserPage {
                aux_tail: (&raw const (*self.address).aux_tail).read_volatile() as usize,
                data_head: (&raw const (*self.address).data_head).read_volatile() as usize,
                data_tail,
                data_size: self.data_size,
                data_watermark: self.data_watermark,
            }
        }
    }

    /// Shows the reader of a snapshot ring a head, until perf next closes a handle on that.
    pub(crate) fn set_aux_head(&self, head: usize) {
        // SAFETY: By the type invariant, the page is live. perf writes this field and never reads it.
        unsafe { (&raw mut (*self.address).aux_head).write_volatile(head as u64) }
    }
}

impl Drop for MmapPage {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the reference is ours.
        unsafe { ffi::__free_pages(self.page.as_ptr(), 0) }
    }
}
