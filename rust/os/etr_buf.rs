// SPDX-License-Identifier: GPL-2.0

//! An `etr_buf`: a buffer for an ETR. One for a capture through sysfs can be scattered.

use super::{
    dma::{DmaBuf, DmaTable},
    ffi,
    mmio::Registers,
};
use crate::logic::hw::port::TmcBuffer;
use core::ops::Range;
use kernel::{page::PAGE_SIZE, prelude::*};

/// The ETR's own pages, whatever the kernel's are.
const ETR_PAGE: usize = 4096;
const ENTRIES_PER_TABLE: usize = ETR_PAGE / size_of::<u32>();

/// The kinds of table entry.
const LAST: u32 = 1;
const NORMAL: u32 = 2;
const LINK: u32 = 3;

/// A buffer that the ETR does not know, unless its `EtrPort` owns it.
///
/// # Invariants
///
/// Each piece has `piece_size` bytes. Without a table there is one; otherwise the table lists all.
pub(crate) struct EtrBuf {
    pieces: KVVec<DmaBuf>,
    piece_size: usize,
    table: Option<DmaTable>,
}

/// Returns the table entry for the page at `address`, which must fit in 40 bits.
fn entry(address: u64, kind: u32) -> Result<u32> {
    Ok(u32::try_from((address >> ETR_PAGE.trailing_zeros()) << 4)? | kind)
}

impl EtrBuf {
    fn new(etr: &Registers, count: usize, piece_size: usize) -> Result<Self> {
        let mut pieces = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            pieces.push(DmaBuf::new(etr.device(), piece_size)?, GFP_KERNEL)?;
        }
        Ok(Self {
            pieces,
            piece_size,
            table: None,
        })
    }

    /// Allocates `size` bytes in one piece.
    pub(crate) fn contiguous(etr: &Registers, size: usize) -> Result<Self> {
        Self::new(etr, 1, size)
    }

    /// Allocates `size` bytes a page at a time, for an ETR that can scatter.
    #[allow(clippy::disallowed_methods, reason = "with constant arguments")]
    pub(crate) fn scattered(etr: &Registers, size: usize) -> Result<Self> {
        let mut this = Self::new(etr, size / PAGE_SIZE, PAGE_SIZE)?;
        // The last slot of each table links to the next.
        let tables = (this.size() / ETR_PAGE).div_ceil(ENTRIES_PER_TABLE - 1);
        let entries = tables.saturating_mul(ENTRIES_PER_TABLE);
        let mut table = DmaTable::new(etr.device(), entries)?;
        let mut addresses = (this.pieces.iter().map(DmaBuf::address))
            .flat_map(|start| (start..start.saturating_add(PAGE_SIZE as u64)).step_by(ETR_PAGE))
            .peekable();
        let mut next = table.address;
        for slot in table.entries() {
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
        // INVARIANT: Listed above.
        this.table = Some(table);
        Ok(this)
    }

    /// Returns the size in bytes.
    pub(crate) fn size(&self) -> usize {
        self.pieces.len().saturating_mul(self.piece_size)
    }

    pub(super) fn is_for(&self, etr: &Registers) -> bool {
        (self.pieces.first()).is_some_and(|piece| core::ptr::eq(piece.device(), etr.device()))
    }

    pub(super) fn is_scattered(&self) -> bool {
        self.table.is_some()
    }

    /// Returns the value for the ETR's base address register.
    pub(super) fn base(&self) -> ffi::dma_addr_t {
        self.table
            .as_ref()
            .map_or(self.first_byte(), |table| table.address)
    }

    /// Returns the address at which the ETR starts to write.
    pub(super) fn first_byte(&self) -> ffi::dma_addr_t {
        self.pieces.first().map_or(0, DmaBuf::address)
    }

    /// Returns the offset that the ETR's write pointer stands for.
    pub(super) fn offset_of(&self, pointer: u64) -> Option<usize> {
        if let [only] = &*self.pieces {
            let offset = usize::try_from(pointer.checked_sub(only.address())?).ok();
            return offset.filter(|&offset| offset <= self.piece_size);
        }
        self.pieces.iter().enumerate().find_map(|(index, piece)| {
            let offset = usize::try_from(pointer.checked_sub(piece.address())?).ok()?;
            let start = index.checked_mul(self.piece_size)?;
            start
                .checked_add(offset)
                .filter(|_| offset < self.piece_size)
        })
    }
}

impl TmcBuffer for EtrBuf {
    /// Lends `reader` the start of `range`: as much of it as is contiguous.
    fn read(&self, range: Range<usize>, reader: impl FnOnce(&[u8])) {
        let piece_size = self.piece_size;
        let index = range.start.checked_div(piece_size);
        let piece = index.and_then(|index| self.pieces.get(index));
        if let (Some(piece), Some(start)) = (piece, range.start.checked_rem(piece_size)) {
            let end = piece_size.min(start.saturating_add(range.len()));
            // SAFETY: The ETR writes only to a buffer that its `EtrPort` owns, and that lends it to
            // nobody.
            unsafe { piece.read(start..end, reader) }
        }
    }
}
