// SPDX-License-Identifier: GPL-2.0

//! The driver leaves perf's profiles as they would be without it.
//!
//! perf adds a sample and empties its call stack at each record and each interrupt.

use std::process::Command;

use anyhow::{ensure, Result};

use super::Test;
use crate::ktap::{note, skip_unless};
use crate::process::output_of;
use crate::rig::Rig;

pub fn tests() -> Vec<Test> {
    vec![
        Test::with_any_driver("profile.samples", samples),
        Test::with_any_driver("profile.call_chains", call_chains),
    ]
}

/// Records one call of `leaf` that runs so many `instructions`, and returns perf's samples in that.
fn samples_in_leaf(rig: &Rig, instructions: usize, itrace: &str) -> Result<Vec<String>> {
    rig.bring("sluice_calls")?;
    let (cpu, turns) = (rig.last_cpu(), instructions / 2);
    let line = format!(
        "perf record -q --no-bpf-event -N -e cs_etm//u -- \
         taskset -c {cpu} ./sluice_calls {turns} tail >/dev/null && \
         perf script --itrace={itrace} --fields=ip,sym"
    );
    let mut shell = Command::new("sh");
    let text = output_of(shell.args(["-c", &line]).current_dir(rig.scratch()))?;
    let separator = if itrace.contains('g') { "\n\n" } else { "\n" };
    let is_in_leaf = |sample: &&str| sample.split_whitespace().nth(1) == Some("leaf");
    let samples = text.split(separator).filter(is_in_leaf);
    Ok(samples.map(String::from).collect())
}

fn samples(rig: &Rig) -> Result<()> {
    let count = samples_in_leaf(rig, 10_000_000, "i100000il")?.len();
    note(format!("{count} samples in 100 periods"));
    ensure!((99..=125).contains(&count), "the profile is skewed");
    Ok(())
}

fn call_chains(rig: &Rig) -> Result<()> {
    skip_unless(rig.sink.is_per_cpu(), "an ETR's timer cuts the chains")?;
    // The call is shorter than the scheduler's tick, which can still fall into it.
    for _ in 0..12 {
        let chains = samples_in_leaf(rig, 1_000_000, "g16i10000i")?;
        let whole = chains.iter().filter(|chain| chain.contains(" main"));
        let (whole, all) = (whole.count(), chains.len());
        note(format!("{whole} of {all} chains reach main"));
        if whole >= 99 {
            return Ok(());
        }
    }
    anyhow::bail!("every run has its chains cut")
}
