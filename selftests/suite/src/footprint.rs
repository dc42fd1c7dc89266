// SPDX-License-Identifier: GPL-2.0

//! How much memory the kernel holds, for the tests that look for leaks.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

use crate::{system, KIB};

/// Long enough for RCU and the workqueues to free what they were given.
const SETTLING: Duration = Duration::from_secs(1);

pub struct Footprint {
    /// What is free, in a cache, a live task's or a checker's.
    spoken_for: u64,
    /// The lines of /proc/meminfo and the slab caches, to say where memory went.
    parts: BTreeMap<String, u64>,
}

impl Footprint {
    pub fn measure() -> Result<Self> {
        // Each freed object can release another, such as kmemleak's record of it.
        for _ in 0..3 {
            thread::sleep(SETTLING);
            empty_caches()?;
        }
        // Rings that are freed together start a worker each, which stays for five minutes.
        let spoken_for = system::free_memory()?
            + system::memory("KernelStack")?
            + system::memory("Cached")?
            + system::memory("AnonPages")?
            + stack_depot()?
            + spare_shadow()?;
        Ok(Self {
            spoken_for,
            parts: parts()?,
        })
    }

    /// In bytes, and 0 if it has shrunk.
    pub fn growth_since(&self, earlier: &Self) -> u64 {
        earlier.spoken_for.saturating_sub(self.spoken_for)
    }

    pub fn change_since(&self, earlier: &Self) -> String {
        let growth = self.parts.iter().filter_map(|(name, bytes)| {
            let more = bytes.saturating_sub(*earlier.parts.get(name).unwrap_or(&0)) / KIB;
            (more >= 128).then(|| format!("; {name} +{more}"))
        });
        let growth: String = growth.collect();
        let total = self.growth_since(earlier) / KIB;
        format!("memory in use grew by {total} KiB{growth}")
    }
}

fn empty_caches() -> Result<()> {
    system::write("/proc/sys/vm/drop_caches", 2)?;
    // This also empties KASAN's quarantine of freed objects.
    for cache in fs::read_dir("/sys/kernel/slab")? {
        system::write(cache?.path().join("shrink"), 1)?;
    }
    Ok(())
}

fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

/// The bytes in which KASAN and kmemleak keep every call stack that they have seen, for good.
fn stack_depot() -> Result<u64> {
    const POOL_PAGES: u64 = 4;
    let Ok(stats) = system::read("/sys/kernel/debug/stackdepot/stats") else {
        return Ok(0);
    };
    let pools = stats.lines().find_map(|line| line.strip_prefix("pools: "));
    let pools: u64 = pools.context("the stack depot counts no pools")?.parse()?;
    Ok(pools * POOL_PAGES * page_size())
}

/// KASAN's shadow, less what the live vmalloc areas need. That of an area that is gone is freed in
/// batches, and a page of it that the area did not fill is never freed.
fn spare_shadow() -> Result<u64> {
    const BYTES_PER_SHADOW_BYTE: u64 = 8;
    let areas = system::read("/proc/vmallocinfo")?;
    let live = (areas.lines()).filter(|line| !line.ends_with("unpurged vm_area"));
    let sizes = live.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok());
    Ok(shadow().saturating_sub(sizes.sum::<u64>() / BYTES_PER_SHADOW_BYTE))
}

/// The bytes of KASAN's shadow that have pages of their own. The rest is one read-only page.
fn shadow() -> u64 {
    let tables = system::read("/sys/kernel/debug/kernel_page_tables").unwrap_or_default();
    let ranges = (tables.lines())
        .skip_while(|line| !line.contains("Kasan shadow start"))
        .take_while(|line| !line.contains("Kasan shadow end"))
        .filter(|line| line.contains(" RW "));
    let address = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let sizes = ranges.filter_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(address(end)? - address(start)?)
    });
    sizes.sum()
}

fn parts() -> Result<BTreeMap<String, u64>> {
    let slabs = system::read("/proc/slabinfo").unwrap_or_default();
    let text = format!("{}\n{slabs}", system::read("/proc/meminfo")?);
    let parts = text.lines().filter_map(|line| {
        let (name, bytes) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, kib, "kB"] => (name.trim_end_matches(':'), kib.parse::<u64>().ok()? * KIB),
            [name, _, _, _, _, pages, .., slabs, _] => {
                let pages = pages.parse::<u64>().ok()? * slabs.parse::<u64>().ok()?;
                (name, pages * page_size())
            }
            _ => return None,
        };
        Some((name.to_owned(), bytes))
    });
    Ok(parts.chain([("KASAN's shadow".into(), shadow())]).collect())
}
