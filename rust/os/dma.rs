// SPDX-License-Identifier: GPL-2.0

//! Cacheable memory that a device writes and the CPU reads.

use super::{bus, ffi};
use core::ops::Range;
use kernel::{device::Device, prelude::*, sync::aref::ARef};

/// An `etr_buf`: one contiguous buffer for trace.
///
/// No ETR in a mainline device tree is coherent, and an emulator has no caches to show a missing
/// sync. So [`EtrBuf::read`], which syncs, is the only way to the contents.
///
/// # Invariants
///
/// `memory` and `address` are a non-coherent allocation of `size` bytes for `device`. The CPU
/// has not written to it since it was synced for the device.
pub(super) struct EtrBuf {
    device: ARef<Device>,
    memory: *mut u8,
    address: ffi::dma_addr_t,
    size: usize,
}

// SAFETY: The allocation can be used and freed on any CPU.
unsafe impl Send for EtrBuf {}
// SAFETY: Shared access only syncs and reads the memory.
unsafe impl Sync for EtrBuf {}

impl EtrBuf {
    pub(super) fn new(device: &Device, size: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: The device is live, and `address` is writable.
        let memory =
            unsafe { ffi::sluice_dma_alloc_noncoherent(bus::raw(device), size, &mut address) };
        if memory.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: This is the allocation just made. Zeroing it has left dirty cache lines, which
        // must not be written back over trace.
        unsafe { ffi::sluice_dma_sync_for_device(bus::raw(device), address, size) };
        // INVARIANT: Allocated and synced above.
        Ok(Self {
            device: device.into(),
            memory: memory.cast(),
            address,
            size,
        })
    }

    /// Returns the address at which the device sees the buffer.
    pub(super) fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Lends `range` to `reader`, unless it lies outside the buffer.
    ///
    /// # Safety
    ///
    /// The device must not write to the buffer during the call.
    pub(super) unsafe fn read(&self, range: Range<usize>, reader: impl FnOnce(&[u8])) {
        if range.is_empty() || range.end > self.size {
            return;
        }
        let (address, len) = (self.address.wrapping_add(range.start as u64), range.len());
        // SAFETY: The range is within the allocation, which was zeroed and so is initialised. The
        // caller guarantees that it does not change while the slice lives.
        // INVARIANT: Reading dirties no cache line, so no sync follows (see the
        // `DMA_FROM_DEVICE` example in `dma-api-howto.rst`).
        unsafe {
            ffi::sluice_dma_sync_for_cpu(bus::raw(&self.device), address, len);
            reader(core::slice::from_raw_parts(
                self.memory.add(range.start),
                len,
            ));
        }
    }
}

impl Drop for EtrBuf {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the allocation is ours.
        unsafe {
            ffi::sluice_dma_free_noncoherent(
                bus::raw(&self.device),
                self.size,
                self.memory.cast(),
                self.address,
            );
        }
    }
}
