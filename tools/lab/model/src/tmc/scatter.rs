// SPDX-License-Identifier: GPL-2.0

//! The SoC-400 ETR's scatter-gather tables.

use super::ring::PAGE;
use crate::System;

const LAST: u32 = 1;
const NORMAL: u32 = 2;
const LINK: u32 = 3;
const ENTRIES: usize = PAGE as usize / 4;

/// The addresses of the first `count` pages that the table at `table` lists.
///
/// Hardware fetches entries some way ahead of their use. Reading them all at the enable means
/// that no live edit ever takes effect.
pub fn walk(system: &mut impl System, mut table: u64, count: usize) -> Result<Vec<u64>, String> {
    let mut pages = Vec::new();
    'tables: loop {
        let mut entries = [0; PAGE as usize];
        system
            .read_memory(table, &mut entries)
            .map_err(|_| format!("the scatter-gather table at {table:#x} is not in memory"))?;
        for (index, entry) in entries.chunks_exact(4).enumerate() {
            let entry = u32::from_le_bytes([entry[0], entry[1], entry[2], entry[3]]);
            let address = u64::from(entry >> 4) * PAGE;
            let is_final = pages.len() + 1 == count;
            match entry & 3 {
                LAST if is_final => {
                    pages.push(address);
                    return Ok(pages);
                }
                NORMAL if !is_final && index + 1 < ENTRIES => pages.push(address),
                LINK if index > 0 => {
                    table = address;
                    continue 'tables;
                }
                _ => {
                    return Err(format!(
                        "scatter-gather entry {entry:#x} cannot be page {} of {count}",
                        pages.len() + 1
                    ))
                }
            }
        }
    }
}
