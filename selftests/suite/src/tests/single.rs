// SPDX-License-Identifier: GPL-2.0

//! One CPU-bound thread whose trace is ten times the ring. Every case of the matrix runs the same
//! path, so all their decodes are identical when each is complete.

use std::process::Command;

use anyhow::Result;

use super::Test;
use crate::process::Process;
use crate::record::Perf;
use crate::rig::Rig;
use crate::workload::Workload;
use crate::MIB;

#[derive(Clone, Copy, PartialEq)]
enum Placement {
    Pinned,
    Unpinned,
    BesideHog,
}

pub fn tests() -> Vec<Test> {
    let placements = [
        ("pinned", Placement::Pinned),
        ("unpinned", Placement::Unpinned),
        ("hog", Placement::BesideHog),
    ];
    let mut tests = Vec::new();
    for (rings, options) in [("per_thread", "--per-thread"), ("per_cpu", "")] {
        for (code, kernel) in [("user", false), ("kernel", true)] {
            for (place, placement) in placements {
                let name = format!("single.{rings}.{code}.{place}");
                tests.push(Test::new(name, move |rig| {
                    // A slow kernel's own trace makes the whole four times as long.
                    let is_longer = kernel && rig.options.slow_kernel;
                    let ring = if is_longer { 4 * MIB } else { MIB };
                    let perf = Perf {
                        kernel,
                        ..Perf::with_ring(ring).options(options)
                    };
                    ten_rings(rig, &perf, placement)
                }));
            }
        }
    }
    tests.push(Test::new("single.default_ring", |rig| {
        Perf::default()
            .record(rig, &Workload::of(40 * MIB))?
            .expect_complete()
    }));
    tests
}

fn ten_rings(rig: &Rig, perf: &Perf, placement: Placement) -> Result<()> {
    let cpu = rig.cpus[rig.cpus.len() - 1];
    let workload = match placement {
        Placement::Unpinned => Workload::of(10 * MIB),
        _ => Workload::of(10 * MIB).on(&[cpu]),
    };
    let recording = perf.start(rig, &workload)?;
    let mut hog = Command::new("taskset");
    hog.args(["-c", &cpu.to_string(), "sh", "-c", "while :; do :; done"]);
    let hog = (placement == Placement::BesideHog).then(|| Process::spawn("the hog", &mut hog));
    let hog = hog.transpose()?;
    recording.open_gate()?;
    let finished = recording.finish()?;
    drop(hog);
    finished.check(&[])?.expect_complete()
}
