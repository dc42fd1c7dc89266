// SPDX-License-Identifier: GPL-2.0

//! `--budget` gives each phase of a run its true share, however long that run is.

use std::collections::BTreeMap;

use anyhow::{ensure, Result};

use super::{Shell, Test, NOBODY};
use crate::ktap::note;
use crate::rig::Rig;
use crate::KIB;

const BUDGET: u64 = 256 * KIB;
const MOST_POINTS: f64 = 1.0;

const BY_EXPORT: &str = "$SLUICE export --format folded | sed 's/.*;//'";
/// The manual's recipe for AutoFDO, but with more samples.
const BY_PERF: &str = "perf inject --itrace=Ti2000il --strip -i perf.data -o branches.data && \
                       perf script -i branches.data -F ip,sym,period | awk '{ print $3, $1 }'";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("record.budget.short", |rig| shares(rig, 200)),
        Test::new("record.budget.long", |rig| shares(rig, 2000)),
    ]
}

/// Sums the numbers of the lines that have a name and a number.
fn sums(text: &str) -> BTreeMap<&str, f64> {
    let mut sums = BTreeMap::new();
    for (name, number) in text.lines().filter_map(|line| line.split_once(' ')) {
        *sums.entry(name).or_default() += number.parse().unwrap_or(0.0);
    }
    sums
}

/// In percent.
fn phases(text: &str) -> BTreeMap<&str, f64> {
    let mut phases = sums(text);
    phases.retain(|name, _| name.starts_with("phase_"));
    let total: f64 = phases.values().sum();
    phases
        .values_mut()
        .for_each(|share| *share *= 100.0 / total);
    phases
}

fn shares(rig: &Rig, millions: u64) -> Result<()> {
    let (shell, program) = (
        Shell::new(rig, NOBODY)?,
        format!("./sluice_phases {millions}"),
    );
    let traced = shell
        .run(&format!("$SLUICE --json record --budget 256K {program}"))?
        .expect(0, &[])?;
    let (summary, truth) = (traced.summary()?, phases(&traced.output));
    let bytes = &summary["report"]["total"]["bytes"];
    note(format!("{bytes} bytes, {}", summary["windows"]));
    ensure!(
        truth.len() == 6 && summary["report"]["complete"] == true,
        "{summary}"
    );
    ensure!(bytes.as_u64() <= Some(BUDGET), "that is over the budget");
    for line in [BY_EXPORT, BY_PERF] {
        let output = shell.run(line)?.expect(0, &[])?.output;
        let found = phases(&output);
        let error = |(name, share)| f64::abs(found.get(name).unwrap_or(&0.0) - share);
        let worst = truth.iter().map(error).fold(0.0, f64::max);
        note(format!("{line}: at most {worst:.2} points from the truth"));
        ensure!(worst <= MOST_POINTS, "{found:?} is not {truth:?}");
    }
    let profile = shell
        .run("$SLUICE export --format llvm --binary sluice_phases")?
        .expect(0, &[])?;
    let has = |name: &&str| profile.output.contains(&format!("{name}:"));
    ensure!(truth.keys().all(has), "{}", profile.output);
    Ok(())
}
