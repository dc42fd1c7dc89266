// SPDX-License-Identifier: GPL-2.0

//! Runs stock `perf script` and streams its output into a comparison.

use std::fs;
use std::io::{read_to_string, BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use tempfile::TempDir;

use crate::compare::{Comparison, Decoded};
use crate::manifest::Manifest;
use crate::sample::Sample;

pub struct Decoder<'a> {
    manifest: &'a Manifest,
    /// Holds the workload at its recorded path, and nothing else: perf then skips all other code,
    /// and decodes alike on any machine.
    symfs: TempDir,
    times: bool,
}

impl<'a> Decoder<'a> {
    pub fn new(manifest: &'a Manifest, program: &Path, times: bool) -> Result<Self> {
        let symfs = TempDir::new()?;
        let mut copy = symfs.path().to_owned();
        copy.extend(
            manifest
                .program
                .iter()
                .filter(|&part| part != "/" && part != ".."),
        );
        fs::create_dir_all(copy.parent().unwrap_or(symfs.path()))?;
        fs::copy(program, copy)
            .with_context(|| format!("cannot read the workload {}", program.display()))?;
        Ok(Self {
            manifest,
            symfs,
            times,
        })
    }

    /// Also returns perf's warnings of lost data.
    pub fn decode(&self, recording: &Path) -> Result<(Decoded, Vec<String>)> {
        // Branch samples would be cheaper, but perf delays or drops the last one of each record.
        let options: &[&str] = match self.times {
            true => &["--itrace=Ti1i", "--ns", "--fields=tid,cpu,time,flags,ip"],
            false => &["--itrace=i1i", "--fields=tid,cpu,flags,ip"],
        };
        let mut messages = tempfile::tempfile()?;
        let mut perf = Command::new("perf")
            .args(["script", "--force"])
            .args(options)
            .arg("--symfs")
            .arg(self.symfs.path())
            .arg("--input")
            .arg(recording)
            .env("DEBUGINFOD_URLS", "")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(messages.try_clone()?)
            .spawn()
            .context("cannot run perf")?;
        let decoded = self.compare(perf.stdout.take().context("perf has no output")?);
        let status = perf.wait()?;
        let decoded = decoded?;

        messages.rewind()?;
        let messages = read_to_string(messages)?;
        ensure!(
            status.success(),
            "perf script failed ({status}): {}",
            messages.trim()
        );
        Ok((decoded, loss_warnings(&messages)))
    }

    fn compare(&self, output: impl Read) -> Result<Decoded> {
        let mut output = BufReader::with_capacity(1 << 16, output);
        let mut comparison = Comparison::new(self.manifest);
        let mut line = String::new();
        while output.read_line(&mut line)? > 0 {
            let sample = Sample::parse(&line);
            comparison.add(sample.with_context(|| format!("perf script printed {line:?}"))?);
            line.clear();
        }
        Ok(comparison.finish())
    }
}

fn loss_warnings(messages: &str) -> Vec<String> {
    let signs = ["AUX data", " lost ", "Couldn't find auxtrace buffer"];
    messages
        .lines()
        .filter(|line| signs.iter().any(|sign| line.contains(sign)))
        .map(str::to_owned)
        .collect()
}
