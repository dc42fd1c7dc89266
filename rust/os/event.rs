// SPDX-License-Identifier: GPL-2.0

//! The perf event that is running on a CPU: its AUX ring and its source.

use super::{ffi, irqs_off::IrqsOff, log, percpu::PerCpu, source::Source};
use crate::logic::{
    primitives::{self, Event as _},
    record::Flags,
    ring::{Handle, Ring, BLOCK},
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

/// `PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW`.
pub(crate) const FORMAT_RAW: u64 = ffi::PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW as u64;

pub(super) fn perf_flags(flags: Flags) -> u64 {
    let gap = ffi::PERF_AUX_FLAG_PARTIAL | ffi::PERF_AUX_FLAG_COLLISION;
    let only_if = |is_set, bits: u32| if is_set { u64::from(bits) } else { 0 };
    only_if(flags.gap, gap) | only_if(flags.truncated, ffi::PERF_AUX_FLAG_TRUNCATED)
}

/// A mapped ring, with the driver's `D` for it.
///
/// # Invariants
///
/// `pages` was the page array of an AUX area of `ring.size` bytes, when this was made. perf may
/// have freed it since.
pub(super) struct AuxBuffer<D> {
    pub(super) pages: *const *mut c_void,
    pub(super) ring: Ring,
    /// The event that mapped it and, if that is known, its file. Either may be gone.
    pub(super) owner: (*mut ffi::perf_event, *mut ffi::file),
    pub(super) sources: KVec<Source>,
    pub(super) data: D,
}

// SAFETY: The pointers are followed only through an `Event`, which has the right to.
unsafe impl<D: Send> Send for AuxBuffer<D> {}
// SAFETY: As above.
unsafe impl<D: Sync> Sync for AuxBuffer<D> {}

/// The event that is running on this CPU.
///
/// # Invariants
///
/// It exists only from the sink's `enable` to its `disable`, or to the end of the loan in which that
/// comes, and is used only on that CPU with interrupts off. Throughout, `event` is active and has a
/// path, and `handle` is the PMU driver's handle for this CPU. While the handle is open, it is open
/// on the AUX area of `buffer`, whose private data is `aux`, and keeps that alive. An event whose
/// handle is closed ends before its CPU next takes an interrupt, which `free_buffer` waits for.
pub(crate) struct Event<D> {
    pub(super) handle: *mut ffi::perf_output_handle,
    pub(super) event: *mut ffi::perf_event,
    pub(super) aux: *mut c_void,
    pub(super) buffer: Arc<AuxBuffer<D>>,
    /// That of this event, which need not be the one that mapped the ring.
    pub(super) ring: Ring,
    /// The index of this CPU's source in those of `buffer`.
    pub(super) source: usize,
    pub(super) format: u64,
}

// SAFETY: By the type invariant, it is gone by the time that its table can move.
unsafe impl<D: Send + Sync> Send for Event<D> {}

impl<D> Event<D> {
    pub(super) fn is_source_saved(&self) -> bool {
        // SAFETY: By the type invariant, this is its CPU, interrupts are off and it is on a path.
        let is_saved = |source: &Source| unsafe { source.is_saved() };
        self.buffer.sources.get(self.source).is_some_and(is_saved)
    }

    fn is_stopped(&self) -> bool {
        // SAFETY: By the type invariant, the event is live.
        unsafe { ffi::sluice_event_stopped(self.event) }
    }

    /// Returns the driver's data for the ring.
    pub(crate) fn data(&self) -> &D {
        &self.buffer.data
    }

    /// Does what perf leaves to the driver before the head moves. Returns whether the handle is open.
    fn publish(&self, len: usize) -> bool {
        let Some(Handle { head, .. }) = self.handle() else {
            return false;
        };
        // SAFETY: The function has no requirement.
        unsafe { ffi::sluice_smp_wmb() };
        if self.buffer.ring.overwrite {
            // SAFETY: The handle is open, and ours to use.
            unsafe { (*self.handle).__bindgen_anon_2.head = head.wrapping_add(len) };
        }
        true
    }

    fn set_source_running(&self, running: bool) -> bool {
        // SAFETY: By the type invariant, this is its CPU, interrupts are off and there is a path.
        let set = |source: &Source| unsafe { source.set_running(running) };
        self.buffer.sources.get(self.source).is_some_and(set)
    }
}

impl<D> primitives::Event for Event<D> {
    fn ring(&self) -> Ring {
        self.ring
    }

    fn handle(&self) -> Option<Handle> {
        // SAFETY: By the type invariant, the handle is live and ours to use. In an AUX handle, the
        // union holds the head.
        unsafe {
            let handle = &*self.handle;
            (!handle.event.is_null()).then_some(Handle {
                head: handle.__bindgen_anon_2.head,
                free: handle.size,
                wakeup: handle.wakeup,
            })
        }
    }

    fn write(&self, offset: usize, mut bytes: &[u8]) {
        let Some(Handle { head, .. }) = self.handle() else {
            return;
        };
        let mut position = head.wrapping_add(offset);
        while !bytes.is_empty() {
            // perf maps only rings whose size is a power of two.
            position &= self.buffer.ring.size.wrapping_sub(1);
            let in_page = position % PAGE_SIZE;
            let left = PAGE_SIZE.wrapping_sub(in_page);
            let (piece, rest) = bytes.split_at_checked(left).unwrap_or((bytes, &[]));
            // SAFETY: The handle keeps the pages and their array alive. `position` is within the
            // ring and `piece` ends within its page. User space may access the page at any time, so
            // no reference to it is made.
            unsafe {
                let page = (*self.buffer.pages.add(position / PAGE_SIZE)).cast::<u8>();
                core::ptr::copy_nonoverlapping(piece.as_ptr(), page.add(in_page), piece.len());
            }
            position = position.wrapping_add(piece.len());
            bytes = rest;
        }
    }

    fn swap_blocks(&self, a: usize, b: usize) {
        let [a, b] = [a, b].map(|at| at & self.buffer.ring.size.wrapping_sub(BLOCK));
        if self.handle().is_some() && a != b {
            // SAFETY: The handle keeps the pages and their array alive. Each block is within the
            // ring and within one page, and they differ. No reference to them is made.
            unsafe {
                let block =
                    |at: usize| (*self.buffer.pages.add(at / PAGE_SIZE)).byte_add(at % PAGE_SIZE);
                core::ptr::swap_nonoverlapping::<u64>(block(a).cast(), block(b).cast(), BLOCK / 8);
            }
        }
    }

    fn skip(&self, len: usize) {
        if self.publish(len) && !self.buffer.ring.overwrite {
            // SAFETY: The handle is open, and ours to use.
            if unsafe { ffi::perf_aux_output_skip(self.handle, len) } != 0 {
                log::warn_once("padding does not fit its ring");
            }
        }
    }

    fn end(&self, len: usize, flags: Flags) {
        // Older kernels emit a record for any flag, even this one.
        let format = if len > 0 || flags.any() {
            self.format
        } else {
            0
        };
        if self.publish(len) {
            // SAFETY: The handle is open, and ours to use.
            unsafe {
                ffi::perf_aux_output_flag(self.handle, perf_flags(flags) | format);
                ffi::perf_aux_output_end(self.handle, len);
            }
        } else if len > 0 {
            log::warn_once("a record has no handle");
        }
    }

    fn begin(&self) {
        if self.handle().is_some() {
            return;
        }
        // SAFETY: The handle is closed and the event is active.
        // INVARIANT: An inherited event runs on when its parent is redirected to another ring. Such
        // a handle is closed at once.
        unsafe {
            let aux = ffi::perf_aux_output_begin(self.handle, self.event);
            if !aux.is_null() && aux != self.aux {
                ffi::perf_aux_output_end(self.handle, 0);
            }
        }
    }

    fn is_redirected(&self) -> bool {
        // SAFETY: By the type invariant, the handle and the event are live, and so is its parent.
        unsafe { ffi::sluice_event_rb(self.event) != (*self.handle).rb }
    }

    fn pause_source(&self) {
        self.set_source_running(false);
    }

    fn resume_source(&self) -> bool {
        // SAFETY: By the type invariant, the event is live.
        (unsafe { ffi::sluice_event_aux_paused(self.event) }) || self.set_source_running(true)
    }

    fn is_source_idle(&self) -> bool {
        // SAFETY: By the type invariant, this is its CPU, interrupts are off and it is on a path.
        let is_idle = |source: &Source| unsafe { source.is_idle() };
        self.buffer.sources.get(self.source).is_some_and(is_idle)
    }

    fn is_diverted(&self) -> bool {
        // SAFETY: By the type invariant, it is on a path. Sinks with ETFs do not share a buffer.
        let is_diverted = |source: &Source| unsafe { source.is_diverted() };
        (self.buffer.sources.get(self.source)).is_some_and(is_diverted)
    }
}

/// The [`Event`] of each CPU, for the sinks between which an event can move.
pub(crate) struct Events<D>(pub(super) PerCpu<Option<Event<D>>>);

impl<D> Events<D> {
    /// Creates the table, with no event in it.
    pub(crate) fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self(PerCpu::new(|_| Ok(None))?), GFP_KERNEL)?)
    }

    /// Lends `f` the event of this CPU, and then **stops the event if its handle is closed**, which
    /// calls the sink.
    ///
    /// Only an open handle keeps the ring and the path alive, and `munmap` overlooks an inherited
    /// event whose parent has been redirected.
    ///
    /// If `f` wakes a task, a tracepoint of the scheduler can make perf throttle the event's group
    /// there and then. The sink cannot take that stop until `f` is done, so `throttled` gives it.
    pub(crate) fn with_then_stop_if_closed<R>(
        &self,
        irqs_off: &IrqsOff,
        f: impl FnOnce(Option<&Event<D>>) -> R,
        throttled: impl FnOnce(&Event<D>),
    ) -> Option<R> {
        let (result, closed) = self.0.with(irqs_off, |slot| {
            let result = f(slot.as_ref());
            // INVARIANT: This ends an `Event` that perf has stopped.
            if let Some(event) = slot.take_if(|event| event.is_stopped()) {
                throttled(&event);
            }
            let closed = slot.as_ref().filter(|event| event.handle().is_none());
            (result, closed.map(|event| event.event))
        })?;
        if let Some(event) = closed {
            // SAFETY: The event is active on this CPU, and interrupts are off.
            // INVARIANT: This ends the `Event`.
            unsafe { ffi::sluice_event_stop(event) }
        }
        Some(result)
    }
}
