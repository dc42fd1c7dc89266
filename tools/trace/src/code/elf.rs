// SPDX-License-Identifier: GPL-2.0

//! Makes an image of an ELF file.

use anyhow::{Context, Result};
use object::elf::{DT_INIT, PF_X, PT_LOAD, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind};

use super::image::{Extent, Image, Segment};
use super::{plt, unwind};

pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// The ranks of extents.
pub const FUNCTION: u8 = 0;
const LABEL: u8 = 1;
pub const NAMELESS: u8 = 2;

/// Whether `bytes` start as an ELF file for another machine does.
pub fn is_foreign(bytes: &[u8]) -> bool {
    const CLASS: usize = 4;
    bytes.get(CLASS) == Some(&object::elf::ELFCLASS32)
        || Elf::parse(bytes).is_ok_and(|elf| elf.architecture() != Architecture::Aarch64)
}

/// Reads only the instructions.
pub fn segments(name: &str, elf: &Elf) -> Result<Image> {
    let mut image = Image::empty(name);
    let headers = elf.elf_program_headers().iter().filter(|header| {
        header.p_type(LittleEndian) == PT_LOAD && header.p_flags(LittleEndian) & PF_X != 0
    });
    let places = headers.map(|header| {
        (
            header.p_vaddr(LittleEndian),
            header.file_range(LittleEndian),
        )
    });
    let places: Vec<_> = places.filter(|(_, (_, size))| *size > 0).collect();
    let first = places
        .iter()
        .map(|(_, (offset, _))| *offset)
        .min()
        .context("it has no code")?;
    let end = places
        .iter()
        .map(|(_, (offset, size))| offset.saturating_add(*size))
        .fold(first, u64::max);
    let bytes = elf.data().get(first as usize..end as usize);
    image.bytes = bytes.context("its code lies beyond its end")?.to_vec();
    image
        .segments
        .extend(places.into_iter().map(|(address, (offset, size))| Segment {
            address,
            offset,
            bytes: (offset - first) as usize..(offset - first + size) as usize,
        }));
    Ok(image)
}

/// `debug` is the file that has the symbols which were stripped from `elf`.
pub fn read(name: &str, elf: &Elf, debug: Option<&Elf>) -> Result<Image> {
    let mut image = segments(name, elf)?;
    image.entry = Some(elf.entry()).filter(|&entry| entry != 0);
    image.initialiser = initialiser(elf)?;
    let mut extents = symbols(elf);
    extents.extend(debug.map(symbols).unwrap_or_default());
    extents.extend(plt::stubs(elf, &extents)?);
    extents.extend(unwind::extents(name, elf)?);
    // The unwind table need not know these.
    let starts = image.entry.into_iter().chain(image.initialiser);
    extents.extend(starts.map(|start| Extent::new(start, 0, nameless(name, start), NAMELESS + 1)));
    image.set_functions(extents);
    Ok(image)
}

pub fn nameless(image: &str, start: u64) -> String {
    format!("[{}+{start:#x}]", image.trim_matches(['[', ']']))
}

fn symbols(elf: &Elf) -> Vec<Extent> {
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let extents = symbols.filter_map(|symbol| {
        let section = elf.section_by_index(symbol.section_index()?).ok()?;
        let rank = match symbol.elf_symbol().st_type() {
            STT_FUNC => FUNCTION,
            // That is the name of what the function chooses, and not its own.
            STT_GNU_IFUNC => LABEL,
            STT_NOTYPE if symbol.is_global() && section.kind() == SectionKind::Text => LABEL,
            _ => return None,
        };
        let name = String::from_utf8_lossy(symbol.name_bytes().ok()?);
        let name = name.split('@').next()?.into();
        Some(Extent::new(symbol.address(), symbol.size(), name, rank))
    });
    extents.collect()
}

fn initialiser(elf: &Elf) -> Result<Option<u64>> {
    for header in elf.elf_program_headers() {
        let entries = header
            .dynamic(LittleEndian, elf.data())?
            .unwrap_or_default();
        if let Some(entry) =
            (entries.iter()).find(|entry| entry.tag32(LittleEndian) == Some(DT_INIT))
        {
            return Ok(Some(entry.d_val(LittleEndian)));
        }
    }
    Ok(None)
}
