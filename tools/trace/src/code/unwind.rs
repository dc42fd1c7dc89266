// SPDX-License-Identifier: GPL-2.0

//! What the unwind tables say: where stripped functions lie, and where exceptions are caught.

use std::ops::Range;

use anyhow::Result;
use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EndianSlice, LittleEndian, Pointer, Reader, UnwindSection,
};
use gimli::{DW_EH_PE_omit, DW_EH_PE_uleb128, DwEhPe};
use object::{Object, ObjectSection};

use super::elf::{nameless, Elf, NAMELESS};
use super::image::Extent;

/// An extent for each function in `.eh_frame`.
pub fn extents(name: &str, elf: &Elf) -> Result<Vec<Extent>> {
    let Some(section) = elf.section_by_name(".eh_frame") else {
        return Ok(Vec::new());
    };
    let handlers = elf.section_by_name(".gcc_except_table");
    let mut table = EhFrame::new(section.data()?, LittleEndian);
    table.set_address_size(8);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut extents) = (table.entries(&bases), Vec::new());
    // `gimli` stops at the augmentations for the B key and for memory tags. Symbols then have to do.
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(entry) = entry else {
            continue;
        };
        let Ok(entry) = entry.parse(EhFrame::cie_from_offset) else {
            continue;
        };
        let start = entry.initial_address();
        let mut extent = Extent::new(start, entry.len(), nameless(name, start), NAMELESS);
        if let (Some(Pointer::Direct(address)), Some(handlers)) = (entry.lsda(), &handlers) {
            let offset = address.wrapping_sub(handlers.address()) as usize;
            let bytes = handlers.data()?.get(offset..).unwrap_or_default();
            extent.landing_pads = landing_pads(start, bytes).unwrap_or_default();
        }
        extents.push(extent);
    }
    Ok(extents)
}

/// Reads the call sites of the function at `start`, as GCC and LLVM write them for arm64.
fn landing_pads(start: u64, bytes: &[u8]) -> gimli::Result<Vec<(Range<u64>, u64)>> {
    let mut header = EndianSlice::new(bytes, LittleEndian);
    let has_own_base = DwEhPe(header.read_u8()?) != DW_EH_PE_omit;
    if DwEhPe(header.read_u8()?) != DW_EH_PE_omit {
        let _types = header.read_uleb128()?;
    }
    let mut pads = Vec::new();
    if has_own_base || DwEhPe(header.read_u8()?) != DW_EH_PE_uleb128 {
        return Ok(pads);
    }
    let size = header.read_uleb128()?;
    let mut sites = header.split(size as usize)?;
    while !sites.is_empty() {
        let first = start.wrapping_add(sites.read_uleb128()?);
        let calls = first..first.wrapping_add(sites.read_uleb128()?);
        let (pad, _action) = (sites.read_uleb128()?, sites.read_uleb128()?);
        pads.extend((pad != 0).then(|| (calls, start.wrapping_add(pad))));
    }
    Ok(pads)
}
