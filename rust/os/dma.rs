// SPDX-License-Identifier: GPL-2.0

//! Cacheable memory that a device writes and the CPU reads.

use super::{bus, ffi, mmio::Registers};
use core::{ops::Range, slice};
use kernel::{
    device::Device, error::to_result, prelude::*, sync::aref::ARef, transmute::FromBytes,
};

/// Says how wide an address the device behind `registers` can put on the bus.
pub(super) fn set_address_bits(registers: &Registers, bits: u32) -> Result {
    let mask = u64::MAX.checked_shr(u64::BITS.saturating_sub(bits));
    // SAFETY: The device is live. Nobody else can be allocating for it, because that takes its
    // registers, which the caller owns.
    to_result(unsafe { ffi::dma_set_mask_and_coherent(registers.raw_device(), mask.unwrap_or(0)) })
}

/// One contiguous piece of memory for trace.
///
/// No ETR in a mainline device tree is coherent, and an emulator has no caches to show a missing
/// sync. So [`DmaBuf::read`], which syncs, is the only way to the contents.
///
/// # Invariants
///
/// `memory` and `address` are a non-coherent allocation of `size` bytes for `device`. The CPU
/// has not written to it since it was synced for the device.
pub(super) struct DmaBuf {
    device: ARef<Device>,
    memory: *mut u8,
    address: ffi::dma_addr_t,
    size: usize,
}

// SAFETY: The allocation can be used and freed on any CPU.
unsafe impl Send for DmaBuf {}
// SAFETY: Shared access only syncs and reads the memory.
unsafe impl Sync for DmaBuf {}

impl DmaBuf {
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

    pub(super) fn device(&self) -> &Device {
        &self.device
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
            reader(slice::from_raw_parts(self.memory.add(range.start), len));
        }
    }
}

impl Drop for DmaBuf {
    fn drop(&mut self) {
        let (device, memory) = (bus::raw(&self.device), self.memory.cast());
        // SAFETY: By the type invariant, the allocation is ours.
        unsafe { ffi::sluice_dma_free_noncoherent(device, self.size, memory, self.address) }
    }
}

/// Coherent memory for a table that a device reads. The `kernel` crate's asks for proof that the
/// device is bound, which a buffer that can outlive the binding cannot give.
///
/// # Invariants
///
/// `entries` and `address` are a coherent allocation for `device`.
pub(super) struct DmaTable<T> {
    device: ARef<Device>,
    entries: *mut [T],
    pub(super) address: ffi::dma_addr_t,
}

// SAFETY: The allocation can be used and freed on any CPU.
unsafe impl<T: Send> Send for DmaTable<T> {}
// SAFETY: Shared access does not touch the memory.
unsafe impl<T: Sync> Sync for DmaTable<T> {}

impl<T: FromBytes> DmaTable<T> {
    pub(super) fn new(device: &Device, len: usize) -> Result<Self> {
        let (size, mut address) = (len.checked_mul(size_of::<T>()).ok_or(ENOMEM)?, 0);
        // SAFETY: The device is live, and `address` is writable.
        let memory = unsafe {
            ffi::dma_alloc_attrs(bus::raw(device), size, &mut address, ffi::GFP_KERNEL, 0)
        };
        if memory.is_null() {
            return Err(ENOMEM);
        }
        // INVARIANT: Allocated above.
        Ok(Self {
            device: device.into(),
            entries: core::ptr::slice_from_raw_parts_mut(memory.cast(), len),
            address,
        })
    }

    pub(super) fn entries(&mut self) -> &mut [T] {
        // SAFETY: The allocation is zeroed and ours, and the device only reads it.
        unsafe { &mut *self.entries }
    }
}

impl<T> Drop for DmaTable<T> {
    fn drop(&mut self) {
        let (device, size) = (
            bus::raw(&self.device),
            self.entries.len().wrapping_mul(size_of::<T>()),
        );
        // SAFETY: By the type invariant, the allocation is ours.
        unsafe { ffi::dma_free_attrs(device, size, self.entries.cast(), self.address, 0) }
    }
}
