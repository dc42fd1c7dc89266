// SPDX-License-Identifier: GPL-2.0

//! A program that stays on its CPU, quiet for long enough to lull a timer, then at its densest.

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::ktap::skip_unless;
use crate::record::Perf;
use crate::rig::Rig;
use crate::system;
use crate::workload::Workload;
use crate::MIB;

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    // The ring limits the first case, and the hardware buffer the second.
    for (name, ring, burst) in [
        ("small_ring", SMALL_RING, 4 * SMALL_RING),
        ("large_ring", 4 * MIB, MIB),
    ] {
        tests.push(Test::new(format!("burst.adaptive.{name}"), move |rig| {
            bursts(rig, ring, burst)
        }));
        tests.push(Test::new(format!("burst.interrupt.{name}"), move |rig| {
            skip_unless(rig.sink.has_interrupt()?, "needs a watermark interrupt")?;
            let _period = rig.sink.set_flow("drain_period_us", 1_000_000)?;
            bursts(rig, ring, burst)
        }));
    }
    tests.push(Test::new("burst.interrupt.threads", |rig| {
        skip_unless(rig.sink.has_interrupt()?, "needs a watermark interrupt")?;
        rig.need_cpus(2)?;
        let _period = rig.sink.set_flow("drain_period_us", 1_000_000)?;
        // One thread can pass the watermark again while the other's CPU copies.
        let workload = Workload::of(6 * MIB)
            .walkers(2)
            .rounds(2)
            .on(&rig.cpus[..2]);
        Perf::default()
            .record(rig, &workload.with("--far --spread"))?
            .expect_complete()
    }));
    tests.push(Test::new("burst.interrupt.follows", follows_the_program));
    tests
}

/// The program cannot outrun an interrupt that comes to its own CPU.
fn follows_the_program(rig: &Rig) -> Result<()> {
    skip_unless(rig.sink.has_interrupt()?, "needs a watermark interrupt")?;
    rig.need_cpus(2)?;
    let _period = rig.sink.set_flow("drain_period_us", 1_000_000)?;
    for index in [1, 0] {
        let before = system::sluice_interrupts()?;
        let workload = Workload::of(4 * SMALL_RING).on(&rig.cpus[index..=index]);
        let outcome = Perf::with_ring(SMALL_RING).record(rig, &workload)?;
        outcome.expect_complete()?;
        let after = system::sluice_interrupts()?;
        let taken: Vec<_> = after
            .iter()
            .zip(before)
            .map(|(now, then)| now - then)
            .collect();
        ensure!(
            taken[index] * 2 > taken.iter().sum(),
            "the program ran on CPU {}, and the CPUs took {taken:?} interrupts",
            rig.cpus[index]
        );
    }
    Ok(())
}

fn bursts(rig: &Rig, ring: u64, burst: u64) -> Result<()> {
    let workload = Workload::of(3 * burst)
        .rounds(3)
        .with("--far --quiet-us=50000");
    Perf::with_ring(ring)
        .record(rig, &workload)?
        .expect_complete()
}
