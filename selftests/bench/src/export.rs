// SPDX-License-Identifier: GPL-2.0

//! How fast `sluice export` decodes beside perf, on the host, and in how much memory.

use crate::host::{execute, Lab};
use crate::plan::{Board, Driver, Platform, Timing, KIB};
use crate::table::{Figure, Row, Table};
use anyhow::{ensure, Context, Result};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

const FORMATS: [&str; 2] = ["folded", "perfetto"];
/// The best of these counts.
const TRIES: usize = 9;

const PERL: &str =
    r#"-e cs_etm/timestamp=12/u perl -e 'for (1..TURNS) { $h{$_ % 999} = sprintf("%d", $_) }'"#;

/// Each recording's name, and how it is made.
fn recordings() -> [(&'static str, String); 3] {
    [
        (
            "gzip",
            "-e cs_etm//u sh -c 'head -c 1M /usr/bin/perf | gzip >/dev/null'".into(),
        ),
        ("perl", PERL.replace("TURNS", "20000")),
        ("perl-10x", PERL.replace("TURNS", "200000")),
    ]
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    label: String,
    instructions: u64,
    perf_seconds: f64,
    /// On one core, and on two.
    seconds: [f64; 2],
    peak_kib: u64,
}

pub fn measure(lab: &Lab) -> Result<Vec<Outcome>> {
    let sluice = lab.build_command()?;
    let (root, output) = (lab.path("guest"), lab.path("output"));
    let record = |(name, line)| format!("perf record -q -o /tmp/{name} {line} && mv /tmp/{name} .");
    let script = recordings().map(record).join(" && ");
    let link = r#"on-host sh -c 'ln -s "$(realpath "$SLUICE_GUEST_ROOT/usr")" guest/usr'"#;
    fs::create_dir(&root)?;
    let platform = Platform {
        board: Board::Soc400,
        cpus: 4,
    };
    let mut board = lab.board(platform, Driver::Sluice, Timing::Ideal);
    execute(board.args([
        "--host-commands",
        "--",
        "sh",
        "-c",
        &format!("{script} && {link}"),
    ]))?;

    let mut outcomes = Vec::new();
    for (name, _) in recordings() {
        let pinned = |cpus: &str, program: &Path| {
            let mut command = Command::new("taskset");
            command.args(["--cpu-list", cpus]).arg(program);
            command
        };
        let mut perf = pinned("0", Path::new("perf"));
        // `perf inject` has no --symfs.
        perf.arg("--buildid-dir").arg(cache(lab, name, &root)?);
        perf.args([
            "inject",
            "--force",
            "--itrace=i100000il",
            "--strip",
            "--input",
        ])
        .arg(lab.path(name));
        let (perf_seconds, ..) = time(perf.arg("--output").arg(&output))?;
        fs::remove_file(&output)?;
        for format in FORMATS {
            let mut outcome = Outcome {
                label: format!("{name}, {format}"),
                instructions: 0,
                perf_seconds,
                seconds: [f64::MAX; 2],
                peak_kib: 0,
            };
            for (cores, cpus) in ["0", "0,1"].into_iter().enumerate().cycle().take(2 * TRIES) {
                let mut export = pinned(cpus, &sluice);
                export
                    .args(["export", "--json", "--format", format, "--symfs"])
                    .arg(&root);
                let (seconds, peak_kib, summary) =
                    time(export.arg("-o").arg(&output).arg(lab.path(name)))?;
                let summary: serde_json::Value = serde_json::from_str(&summary)?;
                outcome.instructions = summary["instructions"]
                    .as_u64()
                    .context("no instructions")?;
                outcome.seconds[cores] = outcome.seconds[cores].min(seconds);
                outcome.peak_kib = outcome.peak_kib.max(peak_kib);
                fs::remove_file(&output)?;
            }
            outcomes.push(outcome);
        }
    }
    Ok(outcomes)
}

/// Returns a cache of perf's that has the code of the recording `name`.
fn cache(lab: &Lab, name: &str, root: &Path) -> Result<PathBuf> {
    let (cache, mut script) = (lab.path("cache"), Command::new("perf"));
    script.args([
        "script",
        "--force",
        "--itrace=e",
        "--show-mmap-events",
        "--fields=tid",
        "--input",
    ]);
    let events = execute(script.arg(lab.path(name)))?;
    for path in events.lines().filter_map(|line| line.split_once(" r-xp /")) {
        let mut perf = Command::new("perf");
        execute(
            perf.arg("--buildid-dir")
                .arg(&cache)
                .args(["buildid-cache", "--update"])
                .arg(root.join(path.1)),
        )?;
    }
    Ok(cache)
}

/// Returns the seconds, the most memory, and the output.
fn time(command: &mut Command) -> Result<(f64, u64, String)> {
    let start = Instant::now();
    let child = command
        .env("DEBUGINFOD_URLS", "")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let status = format!("/proc/{}/status", child.id());
    let watcher = thread::spawn(move || {
        let peak = || {
            thread::sleep(Duration::from_millis(10));
            let status = fs::read_to_string(&status).ok()?;
            status
                .split_once("VmHWM:")?
                .1
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        };
        std::iter::from_fn(peak).last().unwrap_or(0)
    });
    let output = child.wait_with_output()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{command:?} failed");
    Ok((
        seconds,
        watcher.join().expect("panicked"),
        String::from_utf8(output.stdout)?,
    ))
}

pub fn table(outcomes: &[Outcome]) -> Table {
    let row = |outcome: &Outcome| {
        let [one, two] = outcome.seconds;
        let rate = |seconds: f64| Some(outcome.instructions as f64 / seconds / 1e6);
        Row {
            label: outcome.label.clone(),
            figures: vec![
                Figure::new("Million instructions", rate(1.0), 0),
                Figure::new("perf, million/s", rate(outcome.perf_seconds), 0),
                Figure::new("One core, million/s", rate(one), 0),
                Figure::new("Over perf", Some(outcome.perf_seconds / one), 1).at_least(5.0),
                Figure::new("Two cores over one", Some(one / two), 2).at_least(1.8),
                Figure::new("MiB", Some(outcome.peak_kib as f64 / KIB as f64), 0).at_most(256.0),
            ],
        }
    };
    Table::new("Export", outcomes.iter().map(row))
}
