// SPDX-License-Identifier: GPL-2.0

//! What a flight recorder and a profile cost the program. It needs CPUs that run side by side.

use anyhow::{ensure, Context, Result};

use super::{Shell, Test, ROOT};
use crate::ktap::note;
use crate::rig::Rig;

const GZIP: &str = "gzip -c /bin/bash >/dev/null";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("record.cost.last", |rig| {
            let most = if rig.sink.is_per_cpu() { 1.02 } else { 1.10 };
            compare(rig, "--last 4M", GZIP, most)
        }),
        Test::new("record.cost.budget.gzip", |rig| {
            compare(rig, "--budget 2M", GZIP, 1.02)
        }),
        Test::new("record.cost.budget.phases", |rig| {
            compare(rig, "--budget 2M", "./sluice_phases 200 >/dev/null", 1.02)
        }),
    ]
}

fn compare(rig: &Rig, options: &str, program: &str, most: f64) -> Result<()> {
    let shell = Shell::new(rig, ROOT)?;
    let timed = format!(
        "bash -c 'start=${{EPOCHREALTIME/./}}; {program}; echo $((${{EPOCHREALTIME/./}} - start))'"
    );
    let time = |line: &str| -> Result<f64> {
        let ran = shell.run(line)?.expect(0, &[])?;
        note(&ran.messages);
        ran.output.trim().parse().context("no time")
    };
    // The first run reads the files.
    time(&timed)?;
    let (untraced, traced) = (
        time(&timed)?,
        time(&format!("$SLUICE record {options} {timed}"))?,
    );
    note(format!("{:.4} of {untraced} us", traced / untraced));
    ensure!(traced / untraced <= most, "that is over {most}");
    Ok(())
}
