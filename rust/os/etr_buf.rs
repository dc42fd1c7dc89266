// SPDX-License-Identifier: GPL-2.0

//! An `etr_buf`: a buffer for an ETR. One for a capture through sysfs can be scattered, and one
//! behind a CATU always is.

use super::{
    catu::{self, Catu},
    dma::{DmaBuf, DmaTable},
    ffi,
    mmio::Registers,
};
use crate::logic::hw::port::TmcBuffer;
use core::ops::Range;
use kernel::{device::Device, page::PAGE_SIZE, prelude::*, sync::Arc};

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
/// Each piece has `piece_size` bytes. Without a table there is at most one; otherwise the table
/// lists all.
#[derive(Default)]
pub(crate) struct EtrBuf {
    pieces: KVVec<DmaBuf>,
    piece_size: usize,
    table: Option<Table>,
}

enum Table {
    Etr(DmaTable<u32>),
    Catu(DmaTable<u64>),
}

/// An ETR's way to memory.
#[derive(Clone)]
pub(crate) struct Memory {
    pub(crate) etr: Arc<Registers>,
    pub(crate) catu: Option<Arc<Catu>>,
}

impl Memory {
    /// Returns the device whose writes reach memory.
    fn device(&self) -> &Device {
        (self.catu.as_deref()).map_or(self.etr.device(), Catu::device)
    }
}

/// Returns the table entry for the page at `address`, which must fit in 40 bits.
fn entry(address: u64, kind: u32) -> Result<u32> {
    Ok(u32::try_from((address >> ETR_PAGE.trailing_zeros()) << 4)? | kind)
}

impl EtrBuf {
    fn new(memory: &Memory, count: usize, piece_size: usize) -> Result<Self> {
        let mut pieces = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            pieces.push(DmaBuf::new(memory.device(), piece_size)?, GFP_KERNEL)?;
        }
        Ok(Self {
            pieces,
            piece_size,
            table: None,
        })
    }

    /// Allocates `size` bytes that the ETR sees in one piece.
    pub(crate) fn contiguous(memory: &Memory, size: usize) -> Result<Self> {
        let Some(catu) = &memory.catu else {
            return Self::new(memory, 1, size);
        };
        let mut this = Self::new(memory, size / PAGE_SIZE, PAGE_SIZE)?;
        // INVARIANT: They list all.
        this.table = Some(Table::Catu(
            catu.tables(this.size() / catu::PAGE, this.small_pages())?,
        ));
        Ok(this)
    }

    /// Returns the address of each 4 KiB, in a buffer whose pieces are pages.
    #[allow(clippy::disallowed_methods, reason = "the step is a constant")]
    fn small_pages(&self) -> impl Iterator<Item = u64> + '_ {
        (self.pieces.iter().map(DmaBuf::address))
            .flat_map(|start| (start..start.saturating_add(PAGE_SIZE as u64)).step_by(ETR_PAGE))
    }

    /// Allocates `size` bytes a page at a time, for an ETR that can scatter.
    #[allow(clippy::disallowed_methods, reason = "with constant arguments")]
    pub(crate) fn scattered(memory: &Memory, size: usize) -> Result<Self> {
        if memory.catu.is_some() {
            return Self::contiguous(memory, size);
        }
        let mut this = Self::new(memory, size / PAGE_SIZE, PAGE_SIZE)?;
        // The last slot of each table links to the next.
        let tables = (this.size() / ETR_PAGE).div_ceil(ENTRIES_PER_TABLE - 1);
        let entries = tables.saturating_mul(ENTRIES_PER_TABLE);
        let mut table = DmaTable::new(memory.device(), entries)?;
        let mut addresses = this.small_pages().peekable();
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
        drop(addresses);
        // INVARIANT: Listed above.
        this.table = Some(Table::Etr(table));
        Ok(this)
    }

    /// Returns the size in bytes.
    pub(crate) fn size(&self) -> usize {
        self.pieces.len().saturating_mul(self.piece_size)
    }

    /// An empty one is for any ETR, and none starts on it.
    pub(super) fn is_for(&self, memory: &Memory) -> bool {
        (self.pieces.first()).is_none_or(|piece| core::ptr::eq(piece.device(), memory.device()))
    }

    pub(super) fn is_scattered(&self) -> bool {
        matches!(self.table, Some(Table::Etr(_)))
    }

    pub(super) fn catu_tables(&self) -> Option<&DmaTable<u64>> {
        match &self.table {
            Some(Table::Catu(tables)) => Some(tables),
            _ => None,
        }
    }

    /// Returns the value for the ETR's base address register.
    pub(super) fn base(&self) -> ffi::dma_addr_t {
        match &self.table {
            Some(Table::Etr(table)) => table.address,
            _ => self.first_byte(),
        }
    }

    /// Returns the address at which the ETR starts to write.
    pub(super) fn first_byte(&self) -> ffi::dma_addr_t {
        match self.catu_tables() {
            Some(_) => catu::INPUT_ADDRESS.into(),
            None => self.pieces.first().map_or(0, DmaBuf::address),
        }
    }

    /// Returns the offset that the ETR's write pointer stands for.
    pub(super) fn offset_of(&self, pointer: u64) -> Option<usize> {
        if !self.is_scattered() {
            let offset = usize::try_from(pointer.checked_sub(self.first_byte())?).ok();
            return offset.filter(|&offset| offset <= self.size());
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
