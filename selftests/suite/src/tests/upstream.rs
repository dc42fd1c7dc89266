// SPDX-License-Identifier: GPL-2.0

//! perf's own CoreSight tests, which `perf test coresight` runs. They need a perf with symbols.

use std::process::Command;

use anyhow::{ensure, Result};

use super::Test;
use crate::ktap::note;
use crate::sink::Driver;
use crate::workload::cpu_list;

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
    let test = |(name, words)| {
        Test::with_any_driver(format!("upstream.{name}"), move |rig| {
            // It dumps only the first ring in the file, and expects that to end in a record. The rings
            // of a snapshot on an ETR share one head, so only the last record's does.
            let is_shared = rig.sink.driver() == Some(Driver::Sluice) && !rig.sink.is_per_cpu();
            let count = if is_shared && name == "raw_dump_stress" {
                1
            } else {
                rig.cpus.len()
            };
            let attempt = || run(words, &rig.cpus[..count]);
            // It decodes a snapshot, of which perf copies the bytes modulo the ring's size. With any
            // driver that can be too little to hold a sync.
            let retries = if name == "disasm" { 2 } else { 0 };
            (0..retries).fold(attempt(), |result, _| result.or_else(|_| attempt()))
        })
    };
    SCRIPTS.map(test).into()
}

fn run(words: &str, cpus: &[usize]) -> Result<()> {
    let output = Command::new("taskset")
        .args(["-c", &cpu_list(cpus), "perf", "test", "-v", words])
        .output()?;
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
