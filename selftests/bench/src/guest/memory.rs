// SPDX-License-Identifier: GPL-2.0

//! The memory that a driver holds while it is idle, its code included.

use super::execute;
use crate::plan::{Case, Driver};
use anyhow::Result;
use std::{fs, thread, time::Duration};

/// Long enough for what RCU and workqueues free.
const SETTLING: Duration = Duration::from_secs(1);

pub fn freed_by_unloading(case: Case) -> Result<u64> {
    let module = match (case.driver, case.platform.has_etr()) {
        (Driver::Sluice, _) => "coresight_sluice",
        (Driver::Stock, true) => "coresight_tmc",
        (Driver::Stock, false) => "coresight_trbe",
    };
    let settled = || -> Result<u64> {
        thread::sleep(SETTLING);
        free_pages(&fs::read_to_string("/proc/zoneinfo")?)
    };
    // Reading the program in would take memory.
    execute(&["rmmod", "--version"])?;
    let before = settled()?;
    execute(&["rmmod", module])?;
    Ok(settled()?.saturating_sub(before) * rustix::param::page_size() as u64)
}

/// Unlike `MemFree`, this includes each CPU's own lists, which can hold megabytes.
fn free_pages(zoneinfo: &str) -> Result<u64> {
    let mut pages = 0;
    for line in zoneinfo.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if let ["pages", "free", count] | ["count:", count] = words[..] {
            pages += count.parse::<u64>()?;
        }
    }
    Ok(pages)
}

#[cfg(test)]
mod tests {
    #[test]
    fn free_pages_are_those_of_every_zone_and_cpu() {
        let zone = "  pages free  100\n  min 7\n  nr_free_pages 100\n cpu: 0\n  count: 20\n";
        assert_eq!(super::free_pages(&zone.repeat(2)).unwrap(), 240);
    }
}
