// SPDX-License-Identifier: GPL-2.0

//! How many instructions stock perf decodes from a recording, and in what time.

use crate::results::Decode;
use anyhow::{ensure, Context, Result};
use std::fs;
use std::io::{read_to_string, BufRead, BufReader, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

/// perf prints a line for this many instructions, and drops each stream's remainder. A line for each
/// would take most of the benchmark's time.
pub const PERIOD: u64 = 100;

/// They take turns on one CPU, so that whatever else the host does slows them all alike.
pub fn together(recordings: &[PathBuf], root: &Path) -> Result<Vec<Decode>> {
    let cpu = rustix::thread::sched_getcpu();
    thread::scope(|scope| {
        let start = |path| scope.spawn(move || decode(path, root, cpu));
        let threads: Vec<_> = recordings.iter().map(PathBuf::as_path).map(start).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.expect("panicked")).collect()
    })
}

fn decode(recording: &Path, root: &Path, cpu: usize) -> Result<Decode> {
    let mut perf = Command::new("taskset");
    perf.args(["--cpu-list", &cpu.to_string()])
        .args(["perf", "script", "--fields=tid"]);
    count(&mut perf, recording, root, |_| true)
}

/// The instructions that `program` ran at those addresses.
pub fn within(recording: &Path, root: &Path, program: &str, range: &Range<u64>) -> Result<u64> {
    let name = program.rsplit('/').next().unwrap_or(program);
    let mut perf = Command::new("perf");
    perf.args(["script", "--fields=ip", "--comms", name]);
    let is_inside =
        |ip: &str| u64::from_str_radix(ip.trim(), 16).is_ok_and(|ip| range.contains(&ip));
    Ok(count(&mut perf, recording, root, is_inside)?.instructions)
}

/// Counts the samples whose lines are `wanted`.
fn count(
    script: &mut Command,
    recording: &Path,
    root: &Path,
    wanted: impl Fn(&str) -> bool,
) -> Result<Decode> {
    let mut messages = tempfile::tempfile()?;
    let mut perf = script
        .args(["--force", &format!("--itrace=i{PERIOD}i")])
        .args([Path::new("--symfs"), root, Path::new("--input"), recording])
        .env("DEBUGINFOD_URLS", "")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(messages.try_clone()?)
        .spawn()
        .context("cannot run perf script")?;
    let mut lines = 0;
    for line in BufReader::new(perf.stdout.take().context("perf has no output")?).lines() {
        lines += u64::from(wanted(&line?));
    }
    // Its times can be read until it is waited for.
    let ticks = cpu_ticks(&fs::read_to_string(format!("/proc/{}/stat", perf.id()))?)?;
    messages.rewind()?;
    ensure!(
        perf.wait()?.success(),
        "perf script failed on {}: {}",
        recording.display(),
        read_to_string(messages)?
    );
    Ok(Decode {
        instructions: lines * PERIOD,
        seconds: ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
    })
}

fn cpu_ticks(stat: &str) -> Result<u64> {
    let (_, fields) = stat.rsplit_once(')').context("bad stat file")?;
    // `utime` and `stime`.
    let times = fields.split_whitespace().skip(11).take(2);
    Ok(times.map(str::parse::<u64>).sum::<Result<_, _>>()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_time_is_that_of_both_modes() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 91 92 93 400 30 1 2 20 0 1";
        assert_eq!(super::cpu_ticks(stat).unwrap(), 430);
    }
}
