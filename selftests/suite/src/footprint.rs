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
    /// What is neither free, nor in a cache, nor a live task's.
    pub bytes: u64,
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
            + stale_shadow()?;
        Ok(Self {
            bytes: system::memory("MemTotal")? - spoken_for,
            parts: parts()?,
        })
    }

    pub fn change_since(&self, earlier: &Self) -> String {
        let growth = self.parts.iter().filter_map(|(name, bytes)| {
            let more = bytes.saturating_sub(*earlier.parts.get(name).unwrap_or(&0)) / KIB;
            (more >= 128).then(|| format!("; {name} +{more}"))
        });
        let (before, after) = (earlier.bytes / KIB, self.bytes / KIB);
        let growth: String = growth.collect();
        format!("memory in use went from {before} to {after} KiB{growth}")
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

/// KASAN's shadow of mappings that are gone, such as a TRBE's views of rings. The kernel frees it
/// only once it has gathered about 12 MiB.
fn stale_shadow() -> Result<u64> {
    const BYTES_PER_SHADOW_BYTE: u64 = 8;
    let areas = system::read("/proc/vmallocinfo")?;
    let sizes = (areas.lines()).filter_map(|line| line.strip_suffix(" unpurged vm_area"));
    let bytes = sizes.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
    Ok(if has_vmalloc_shadow()? {
        bytes.sum::<u64>() / BYTES_PER_SHADOW_BYTE
    } else {
        0
    })
}

fn has_vmalloc_shadow() -> Result<bool> {
    Ok(system::read("/proc/kallsyms")?.contains("kasan_release_vmalloc\n"))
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
    Ok(parts.collect())
}
