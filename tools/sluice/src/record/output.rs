// SPDX-License-Identifier: GPL-2.0

//! The file to write, and the progress of that.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, ensure, Context, Error, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::{access, Access};
use sluice_trace::file::{Header, Writer};

use super::Program;
use crate::report::printable;

/// How often a recording that writes as it goes looks at its rings, at the least.
pub const PERIOD: Duration = Duration::from_millis(250);

pub struct Output(PathBuf);

impl Output {
    /// Changes nothing. A recorder that runs for days must not find out only at the end.
    pub fn prepare(path: &Path) -> Result<Self> {
        let output = Self(path.into());
        ensure!(
            path != Path::new("-"),
            "perf cannot decode trace from a pipe: give -o a file"
        );
        let found = fs::metadata(path).ok();
        ensure!(
            found.as_ref().is_none_or(fs::Metadata::is_file),
            "{output} is not a regular file: give -o another name"
        );
        ensure!(
            found.is_none() || !output.old().is_dir(),
            "{output}.old is a directory: remove it, or give -o another name"
        );
        let directory = path.parent().unwrap_or(path).join(".");
        access(directory, Access::WRITE_OK).with_context(|| format!("cannot create {output}"))?;
        Ok(output)
    }

    fn old(&self) -> PathBuf {
        let mut name = self.0.clone().into_os_string();
        name.push(".old");
        name.into()
    }

    /// For as soon as the recording has begun, so that the old file can never pass for the new.
    pub fn keep_old(&self) -> Result<()> {
        if fs::metadata(&self.0).is_ok_and(|found| found.len() > 0) {
            fs::rename(&self.0, self.old())
                .with_context(|| format!("cannot keep {self} as {self}.old"))?;
        }
        Ok(())
    }

    pub fn create(&self, header: Header) -> io::Result<Writer> {
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        Writer::new(options.open(&self.0)?, header)
    }

    /// For an `error` that has ended the recording.
    pub fn explain(&self, error: Error, program: &Program) -> Error {
        let rest = match program.ends_within(Duration::ZERO) {
            true => String::new(),
            false => format!(
                ". {} runs on untraced, as PID {}",
                program.name, program.pid
            ),
        };
        anyhow!("cannot finish {self}: {error:#}{rest}")
    }
}

impl Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&printable(&self.0.to_string_lossy()))
    }
}

/// Counts bytes of trace. It shows only on a terminal.
pub fn progress() -> Result<ProgressBar> {
    let template = "sluice: {decimal_bytes} of trace at {decimal_bytes_per_sec}{msg}";
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}
