// SPDX-License-Identifier: GPL-2.0

//! The files under `flow/` and `stats/`.

use std::fs;

use anyhow::{ensure, Result};
use rustix::io::Errno;

use super::{Test, SMALL_RING};
use crate::ktap::note;
use crate::record::Perf;
use crate::rig::Rig;
use crate::system::{self, KernelLog};
use crate::workload::Workload;

/// Name, default, good values, and bad values of its own.
const SETTINGS: [(&str, &str, &[&str], &[&str]); 5] = [
    ("force_timer", "0", &["1", "0"], &["2"]),
    ("max_rate_mbps", "2500", &["1", "100000"], &["0", "100001"]),
    ("throttle", "1", &["0", "1"], &["2"]),
    (
        "throttle_timeout_ms",
        "2000",
        &["1", "600000"],
        &["0", "600001"],
    ),
    (
        "drain_period_us",
        "0",
        &["10", "10000000", "0"],
        &["1", "9", "10000001"],
    ),
];
const NEVER_GOOD: [&str; 8] = [
    "",
    " ",
    "-1",
    "1.5",
    "1 1",
    "10x",
    "4294967297",
    "18446744073709551617",
];
const COUNTERS: [&str; 18] = [
    "bytes",
    "records",
    "switches",
    "partial_records",
    "truncated_records",
    "lost_bytes",
    "wraps",
    "flush_timeouts",
    "bus_errors",
    "forced_switches",
    "perf_throttles",
    "suspends",
    "diversions",
    "internal_errors",
    "throttles",
    "throttled_us",
    "throttle_timeouts",
    "throttle_escapes",
];

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("sysfs.defaults", defaults),
        Test::new("sysfs.good_values", good_values),
        Test::new("sysfs.bad_values", bad_values),
        Test::new("sysfs.force_timer", force_timer),
        Test::new("sysfs.max_rate", max_rate),
    ]
}

fn defaults(rig: &Rig) -> Result<()> {
    let mode = rig.sink.flow("mode")?;
    note(format!("flow/mode is {mode}"));
    ensure!(
        ["timer", "cti", "irq", "trigger"].contains(&mode.as_str()),
        "that is no mode"
    );
    if let Some(expected) = &rig.options.mode {
        ensure!(mode == *expected, "it should be {expected} on this board");
    }
    for (name, default, ..) in SETTINGS {
        let value = rig.sink.flow(name)?;
        let board = (rig.options.max_rate.as_deref()).filter(|_| name == "max_rate_mbps");
        let default = board.unwrap_or(default);
        ensure!(value == default, "flow/{name} is {value}, not {default}");
    }
    let stats = rig.sink.stats()?;
    COUNTERS
        .iter()
        .try_for_each(|name| stats.get(name).map(drop))
}

fn good_values(rig: &Rig) -> Result<()> {
    for (name, _, good, _) in SETTINGS {
        for value in good {
            let _setting = rig.sink.set_flow(name, value)?;
            ensure!(
                rig.sink.flow(name)? == *value,
                "flow/{name} did not keep {value}"
            );
        }
    }
    Ok(())
}

fn bad_values(rig: &Rig) -> Result<()> {
    for (name, _, _, bad) in SETTINGS {
        let before = rig.sink.flow(name)?;
        for value in bad.iter().chain(&NEVER_GOOD) {
            let error = fs::write(rig.sink.flow_file(name), format!("{value}\n")).err();
            let errno = error.as_ref().and_then(Errno::from_io_error);
            ensure!(
                errno == Some(Errno::INVAL),
                "{value:?} in flow/{name} gave {error:?}"
            );
            ensure!(
                rig.sink.flow(name)? == before,
                "{value:?} changed flow/{name}"
            );
        }
    }
    for file in [
        rig.sink.flow_file("mode"),
        rig.sink.directory.join("stats/bytes"),
    ] {
        ensure!(
            fs::write(&file, "0\n").is_err(),
            "{} is writable",
            file.display()
        );
    }
    Ok(())
}

fn force_timer(rig: &Rig) -> Result<()> {
    // A sink that is in `timer` mode anyway has none to count.
    let has_interrupt = rig.sink.has_interrupt()?;
    let interrupts = || has_interrupt.then(system::sluice_interrupts).transpose();
    let _timer = rig.sink.set_flow("force_timer", 1)?;
    ensure!(
        rig.sink.flow("mode")? == "timer",
        "flow/mode did not change"
    );
    let before = interrupts()?;
    Perf::lossless(rig)
        .record(rig, &Workload::of(8 * SMALL_RING))?
        .expect_complete()?;
    ensure!(interrupts()? == before, "the sink interrupted");
    Ok(())
}

/// No CPU can poll a small ring for this rate. The program must get on all the same.
fn max_rate(rig: &Rig) -> Result<()> {
    let _timer = rig.sink.set_flow("force_timer", 1)?;
    let _rate = rig.sink.set_flow("max_rate_mbps", 100_000)?;
    let log = KernelLog::follow()?;
    Perf::with_ring(SMALL_RING)
        .record(rig, &Workload::of(SMALL_RING))?
        .expect_honest()?;
    log.expect_line_with(&["cannot poll a ring of 128 KiB", "perf record -m"])
}
