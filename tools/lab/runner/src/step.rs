// SPDX-License-Identifier: GPL-2.0

//! Runs build tools, keeping their output away from the user unless they fail.

use anyhow::{bail, Context, Result};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const LINES_SHOWN_ON_FAILURE: usize = 40;

/// A sequence of commands that share a log.
pub struct Step {
    log: File,
    log_path: PathBuf,
}

impl Step {
    pub fn new(log_path: PathBuf) -> Result<Self> {
        let log = File::create(&log_path)
            .with_context(|| format!("cannot create {}", log_path.display()))?;
        Ok(Self { log, log_path })
    }

    pub fn run(&self, command: &mut Command) -> Result<()> {
        self.output(command.stdout(self.log.try_clone()?)).map(drop)
    }

    /// Runs `command` and returns its standard output.
    pub fn output(&self, command: &mut Command) -> Result<String> {
        let program = command.get_program().to_string_lossy().into_owned();
        // When `make test` is the caller, its variables must not reach these builds.
        for name in ["MAKEFLAGS", "MAKELEVEL", "MAKEOVERRIDES", "MFLAGS"] {
            command.env_remove(name);
        }
        let output = command
            .stdin(Stdio::null())
            .stderr(self.log.try_clone()?)
            .output()
            .with_context(|| format!("cannot run {program}"))?;
        if !output.status.success() {
            bail!(
                "{program} failed ({}). The end of {}:\n{}",
                output.status,
                self.log_path.display(),
                last_lines(&read_log(&self.log_path)?, LINES_SHOWN_ON_FAILURE)
            );
        }
        Ok(String::from_utf8(output.stdout)?)
    }
}

pub fn read_log(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

pub fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// `make` for an arm64 kernel or its modules.
pub fn cross_make() -> Command {
    let jobs = std::thread::available_parallelism().map_or(1, usize::from);
    let mut make = Command::new("make");
    make.arg(format!("-j{jobs}"))
        .args(["ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-"]);
    make
}
