// SPDX-License-Identifier: GPL-2.0

//! LLVM's sample profile, as text: how often each line of each function has run.

mod dwarf;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{ensure, Context, Result};
use object::Object;
use sluice_trace::code::{Finder, Image};
use sluice_trace::flow::{Counts, Recording, Totals};

use super::name;
use dwarf::{Line, Source};

/// A function, or one of its inlined calls.
#[derive(Default)]
struct Profile<'s> {
    entries: u64,
    /// How often each line has run, and has called each function.
    lines: BTreeMap<Line, (u64, BTreeMap<&'s str, u64>)>,
    inlined: BTreeMap<(Line, &'s str), Profile<'s>>,
}

pub fn write(
    recording: &Recording,
    tid: Option<u32>,
    binary: &Path,
    finder: &Finder,
    output: impl Write,
) -> Result<Totals> {
    let shown = name(binary);
    let mut bytes = fs::read(binary).with_context(|| format!("cannot read {shown}"))?;
    let file = object::File::parse(&*bytes)
        .with_context(|| format!("{shown} is damaged, or is not an ELF file"))?;
    let id = file.build_id()?.map(<[u8]>::to_vec);
    if file.section_by_name(".debug_info").is_none() {
        let path = id.as_ref().and_then(|id| finder.debug_file(id));
        let path =
            path.with_context(|| format!("{shown} has no debug information: build it with -g"))?;
        bytes = fs::read(&path).with_context(|| format!("cannot read {}", name(&path)))?;
    }

    let is_binary = |image: &Image| match id {
        Some(_) => image.build_id == id,
        None => image.path.as_deref() == Some(binary),
    };
    let counts = recording.count(tid, is_binary)?;
    ensure!(
        !counts.ranges.is_empty() || counts.tids.is_empty(),
        "none of {shown} ran in it: --binary takes the very file that was recorded"
    );
    let mut runs = BTreeMap::new();
    for (&(first, length), &count) in &counts.ranges {
        for index in 0..u64::from(length) {
            *runs.entry(first.wrapping_add(4 * index)).or_default() += count;
        }
    }
    let source = Source::read(&bytes, &runs)
        .with_context(|| format!("cannot read the debug information of {shown}"))?;
    let functions = profiles(&source, &runs, &counts);
    ensure!(
        !functions.is_empty() || counts.tids.is_empty(),
        "{shown} has no debug information for the code that ran: build it with -g, and without -gsplit-dwarf"
    );
    write_all(functions, &mut BufWriter::new(output)).context("cannot write the output")?;
    Ok(Totals {
        instructions: counts.instructions,
        threads: counts.tids.len(),
        gaps: counts.gaps,
        ..Totals::default()
    })
}

fn profiles<'s>(
    source: &'s Source,
    runs: &BTreeMap<u64, u64>,
    counts: &Counts<'s>,
) -> BTreeMap<&'s str, Profile<'s>> {
    let mut calls: BTreeMap<u64, Vec<(&str, u64)>> = BTreeMap::new();
    for (&(site, callee), &count) in &counts.calls {
        let symbol = callee.symbol.trim_end_matches("@plt");
        calls
            .entry(site)
            .or_default()
            .extend(is_name(symbol).then_some((symbol, count)));
    }
    let entries: BTreeMap<_, _> = counts
        .entries
        .iter()
        .map(|(function, count)| (function.start, count))
        .collect();

    let mut functions = BTreeMap::<_, Profile>::new();
    for (address, place) in source
        .places()
        .filter(|(_, place)| place.names().all(is_name))
    {
        let mut profile = functions.entry(place.function).or_default();
        profile.entries += entries.get(&Some(address)).map_or(0, |count| **count);
        for call in place.inlined {
            profile = profile.inlined.entry(call).or_default();
        }
        let (count, callees) = profile.lines.entry(place.line).or_default();
        *count = (*count).max(
            runs.get(&address)
                .map_or(0, |count| count.saturating_mul(place.copies)),
        );
        for &(callee, count) in calls.get(&address).into_iter().flatten() {
            *callees.entry(callee).or_default() += count;
        }
    }
    functions
}

/// Whether the format can hold it. The names in brackets are not the compiler's.
fn is_name(symbol: &str) -> bool {
    !symbol.starts_with(['[', '#', '!'])
        && !symbol.is_empty()
        && !symbol.contains(|c: char| c.is_whitespace() || c.is_control())
}

fn write_all(functions: BTreeMap<&str, Profile>, output: &mut impl Write) -> io::Result<()> {
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_cached_key(|(_, profile)| std::cmp::Reverse(profile.total()));
    for (name, profile) in functions {
        writeln!(output, "{name}:{}:{}", profile.total(), profile.entries)?;
        profile.write(1, output)?;
    }
    output.flush()
}

impl Profile<'_> {
    fn total(&self) -> u64 {
        let own = self.lines.values().map(|(count, _)| *count);
        own.chain(self.inlined.values().map(Profile::total))
            .fold(0, u64::saturating_add)
    }

    fn write(&self, depth: usize, output: &mut impl Write) -> io::Result<()> {
        for (line, (count, callees)) in &self.lines {
            write!(output, "{:depth$}{line}: {count}", "")?;
            callees
                .iter()
                .try_for_each(|(name, count)| write!(output, " {name}:{count}"))?;
            writeln!(output)?;
        }
        for ((line, name), profile) in &self.inlined {
            writeln!(output, "{:depth$}{line}: {name}:{}", "", profile.total())?;
            profile.write(depth + 1, output)?;
        }
        Ok(())
    }
}
