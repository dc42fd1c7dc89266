// SPDX-License-Identifier: GPL-2.0

//! perf's own CoreSight tests, which `perf test coresight` runs. They need a perf with symbols.

use std::process::Command;

use anyhow::{ensure, Result};

use super::Test;
use crate::ktap::note;

/// Each script's name, and words that only its description has.
const SCRIPTS: [(&str, &str); 7] = [
    ("callchain", "CoreSight synthesized callchain"),
    ("concurrent_threads", "CoreSight concurrent threads"),
    ("context_switch_thread", "CoreSight context switch"),
    ("deterministic", "CoreSight deterministic"),
    ("raw_dump_stress", "CoreSight raw dump"),
    ("arm_coresight", "CoreSight trace data recording"),
    ("disasm", "CoreSight disassembly"),
];

pub fn tests() -> Vec<Test> {
    let test =
        |(name, words)| Test::with_any_driver(format!("upstream.{name}"), move |_| run(words));
    SCRIPTS.map(test).into()
}

fn run(words: &str) -> Result<()> {
    let output = Command::new("perf").args(["test", "-v", words]).output()?;
    let text = [output.stdout, output.stderr].concat();
    let text = String::from_utf8_lossy(&text);
    note(&text);
    // perf exits with 0 after a skip, and when no test has that name.
    let mut results = text.lines().filter(|line| line.contains(words));
    ensure!(
        results.any(|line| line.trim_end().ends_with(": Ok")),
        "perf does not say Ok"
    );
    Ok(())
}
