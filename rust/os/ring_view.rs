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

/// A scratch page, a ring twice, and its first page again. Drop it where sleeping is allowed.
///
/// # Invariants
///
/// `address` maps `pages`, each element of which holds a reference to a page of order 0. They are
/// ours or user space's, so any contents are harmless.
pub(crate) struct RingView {
    address: NonNull<c_void>,
    pages: KVVec<*mut ffi::page>,
}

// SAFETY: The mapping can be used and removed on any CPU.
unsafe impl Send for RingView {}
// SAFETY: Shared access only reads the address and the length.
unsafe impl Sync for RingView {}

impl RingView {
    /// Maps `ring`.
    pub(crate) fn new(ring: RingPages<'_>) -> Result<Self> {
        let scratch = Page::alloc_page(GFP_KERNEL)?;
        let count = ring.0.len().saturating_mul(2).saturating_add(1);
        let mut pages = KVVec::with_capacity(count.saturating_add(1), GFP_KERNEL)?;
        pages.push(scratch.as_ptr(), GFP_KERNEL)?;
        for &address in ring.0.iter().cycle().take(count) {
            // SAFETY: By the invariant of `RingPages`, this is the address of a page.
            pages.push(unsafe { ffi::sluice_virt_to_page(address) }, GFP_KERNEL)?;
        }
        // SAFETY: The list holds that many live pages.
        let address = unsafe { ffi::sluice_vmap(pages.as_mut_ptr(), u32::try_from(pages.len())?) };
        let address = NonNull::new(address).ok_or(ENOMEM)?;
        for &page in &pages {
            // SAFETY: `scratch` or perf still holds the page.
            unsafe { ffi::sluice_get_page(page) };
        }
        // INVARIANT: Mapped and counted above.
        Ok(Self { address, pages })
    }

    pub(super) fn address(&self) -> usize {
        self.address.addr().get()
    }

    pub(super) fn len(&self) -> usize {
        self.pages.len().wrapping_mul(PAGE_SIZE)
    }
}

impl Drop for RingView {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the mapping and the references are ours.
        unsafe {
            ffi::vunmap(self.address.as_ptr());
            (self.pages.iter()).for_each(|&page| ffi::__free_pages(page, 0));
        }
    }
}
