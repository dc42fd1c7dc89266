// SPDX-License-Identifier: GPL-2.0

//! The kernel's strobing configuration, and the branch stacks that perf makes of its trace.

use std::process::Command;

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::process::output_of;
use crate::record::Perf;
use crate::rig::Rig;
use crate::workload::Workload;

const INSTRUCTIONS_PER_SAMPLE: u64 = 100_000;

pub fn tests() -> Vec<Test> {
    vec![Test::with_any_driver(
        "autofdo.strobe_and_inject",
        strobe_and_inject,
    )]
}

fn strobe_and_inject(rig: &Rig) -> Result<()> {
    // Preset 2 traces one window in about five.
    let perf = Perf {
        terms: "autofdo,preset=2,timestamp=0".into(),
        cpu: Some(rig.last_cpu()),
        ..Perf::lossless(rig).options("--per-thread")
    };
    let recording = perf.start(rig, &Workload::of(8 * SMALL_RING).with("--filler=40"))?;
    recording.open_gate()?;
    let finished = recording.finish()?;
    let (data, profile) = (finished.data.clone(), rig.new_file("profile"));
    let outcome = finished.check(&[])?;
    outcome.expect_nothing_invented()?;
    outcome.expect_no_flag()?;
    let decoded = &outcome.report.decoded;
    ensure!(
        decoded.gaps() >= 20 && (0.1..0.35).contains(&decoded.share()),
        "the trace is not strobed"
    );

    let itrace = format!("--itrace=i{INSTRUCTIONS_PER_SAMPLE}il");
    let mut inject = Command::new("perf");
    inject.args(["inject", &itrace, "--strip", "-i"]).arg(data);
    output_of(inject.arg("-o").arg(&profile))?;
    let mut script = Command::new("perf");
    let stacks = output_of(
        script
            .args(["script", "--fields=brstack", "-i"])
            .arg(profile),
    )?;

    let is_in_walk = |branch: &str| {
        let mut ends = branch.split('/').take(2);
        ends.all(|end| {
            let address = u64::from_str_radix(end.trim_start_matches("0x"), 16);
            address.is_ok_and(|address| outcome.manifest.code.contains(address))
        })
    };
    let of_the_walk = |stack: &&str| stack.split_whitespace().filter(|b| is_in_walk(b)).count() > 8;
    let samples = stacks.lines().filter(of_the_walk).count() as u64;
    // perf makes a sample at the end of each window, as well as periodic ones.
    let windows = decoded.gaps();
    ensure!(
        samples >= windows - 2,
        "{samples} samples have a stack of the walk's branches, for {windows} windows"
    );
    Ok(())
}
