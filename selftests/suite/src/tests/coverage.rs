// SPDX-License-Identifier: GPL-2.0

//! The library's loop for a fuzzer gives the edges of each input, and says when it cannot.

use std::hint::black_box;

use anyhow::{ensure, Result};
use rustix::thread::{sched_getaffinity, sched_setaffinity, CpuSet};
use sluice_trace::live::{Code, Coverage};

use super::{Test, SMALL_RING};
use crate::rig::Rig;

pub fn tests() -> Vec<Test> {
    vec![Test::new("coverage.edges", edges)]
}

#[inline(never)]
fn even(value: u64) -> u64 {
    black_box(value / 2)
}

#[inline(never)]
fn odd(value: u64) -> u64 {
    black_box(3 * value + 1)
}

/// Returns the address of each function that it has called.
#[inline(never)]
fn target(mut value: u64, steps: usize, called: &mut Vec<u64>) {
    for _ in 0..steps {
        let step = black_box([even, odd][value as usize % 2]);
        called.push(step as usize as u64);
        value = step(value);
    }
}

fn edges(rig: &Rig) -> Result<()> {
    let code = Code::of_this_process()?;
    let (mut coverage, allowed) = (Coverage::new(&code, SMALL_RING)?, sched_getaffinity(None)?);
    let mut run = |value, steps| {
        let mut called = Vec::with_capacity(steps);
        let run = coverage.trace(|| target(value, steps, &mut called))?;
        let is_step = |address: &u64| {
            [even, odd]
                .iter()
                .any(|&step| step as usize as u64 == *address)
        };
        let seen = run.edges.iter().map(|&(_, to)| to).filter(is_step);
        ensure!(
            run.is_complete == seen.eq(called),
            "complete is {}",
            run.is_complete
        );
        Ok(run)
    };
    let first = run(27, 2000)?;
    ensure!(first.is_complete, "a short run is incomplete");
    for &cpu in &rig.cpus {
        let mut cpus = CpuSet::new();
        cpus.set(cpu);
        sched_setaffinity(None, &cpus)?;
        ensure!(
            !run(27, SMALL_RING as usize)?.is_complete,
            "the ring has held too much"
        );
        ensure!(
            run(97, 2000)?.edges != first.edges,
            "two inputs look the same"
        );
        ensure!(
            run(27, 2000)?.edges == first.edges,
            "one input has other edges on CPU {cpu}"
        );
    }
    Ok(sched_setaffinity(None, &allowed)?)
}
