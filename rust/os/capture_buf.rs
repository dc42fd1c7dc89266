// SPDX-License-Identifier: GPL-2.0

//! The buffer of a capture through sysfs, which the user sizes: contiguous, or else scattered.

use super::{dma::EtrBuf, ffi, mmio::Registers};
use core::ops::Range;
use kernel::{
    device::{Bound, Device},
    dma::{Coherent, CoherentBox},
    page::PAGE_SIZE,
    prelude::*,
};

/// The ETR's own pages, whatever the kernel's are.
const ETR_PAGE: usize = 4096;
const ENTRIES_PER_TABLE: usize = ETR_PAGE / size_of::<u32>();

/// The kinds of table entry.
const LAST: u32 = 1;
const NORMAL: u32 = 2;
const LINK: u32 = 3;

/// A buffer that the ETR does not know, unless [`super::tmc::Tmc`] owns it.
///
/// # Invariants
///
/// The chunks are of one size. Without a table there is one; otherwise the table lists them all.
pub(crate) struct CaptureBuf {
    chunks: KVVec<EtrBuf>,
    table: Option<Coherent<[u32]>>,
    size: usize,
}

/// Returns the table entry for the page at `address`, which must fit in 40 bits.
fn entry(address: u64, kind: u32) -> Result<u32> {
    Ok(u32::try_from((address >> ETR_PAGE.trailing_zeros()) << 4)? | kind)
}

impl CaptureBuf {
    /// Allocates `size` bytes in one piece.
    pub(crate) fn contiguous(etr: &Registers, size: usize) -> Result<Self> {
        let mut chunks = KVVec::new();
        chunks.push(EtrBuf::new(etr.device(), size)?, GFP_KERNEL)?;
        Ok(Self {
            chunks,
            table: None,
            size,
        })
    }

    /// Allocates `size` bytes a page at a time, for an ETR that can scatter.
    #[allow(
        clippy::disallowed_methods,
        reason = "the divisor and the step are constants"
    )]
    pub(crate) fn scattered(etr: &Registers, size: usize) -> Result<Self> {
        let mut chunks = KVVec::with_capacity(size / PAGE_SIZE, GFP_KERNEL)?;
        for _ in 0..size / PAGE_SIZE {
            chunks.push(EtrBuf::new(etr.device(), PAGE_SIZE)?, GFP_KERNEL)?;
        }
        let size = chunks.len().saturating_mul(PAGE_SIZE);
        let pages = size / ETR_PAGE;

        // The last slot of each table links to the next.
        let tables = pages.div_ceil(ENTRIES_PER_TABLE - 1);
        let entries = tables.saturating_mul(ENTRIES_PER_TABLE);
        // SAFETY: Registers are mapped only while their device is bound.
        let device = unsafe { Device::<Bound>::from_raw(etr.raw_device()) };
        let table = CoherentBox::zeroed_slice(device, entries, GFP_KERNEL)?;
        let table = Coherent::<[u32]>::from(table);
        // SAFETY: The ETR does not know the table yet, and nothing else refers to it.
        let slots = unsafe { table.as_mut() };
        let mut addresses = (chunks.iter())
            .flat_map(|chunk| {
                (0..PAGE_SIZE as u64)
                    .step_by(ETR_PAGE)
                    .map(|offset| chunk.address().wrapping_add(offset))
            })
            .peekable();
        let mut next = table.dma_address();
        for slot in slots.iter_mut() {
            next = next.wrapping_add(size_of::<u32>() as u64);
            if next as usize % ETR_PAGE == 0 {
                *slot = entry(next, LINK)?;
                continue;
            }
            let address = addresses.next().ok_or(EINVAL)?;
            if addresses.peek().is_none() {
                *slot = entry(address, LAST)?;
                break;
            }
            *slot = entry(address, NORMAL)?;
        }
        drop(addresses);
        // INVARIANT: Listed above.
        Ok(Self {
            chunks,
            table: Some(table),
            size,
        })
    }

    /// Returns the size in bytes.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Lends `reader` the start of `range`: as much of it as is contiguous.
    pub(crate) fn read(&self, range: Range<usize>, reader: impl FnOnce(&[u8])) {
        let chunk_size = self.chunk_size();
        let index = range.start.checked_div(chunk_size);
        let chunk = index.and_then(|index| self.chunks.get(index));
        if let (Some(chunk), Some(start)) = (chunk, range.start.checked_rem(chunk_size)) {
            let end = chunk_size.min(start.saturating_add(range.len()));
            // SAFETY: The ETR writes only to a buffer that its `Tmc` owns, and that lends it to
            // nobody.
            unsafe { chunk.read(start..end, reader) }
        }
    }

    pub(super) fn is_scattered(&self) -> bool {
        self.table.is_some()
    }

    /// Returns the value for the ETR's base address register.
    pub(super) fn base(&self) -> ffi::dma_addr_t {
        self.table
            .as_ref()
            .map_or(self.first_byte(), Coherent::dma_address)
    }

    /// Returns the address at which the ETR starts to write.
    pub(super) fn first_byte(&self) -> ffi::dma_addr_t {
        self.chunks.first().map_or(0, EtrBuf::address)
    }

    /// Returns the offset that the ETR's write pointer stands for.
    pub(super) fn offset_of(&self, pointer: u64) -> Option<usize> {
        self.chunks.iter().enumerate().find_map(|(index, chunk)| {
            let offset = usize::try_from(pointer.checked_sub(chunk.address())?).ok()?;
            let start = index.checked_mul(chunk.size())?;
            start.checked_add(offset).filter(|_| offset < chunk.size())
        })
    }

    fn chunk_size(&self) -> usize {
        self.chunks.first().map_or(PAGE_SIZE, EtrBuf::size)
    }
}
