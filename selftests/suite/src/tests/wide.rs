// SPDX-License-Identifier: GPL-2.0

//! CPU-wide recordings, with the workload running inside.

use anyhow::{ensure, Result};

use super::loss::record_with_late_reader;
use super::Test;
use crate::record::Perf;
use crate::rig::Rig;
use crate::workload::{cpu_list, Workload};
use crate::MIB;

#[derive(Clone, Copy)]
enum Scope {
    AllCpus,
    TwoCpus,
}

impl Scope {
    /// perf's option, and the CPUs for the workload.
    fn on(self, rig: &Rig) -> Result<(String, Vec<usize>)> {
        rig.need_cpus(4)?;
        let two = vec![rig.cpus[1], rig.cpus[3]];
        Ok(match self {
            Self::AllCpus => ("-a".to_owned(), rig.cpus[..4].to_vec()),
            Self::TwoCpus => (format!("-C {}", cpu_list(&two)), two),
        })
    }
}

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for (cpus, scope) in [("all", Scope::AllCpus), ("two", Scope::TwoCpus)] {
        for (code, kernel) in [("user", false), ("kernel", true)] {
            let name = |case| format!("wide.{case}.{cpus}.{code}");
            tests.push(Test::new(name("keeps_up"), move |rig| {
                keeps_up(rig, scope, kernel)
            }));
            tests.push(Test::new(name("falls_behind"), move |rig| {
                falls_behind(rig, scope, kernel)
            }));
        }
    }
    tests
}

/// A slow kernel makes trace of its own code faster than the reader reads it.
fn reader_is_swamped(rig: &Rig, kernel: bool) -> bool {
    rig.options.slow_kernel && kernel
}

fn keeps_up(rig: &Rig, scope: Scope, kernel: bool) -> Result<()> {
    let (option, cpus) = scope.on(rig)?;
    let workload = Workload::of(3 * MIB)
        .walkers(4)
        .rounds(16)
        .with("--migrate --sleep-us=2000")
        .on(&cpus);
    let outcome = Perf {
        kernel,
        ..Perf::with_ring(16 * MIB).options(option)
    }
    .record(rig, &workload)?;
    match &rig.allowance {
        Some(allowance) if reader_is_swamped(rig, kernel) && !outcome.report.is_flawless() => {
            outcome.expect_honest()?;
            allowance.note(outcome.report.decoded.share());
        }
        _ => outcome.expect_complete()?,
    }
    outcome.expect_none("throttles")
}

fn falls_behind(rig: &Rig, scope: Scope, kernel: bool) -> Result<()> {
    let (option, cpus) = scope.on(rig)?;
    // The first half of the trace is half as much again as all the rings hold.
    let (ring, walkers) = (MIB / 2, cpus.len() as u64);
    let workload = Workload::of(3 * walkers * ring).walkers(walkers).rounds(64);
    // The second half must be slow enough for the reader to catch up.
    let sleep_ms = if rig.options.slow_kernel { 20 } else { 2 };
    let workload = workload.with(format!("--spread --sleep-us={}", sleep_ms * 1000));
    let perf = Perf {
        kernel,
        ..Perf::with_ring(ring).options(option)
    };
    let outcome = record_with_late_reader(rig, &perf, &workload.on(&cpus))?;
    outcome.expect_none("throttles")?;
    if reader_is_swamped(rig, kernel) {
        outcome.expect_some("lost_bytes")?;
        return outcome.expect_honest();
    }
    outcome.expect_flagged_loss()?;
    outcome.expect_resumed()?;
    ensure!(
        outcome.report.decoded.by_cpu.len() == cpus.len(),
        "a CPU has no trace"
    );
    Ok(())
}
