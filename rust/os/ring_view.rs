// SPDX-License-Identifier: GPL-2.0

//! A contiguous mapping of a ring, for a device that takes virtual addresses.

use super::ffi;
use core::ptr::NonNull;
use kernel::{
    page::{Page, PAGE_SIZE},
    prelude::*,
};

/// The pages of a ring that is being mapped.
///
/// # Invariants
///
/// Each element is the address of a page that perf has allocated singly, and holds.
#[derive(Clone, Copy)]
pub(crate) struct RingPages<'a>(pub(super) &'a [*mut c_void]);

/// A counted reference to a page.
struct PageRef(*mut ffi::page);

impl Drop for PageRef {
    fn drop(&mut self) {
        // SAFETY: The reference is ours, and the page is of order 0.
        unsafe { ffi::__free_pages(self.0, 0) }
    }
}

/// A scratch page, a ring twice, and its first page again. Drop it where sleeping is allowed.
///
/// # Invariants
///
/// `address` maps `len` bytes, all in the pages that the other fields hold. They are ours or user
/// space's, so any contents are harmless.
pub(crate) struct RingView {
    address: NonNull<c_void>,
    len: usize,
    _scratch: Page,
    _ring: KVVec<PageRef>,
}

// SAFETY: The mapping can be used and removed on any CPU.
unsafe impl Send for RingView {}
// SAFETY: Shared access only reads the address and the length.
unsafe impl Sync for RingView {}

impl RingView {
    /// Maps `pages`.
    pub(crate) fn new(pages: RingPages<'_>) -> Result<Self> {
        let mut ring = KVVec::with_capacity(pages.0.len(), GFP_KERNEL)?;
        for &address in pages.0 {
            // SAFETY: By the invariant of `RingPages`, the page is live.
            let page = unsafe {
                let page = ffi::sluice_virt_to_page(address);
                ffi::sluice_get_page(page);
                PageRef(page)
            };
            ring.push(page, GFP_KERNEL)?;
        }
        let scratch = Page::alloc_page(GFP_KERNEL)?;

        let count = ring.len().saturating_mul(2).saturating_add(1);
        let mut list = KVVec::with_capacity(count.saturating_add(1), GFP_KERNEL)?;
        list.push(scratch.as_ptr(), GFP_KERNEL)?;
        for page in ring.iter().cycle().take(count) {
            list.push(page.0, GFP_KERNEL)?;
        }
        // SAFETY: The list holds that many live pages.
        let address = unsafe { ffi::sluice_vmap(list.as_mut_ptr(), u32::try_from(list.len())?) };
        // INVARIANT: Mapped above.
        Ok(Self {
            address: NonNull::new(address).ok_or(ENOMEM)?,
            len: list.len().wrapping_mul(PAGE_SIZE),
            _scratch: scratch,
            _ring: ring,
        })
    }

    pub(super) fn address(&self) -> usize {
        self.address.addr().get()
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }
}

impl Drop for RingView {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the mapping is ours.
        unsafe { ffi::vunmap(self.address.as_ptr()) }
    }
}
