// SPDX-License-Identifier: GPL-2.0

//! The line of each instruction, and the inlined calls that lead there.
//!
//! `addr2line` gives neither discriminators nor the line at which a function starts.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::{ensure, Result};
use gimli::{constants as dw, AttributeValue, DwAt, EndianSlice, LittleEndian, UnitOffset};
use object::{Object, ObjectSection};

type Reader<'d> = EndianSlice<'d, LittleEndian>;
type Dwarf<'d> = gimli::Dwarf<Reader<'d>>;
type Unit<'d> = gimli::Unit<Reader<'d>>;

/// An attribute of GCC's that `gimli` does not name.
const DISCRIMINATOR: DwAt = DwAt(0x2136);
/// No real file comes near these.
const MOST_REFERENCES: usize = 8;
const MOST_INLINED: usize = 256;
const LARGEST_FUNCTION: u64 = 16 << 20;

/// A line, counted from the start of its function, and one of the blocks on it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    offset: u16,
    discriminator: u64,
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.discriminator {
            0 => write!(f, "{}", self.offset),
            discriminator => write!(f, "{}.{discriminator}", self.offset),
        }
    }
}

/// Where in the source an instruction comes from.
pub struct Place<'s> {
    pub function: &'s str,
    /// From the outermost.
    pub inlined: Vec<(Line, &'s str)>,
    pub line: Line,
    /// For how many runs of the line it stands, as in a loop that is unrolled.
    pub copies: u64,
}

impl<'s> Place<'s> {
    pub fn names(&self) -> impl Iterator<Item = &'s str> + '_ {
        self.inlined
            .iter()
            .map(|(_, name)| *name)
            .chain([self.function])
    }
}

/// A function, or an inlined call.
struct Scope {
    name: String,
    first_line: u64,
    /// The scope that it is inlined in, and the line and discriminator of the call.
    caller: Option<(usize, u64, u64)>,
}

#[derive(Default)]
pub struct Source {
    scopes: Vec<Scope>,
    /// The innermost scope of each instruction, its line and its discriminator.
    instructions: BTreeMap<u64, (usize, u64, u64)>,
}

impl Source {
    /// Reads all of each function that has an instruction in `runs`.
    pub fn read(file: &[u8], runs: &BTreeMap<u64, u64>) -> Result<Self> {
        let file = object::File::parse(file)?;
        let sections = gimli::DwarfSections::load(|id| match file.section_by_name(id.name()) {
            Some(section) => section.uncompressed_data(),
            None => Ok(Cow::default()),
        })?;
        let dwarf = sections.borrow(|section| EndianSlice::new(section, LittleEndian));
        let (mut source, mut headers) = (Self::default(), dwarf.units());
        while let Some(header) = headers.next()? {
            let (unit, known) = (dwarf.unit(header)?, source.scopes.len());
            source.add_scopes(&dwarf, &unit, runs)?;
            if source.scopes.len() > known {
                source.add_lines(&unit)?;
            }
        }
        Ok(source)
    }

    fn add_scopes(&mut self, dwarf: &Dwarf, unit: &Unit, runs: &BTreeMap<u64, u64>) -> Result<()> {
        // The scopes around the current entry, each with its depth.
        let mut around: Vec<(isize, usize)> = Vec::new();
        let (mut entries, mut depth) = (unit.entries(), 0);
        while let Some((step, entry)) = entries.next_dfs()? {
            depth += step;
            around.truncate(around.partition_point(|(own, _)| *own < depth));
            let number = |name| {
                anyhow::Ok(
                    entry
                        .attr(name)?
                        .and_then(|value| value.udata_value())
                        .unwrap_or(0),
                )
            };
            let caller = match (entry.tag(), around.last()) {
                (dw::DW_TAG_subprogram, _) => None,
                (dw::DW_TAG_inlined_subroutine, Some(&(_, scope))) => {
                    Some((scope, number(dw::DW_AT_call_line)?, number(DISCRIMINATOR)?))
                }
                _ => continue,
            };
            let (mut list, mut ranges) = (dwarf.die_ranges(unit, entry)?, Vec::new());
            while let Some(range) = list.next()? {
                // The linker leaves a function that it has dropped at 0.
                let size = range.end.saturating_sub(range.begin);
                ranges.extend(
                    (range.begin > 0 && size < LARGEST_FUNCTION && size > 0)
                        .then_some(range.begin..range.end),
                );
            }
            if caller.is_none()
                && !ranges
                    .iter()
                    .any(|range| runs.range(range.clone()).next().is_some())
            {
                continue;
            }
            ensure!(
                around.len() < MOST_INLINED,
                "its calls are inlined too deeply"
            );
            let (name, first_line) = declaration(dwarf, unit, entry.offset(), MOST_REFERENCES)?;
            let scope = self.scopes.len();
            self.scopes.push(Scope {
                name: name.unwrap_or_default(),
                first_line: first_line.unwrap_or(0),
                caller,
            });
            around.push((depth, scope));
            let addresses = ranges.into_iter().flat_map(|range| range.step_by(4));
            self.instructions
                .extend(addresses.map(|address| (address, (scope, 0, 0))));
        }
        Ok(())
    }

