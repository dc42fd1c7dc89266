// SPDX-License-Identifier: GPL-2.0

//! The sink serves one recording at a time, and keeps nothing of the last.

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::record::Perf;
use crate::rig::Rig;
use crate::system::KernelLog;
use crate::workload::Workload;
use crate::{KIB, MIB};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("owner.second_is_refused", second_is_refused),
        Test::new("owner.next_gets_no_stale_trace", next_gets_no_stale_trace),
    ]
}

fn second_is_refused(rig: &Rig) -> Result<()> {
    let (perf, workload) = (Perf::with_ring(SMALL_RING), Workload::of(4 * SMALL_RING));
    let first = perf.start(rig, &workload)?;
    let log = KernelLog::follow()?;
    let Err(refusal) = perf.start(rig, &workload) else {
        anyhow::bail!("a second recording is accepted");
    };
    ensure!(
        refusal.to_string().contains("mmap"),
        "not refused at mmap: {refusal}"
    );
    log.expect_line_with(&["perf", &first.perf.pid().as_raw_nonzero().to_string()])?;
    first.open_gate()?;
    first.finish()?.check(&[])?.expect_complete()
}

fn next_gets_no_stale_trace(rig: &Rig) -> Result<()> {
    // Killed in full flow, so that it leaves trace in both buffers.
    let first = Perf::default().start(rig, &Workload::of(1024 * MIB).rounds(1024))?;
    first.open_gate()?;
    first.watch.wait_for_round(3)?;
    drop(first);

    let outcome = Perf::default().record(rig, &Workload::of(4 * KIB).with("--seed=2"))?;
    outcome.expect_complete()?;
    // The stale trace would be under a tid that perf cannot decode, so only its size would tell.
    ensure!(
        outcome.report.records.bytes < 128 * KIB,
        "that is more than the workload makes"
    );
    Ok(())
}
