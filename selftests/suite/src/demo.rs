// SPDX-License-Identifier: GPL-2.0

//! The demo's recordings, for whichever driver is loaded.

use anyhow::Result;

use crate::record::Perf;
use crate::rig::{Options, Rig};
use crate::sink::Driver;
use crate::workload::Workload;
use crate::{KIB, MIB};

/// Prints a row for each program, after the checker's notes.
pub fn print_rows(options: &Options) -> Result<()> {
    let rig = Rig::new(options, "demo", None)?;
    let driver = if rig.sink.driver() == Some(Driver::Sluice) {
        "sluice"
    } else {
        "stock"
    };
    let programs = [
        ("1 thread", Workload::of(2 * MIB)),
        ("10 threads", Workload::of(2 * MIB).walkers(10)),
    ];
    for (name, workload) in programs {
        let report = Perf::with_ring(128 * KIB).record(&rig, &workload)?.report;
        let records = &report.records;
        println!(
            "{name:<11} {driver:<7} {:>13} {:>9} {:>7} {:>10} {:>8} {:>10}  {:?}",
            report.percent(),
            records.bytes,
            records.records - records.flagged,
            records.truncated,
            records.partial,
            records.collision,
            report.decoded.verdict(),
        );
    }
    Ok(())
}