    fn add_lines(&mut self, unit: &Unit) -> Result<()> {
        let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else {
            return Ok(());
        };
        let (mut last, mut is_dropped) = (None, false);
        while let Some((_, row)) = rows.next_row()? {
            match last {
                Some((start, line, discriminator)) if start < row.address() && !is_dropped => {
                    for (_, known) in self.instructions.range_mut(start..row.address()) {
                        (known.1, known.2) = (line, discriminator);
                    }
                }
                Some(_) => {}
                None => is_dropped = row.address() == 0,
            }
            last = (!row.end_sequence()).then(|| {
                (
                    row.address(),
                    row.line().map_or(0, u64::from),
                    row.discriminator(),
                )
            });
        }
        Ok(())
    }

    /// By address. An instruction that belongs to no line is left out.
    pub fn places(&self) -> impl Iterator<Item = (u64, Place)> {
        let known = self
            .instructions
            .iter()
            .filter(|(_, (_, line, _))| *line > 0);
        known.map(|(&address, &(scope, line, discriminator))| {
            let (mut outermost, mut inlined) = (&self.scopes[scope], Vec::new());
            while let Some((caller, line, discriminator)) = outermost.caller {
                inlined.insert(
                    0,
                    (
                        self.line(caller, line, discriminator),
                        outermost.name.as_str(),
                    ),
                );
                outermost = &self.scopes[caller];
            }
            let place = Place {
                function: &outermost.name,
                inlined,
                line: self.line(scope, line, discriminator),
                copies: component(component(discriminator).1).0.max(1),
            };
            (address, place)
        })
    }

    fn line(&self, scope: usize, line: u64, discriminator: u64) -> Line {
        Line {
            offset: line.wrapping_sub(self.scopes[scope].first_line) as u16,
            discriminator: component(discriminator).0,
        }
    }
}

/// Splits the first number off one of LLVM's discriminators: the block, and then its copies.
fn component(bits: u64) -> (u64, u64) {
    let low = (bits >> 1) & 0x1f;
    match (bits & 1, bits & 0x40) {
        (1, _) => (0, bits >> 1),
        (_, 0) => (low, bits >> 7),
        _ => (low | ((bits >> 2) & 0xfe0), bits >> 14),
    }
}

/// The symbol and the first line of the function at `offset`, which other entries may hold.
fn declaration(
    dwarf: &Dwarf,
    unit: &Unit,
    offset: UnitOffset,
    references: usize,
) -> Result<(Option<String>, Option<u64>)> {
    let entry = unit.entry(offset)?;
    let text = |name| {
        let value = entry
            .attr_value(name)?
            .map(|value| dwarf.attr_string(unit, value));
        anyhow::Ok(
            value
                .transpose()?
                .map(|text| text.to_string_lossy().into_owned()),
        )
    };
    let origin = entry
        .attr_value(dw::DW_AT_abstract_origin)?
        .or(entry.attr_value(dw::DW_AT_specification)?);
    let (name, line) = match origin.filter(|_| references > 0) {
        Some(AttributeValue::UnitRef(offset)) => declaration(dwarf, unit, offset, references - 1)?,
        // Link-time optimisation inlines across units.
        Some(AttributeValue::DebugInfoRef(offset)) => {
            let (mut headers, mut found) = (dwarf.units(), (None, None));
            while let Some(header) = headers.next()? {
                if let Some(offset) = offset.to_unit_offset(&header) {
                    found = declaration(dwarf, &dwarf.unit(header)?, offset, references - 1)?;
                    break;
                }
            }
            found
        }
        _ => (None, None),
    };
    let own_line = entry
        .attr(dw::DW_AT_decl_line)?
        .and_then(|value| value.udata_value());
    Ok((
        text(dw::DW_AT_linkage_name)?
            .or(name)
            .or(text(dw::DW_AT_name)?),
        own_line.or(line),
    ))
}
