// SPDX-License-Identifier: GPL-2.0

//! Makes an image of the kernel, from the copy that `perf record --kcore` keeps.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::elf::{self, Elf, FUNCTION};
use super::image::{Extent, Image};

pub fn read(name: &str, directory: &Path) -> Result<Image> {
    let code = fs::read(directory.join("kcore")).context("cannot read its kcore")?;
    let symbols =
        fs::read_to_string(directory.join("kallsyms")).context("cannot read its kallsyms")?;
    let mut image = elf::segments(name, &Elf::parse(&*code)?)?;
    image.set_functions(symbols.lines().filter_map(function).collect());
    Ok(image)
}

fn function(line: &str) -> Option<Extent> {
    let mut words = line.split_whitespace();
    let (address, kind, symbol) = (words.next()?, words.next()?, words.next()?);
    let address = u64::from_str_radix(address, 16).ok()?;
    (matches!(kind, "t" | "T" | "w" | "W") && !symbol.starts_with('$'))
        .then(|| Extent::new(address, 0, symbol.into(), FUNCTION))
}
