// SPDX-License-Identifier: GPL-2.0

//! The [`Link`] of each CPU to a sink, and the rules for borrowing it.

use super::{aux_ring::Link, ffi};
use core::{
    cell::{RefCell, RefMut},
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
};
use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    interrupt::LocalInterruptDisabled,
    prelude::*,
    types::NotThreadSafe,
};

/// Keeps out the pseudo-NMIs from which perf can pause or stop an event. Drop these in the reverse
/// order of their creation, with interrupts still off.
struct NmiMask(c_ulong, NotThreadSafe);

impl NmiMask {
    fn new(_irqs_off: &LocalInterruptDisabled) -> Self {
        // SAFETY: The function has no requirement.
        Self(unsafe { ffi::sluice_daif_save() }, NotThreadSafe)
    }
}

impl Drop for NmiMask {
    fn drop(&mut self) {
        // SAFETY: These are the flags that were saved on this CPU. They have interrupts off.
        unsafe { ffi::sluice_daif_restore(self.0) }
    }
}

/// The [`Link`] of each CPU to one sink.
pub(crate) struct Links<D>(KVec<RefCell<Option<Link<D>>>>);

// SAFETY: The links are empty by the time that this can move, and `D` is `Send` regardless.
unsafe impl<D: Send + Sync> Send for Links<D> {}
// SAFETY: Each CPU reaches only its own element, with interrupts and pseudo-NMIs masked.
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
    pub(crate) fn get<'a>(&'a self, irqs_off: &'a LocalInterruptDisabled) -> Option<Borrow<'a, D>> {
        let mask = NmiMask::new(irqs_off);
        let link = RefMut::filter_map(self.slot()?, Option::as_mut).ok()?;
        Some(Borrow {
            link: ManuallyDrop::new(link),
            _mask: mask,
        })
    }

    /// Lends `f` the place of this CPU's link, unless that is borrowed.
    pub(super) fn edit(
        &self,
        irqs_off: &LocalInterruptDisabled,
        f: impl FnOnce(&mut Option<Link<D>>),
    ) {
        let _mask = NmiMask::new(irqs_off);
        self.slot().as_deref_mut().map(f);
    }

    fn slot(&self) -> Option<RefMut<'_, Option<Link<D>>>> {
        let slot = self.0.get(CpuId::current().as_u32() as usize)?;
        slot.try_borrow_mut().ok()
    }
}

/// A borrowed [`Link`].
///
/// Dropping it with no transaction open stops the event, which calls the sink back: hold none of
/// the sink's locks then.
pub(crate) struct Borrow<'a, D> {
    link: ManuallyDrop<RefMut<'a, Link<D>>>,
    _mask: NmiMask,
}

impl<D> Deref for Borrow<'_, D> {
    type Target = Link<D>;

    fn deref(&self) -> &Link<D> {
        &self.link
    }
}

impl<D> DerefMut for Borrow<'_, D> {
    fn deref_mut(&mut self) -> &mut Link<D> {
        &mut self.link
    }
}

impl<D> Drop for Borrow<'_, D> {
    fn drop(&mut self) {
        let event = self.event;
        let orphaned = self.transaction().is_none() && !self.stopping;
        // SAFETY: The field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.link) };
        if orphaned {
            // Only an open transaction keeps the ring and the path alive, and `munmap` overlooks
            // an inherited event whose parent has been redirected.
            //
            // SAFETY: The event is active on this CPU, and interrupts are off.
            // INVARIANT: This ends the link.
            unsafe { ffi::sluice_event_stop(event) }
        }
    }
}
