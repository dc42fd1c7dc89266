// SPDX-License-Identifier: GPL-2.0

//! The demo's recordings, for whichever driver is loaded.

use anyhow::Result;
use sluice_check::manifest::Manifest;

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

/// Prints a row for each size of ring, after the checker's notes.
pub fn print_costs(options: &Options) -> Result<()> {
    let rig = Rig::new(options, "demo", Some(Driver::Sluice))?;
    let workload = Workload::of(4 * MIB);
    let milliseconds = |manifest: &Manifest| manifest.walkers[0].elapsed_ns as f64 / 1e6;
    let untraced = milliseconds(&workload.run_untraced(&rig)?);
    for (name, ring) in [("4M", 4 * MIB), ("128K", 128 * KIB)] {
        // With perf's default timestamps this program's trace would not fit the bus.
        let perf = Perf {
            terms: "timestamp=12".into(),
            ..Perf::with_ring(ring)
        };
        let outcome = perf.record(&rig, &workload)?;
        outcome.expect_complete()?;
        let (report, traced) = (&outcome.report, milliseconds(&outcome.manifest));
        println!(
            "{name:<5} {:>13} {:>9} {untraced:>9.1} {traced:>9.1} {:>7.1} {:>9.2}  {:?}",
            report.percent(),
            report.records.bytes,
            outcome.stats.get("throttled_us")? as f64 / 1e3,
            traced / untraced,
            report.decoded.verdict(),
        );
    }
    Ok(())
}
