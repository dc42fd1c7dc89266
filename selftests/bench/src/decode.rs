// SPDX-License-Identifier: GPL-2.0

//! How many instructions stock perf decodes from a recording, and in what time.

use crate::results::Decode;
use anyhow::{ensure, Context, Result};
use std::path::Path;
use std::process::{Command, Stdio};
use std::fs;

/// perf prints a line for this many instructions, and drops each CPU's remainder. A line for each
/// would take most of the benchmark's time.
pub const PERIOD: u64 = 100;

pub fn decode(recording: &Path, root: &Path) -> Result<Decode> {
    let before = children_seconds()?;
    let output = Command::new("perf")
        .args(["script", "--force", "--fields=tid"])
        .arg(format!("--itrace=i{PERIOD}i"))
        .arg("--symfs")
        .arg(root)
        .arg("--input")
        .arg(recording)
        .env("DEBUGINFOD_URLS", "")
        .stdin(Stdio::null())
        .output()
        .context("cannot run perf")?;
    ensure!(
        output.status.success(),
        "perf script failed on {}: {}",
        recording.display(),
        String::from_utf8_lossy(&output.stderr)
    );
    let lines = output.stdout.iter().filter(|&&byte| byte == b'\n').count();
    Ok(Decode {
        instructions: lines as u64 * PERIOD,
        seconds: children_seconds()? - before,
    })
}

/// The CPU time of the children that have been waited for.
fn children_seconds() -> Result<f64> {
    let ticks = children_ticks(&fs::read_to_string("/proc/self/stat")?)?;
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

fn children_ticks(stat: &str) -> Result<u64> {
    let (_, fields) = stat.rsplit_once(')').context("bad /proc/self/stat")?;
    // `cutime` and `cstime`.
    let times = fields.split_whitespace().skip(13).take(2);
    Ok(times.map(str::parse::<u64>).sum::<Result<_, _>>()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_time_is_the_childrens_in_both_modes() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 91 92 93 1 2 400 30 20 0 1";
        assert_eq!(super::children_ticks(stat).unwrap(), 430);
    }
}
