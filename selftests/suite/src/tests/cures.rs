// SPDX-License-Identifier: GPL-2.0

//! Following a cure of `sluice report` gives a recording that perf decodes exactly.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use super::command::{command, entry};
use super::throttle::allow_unprivileged_perf;
use super::{Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::process::output_of;
use crate::record::NOBODY;
use crate::rig::Rig;
use crate::workload::Workload;

/// Each finding, and a line that leaves a `perf.data` with it.
const MISREADINGS: [(&str, &str); 7] = [
    ("compressed", "perf record -e cs_etm//u -z PROGRAM"),
    (
        "late_description",
        "perf record -e cs_etm//u --tail-synthesize PROGRAM",
    ),
    (
        "pipe_mode",
        "perf record -e cs_etm//u -o - PROGRAM >perf.data",
    ),
    (
        "no_timestamps",
        "perf record -e cs_etm/timestamp=0/u PROGRAM",
    ),
    (
        "no_thread_ids",
        "perf record -e cs_etm/contextid=0/u PROGRAM",
    ),
    (
        "untraced_tasks",
        "perf record -e cs_etm//u --per-thread PROGRAM",
    ),
    (
        "no_trace_ids",
        "perf record -e cs_etm//u --switch-output sh -c 'kill -USR2 $PPID; sleep 1; PROGRAM' && \
         mv $(ls perf.data.* | tail -1) perf.data",
    ),
];

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        Test::new("command.cures.full_ring", full_ring),
        Test::new("command.cures.throttle_off", throttle_off),
    ];
    tests.extend(MISREADINGS.map(|(id, line)| {
        Test::new(format!("command.cures.{id}"), move |rig| {
            let workload = Workload::of(SMALL_RING).walkers(2).rounds(8);
            follow(rig, id, line, &workload.with("--migrate"))
        })
    }));
    tests
}

/// Does all as a user without privilege, in a directory of its own.
fn follow(rig: &Rig, id: &str, flawed: &str, workload: &Workload) -> Result<()> {
    rig.need_cpus(2)?;
    let _paranoia = allow_unprivileged_perf()?;
    let (mut sluice, directory) = (command()?, rig.new_file("cure"));
    let runs = sluice.arg("--version").uid(NOBODY).output().is_ok();
    skip_unless(runs, "needs a sluice that any user may run")?;
    let sluice = sluice.get_program().to_string_lossy();
    fs::create_dir(&directory)?;
    std::os::unix::fs::chown(&directory, Some(NOBODY), None)?;
    let (words, watch) = workload.prepare(rig);
    let run = |line: &str| {
        // Build IDs and BPF events are of no use here, and slow to gather under emulation.
        // Without `-o`, perf would write to our pipe.
        let perf = "perf record --no-buildid --no-bpf-event -o perf.data";
        let line = line.replace("perf record", perf);
        let line = format!("echo go | {}", line.replace("PROGRAM", &words.join(" ")));
        let mut shell = Command::new("sh");
        shell.args(["-c", &line]).current_dir(&directory);
        output_of(shell.uid(NOBODY).gid(NOBODY).env("HOME", &directory))
    };

    run(flawed)?;
    let report = run(&format!("{sluice} --json report; true"))?;
    let report: Value = serde_json::from_str(&report)?;
    let cure = entry(&report["findings"], "id", id)?["cure"].as_str();
    let (_, line) = (cure.and_then(|cure| cure.split_once(": "))).context("no command line")?;
    note(line);

    fs::write(&watch.output, run(line)?)?;
    run(&format!("{sluice} report --strict"))?;
    let data = rig.new_file("data");
    fs::copy(directory.join("perf.data"), &data)?;
    let checked = rig.check(&data, &watch.output, &[])?;
    note(&checked);
    ensure!(checked.is_flawless(), "that is no cure");
    Ok(())
}

/// A workload during which perf reads nothing.
fn unread() -> Workload {
    let stopping_perf = r#"sh -c 'kill -STOP $PPID; "$@"; kill -CONT $PPID' sh"#;
    Workload::of(4 * SMALL_RING).through([stopping_perf])
}

fn full_ring(rig: &Rig) -> Result<()> {
    let _off = rig.sink.set_flow("throttle", 0)?;
    follow(
        rig,
        "full_ring",
        "perf record -e cs_etm//u PROGRAM",
        &unread(),
    )
}

fn throttle_off(rig: &Rig) -> Result<()> {
    let line = "perf record -e cs_etm/config1=0x8000000000000000/u \
                sh -c 'kill -STOP $PPID; PROGRAM; kill -CONT $PPID'";
    follow(rig, "full_ring", line, &Workload::of(4 * SMALL_RING))
}
