// SPDX-License-Identifier: GPL-2.0

//! Names the stubs of a procedure linkage table, which have no symbols.

use std::collections::HashMap;

use anyhow::Result;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SymbolIndex};

use super::elf::{Elf, FUNCTION};
use super::image::Extent;

type Rela = object::elf::Rela64<LittleEndian>;

const BTI: u32 = 0xd503_245f;
const BR_X17: u32 = 0xd61f_0220;

/// A stub that leads to a function of the file's own takes its name from `symbols`.
pub fn stubs(elf: &Elf, symbols: &[Extent]) -> Result<Vec<Extent>> {
    let slots = slots(elf, symbols);
    let mut stubs = Vec::new();
    for section in [".plt", ".iplt"]
        .iter()
        .filter_map(|name| elf.section_by_name(name))
    {
        let words = section.data()?.chunks_exact(4);
        let words: Vec<_> = words
            .map(|word| u32::from_le_bytes([word[0], word[1], word[2], word[3]]))
            .collect();
        let address = |index: usize| section.address().wrapping_add(4 * index as u64);
        for (index, pair) in words.windows(2).enumerate() {
            let Some(slot) = slot_of(address(index), pair[0], pair[1]) else {
                continue;
            };
            // The first stub calls the loader, and has more before this pair.
            let (start, symbol) = match slots.get(&slot) {
                Some(name) => (
                    index - usize::from(index > 0 && words[index - 1] == BTI),
                    format!("{name}@plt"),
                ),
                None if index <= 2 => (0, "[plt]".into()),
                None => (index, "[plt]".into()),
            };
            let length = words[start..]
                .iter()
                .take(8)
                .position(|&word| word == BR_X17);
            let size = length.map_or(0, |length| 4 * (length as u64 + 1));
            stubs.push(Extent::new(address(start), size, symbol, FUNCTION));
        }
    }
    Ok(stubs)
}

/// The address from which `adrp x16` at `address`, and then `ldr x17`, load.
fn slot_of(address: u64, adrp: u32, ldr: u32) -> Option<u64> {
    let pages = (((adrp << 8) as i32 >> 13) << 2) | ((adrp >> 29) & 3) as i32;
    let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    (adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211)
        .then(|| page.wrapping_add(8 * u64::from((ldr >> 10) & 0xfff)))
}

/// The function that the loader puts in each slot.
fn slots(elf: &Elf, symbols: &[Extent]) -> HashMap<u64, String> {
    let mut own: HashMap<u64, &Extent> = HashMap::new();
    for extent in symbols {
        let best = own.entry(extent.addresses.start).or_insert(extent);
        if extent.symbol.len() < best.symbol.len() {
            *best = extent;
        }
    }
    let sections = [".rela.plt", ".rela.iplt"].into_iter();
    let tables = sections.filter_map(|name| elf.section_by_name(name)?.data().ok());
    let imports = elf.dynamic_symbol_table();
    let entries = tables.filter_map(|table| object::slice_from_all_bytes::<Rela>(table).ok());
    let slot = |entry: &Rela| {
        let name = match entry.r_sym(LittleEndian, false) {
            0 => own
                .get(&(entry.r_addend.get(LittleEndian) as u64))?
                .symbol
                .clone(),
            index => {
                let symbol = imports
                    .as_ref()?
                    .symbol_by_index(SymbolIndex(index as usize));
                String::from_utf8_lossy(symbol.ok()?.name_bytes().ok()?).into()
            }
        };
        Some((entry.r_offset.get(LittleEndian), name))
    };
    entries.flatten().filter_map(slot).collect()
}
