// SPDX-License-Identifier: GPL-2.0

//! Boards with something wrong or unusual about them. The command line says what to expect.

use std::path::Path;

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::ktap::{need, skip_unless};
use crate::record::Perf;
use crate::rig::Rig;
use crate::system::{self, KernelLog};
use crate::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        Test {
            driver: None,
            ..Test::new("board.reason_is_logged", reason_is_logged)
        },
        Test::new("board.records", |rig| records_on(rig, rig.cpus[0])),
        Test::new("board.late_cpu", late_cpu),
        Test::new("board.fault_is_flagged", fault_is_flagged),
    ]
}

fn reason_is_logged(rig: &Rig) -> Result<()> {
    let words: Vec<&str> = need(&rig.options.logged, "--logged")?.split(',').collect();
    KernelLog::since_boot()?.expect_line_with(&words)
}

fn records_on(rig: &Rig, cpu: usize) -> Result<()> {
    let workload = Workload::of(4 * SMALL_RING).on(&[cpu]);
    let perf = Perf::with_ring(SMALL_RING).options("--per-thread");
    let pinned = Perf {
        cpu: Some(cpu),
        ..perf
    };
    pinned.record(rig, &workload)?.expect_complete()
}

/// A CPU that was offline when the module was loaded.
fn late_cpu(rig: &Rig) -> Result<()> {
    let cpu = rig.cpus.len();
    let online = format!("/sys/devices/system/cpu/cpu{cpu}/online");
    skip_unless(Path::new(&online).exists(), "needs an offline CPU")?;
    system::write(online, 1)?;
    records_on(rig, cpu)
}

fn fault_is_flagged(rig: &Rig) -> Result<()> {
    let counter = need(&rig.options.fault_counter, "--fault-counter")?;
    let workload = Workload::of(12 * SMALL_RING)
        .rounds(24)
        .with("--quiet-us=500");
    let outcome = Perf::with_ring(SMALL_RING).record(rig, &workload.on(&rig.cpus[..1]))?;
    outcome.expect_flagged_loss()?;
    outcome.expect_some(counter)?;
    ensure!(
        outcome.report.records.truncated == 0,
        "a record is TRUNCATED though the ring had room"
    );
    outcome.expect_resumed()
}
