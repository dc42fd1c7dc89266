// SPDX-License-Identifier: GPL-2.0

//! The kernel's files and log.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use rustix::fs::OFlags;

use crate::ktap::note;
use crate::KIB;

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_end().to_owned())
}

pub fn write(path: impl AsRef<Path>, value: impl Display) -> Result<()> {
    let path = path.as_ref();
    fs::write(path, format!("{value}\n"))
        .with_context(|| format!("cannot write {value} to {}", path.display()))
}

/// A line of /proc/meminfo, in bytes.
pub fn memory(name: &str) -> Result<u64> {
    let text = read("/proc/meminfo")?;
    let line = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let kib = line.and_then(|line| line.split_whitespace().next());
    Ok(kib
        .with_context(|| format!("/proc/meminfo has no {name}"))?
        .parse::<u64>()?
        * KIB)
}

/// In bytes, with the pages that each CPU keeps at hand, which MemFree leaves out.
pub fn free_memory() -> Result<u64> {
    let zones = read("/proc/zoneinfo")?;
    let counts = zones
        .lines()
        .filter_map(|line| line.trim().strip_prefix("count:"));
    let pages = counts
        .map(|count| count.trim().parse::<u64>())
        .sum::<Result<u64, _>>()?;
    Ok(memory("MemFree")? + pages * rustix::param::page_size() as u64)
}

/// How many files are open in the whole system.
pub fn open_files() -> Result<u64> {
    let counts = read("/proc/sys/fs/file-nr")?;
    Ok(counts.split('\t').next().unwrap_or_default().parse()?)
}

/// Gives a kernel file back its old value when dropped.
#[must_use]
pub struct Setting {
    path: PathBuf,
    old: String,
}

impl Setting {
    pub fn new(path: impl Into<PathBuf>, value: impl Display) -> Result<Self> {
        let path = path.into();
        let text = read(&path)?;
        // Some files list their choices, with the current one in brackets.
        let old = text.split(['[', ']']).nth(1).unwrap_or(&text).to_owned();
        write(&path, value)?;
        Ok(Self { path, old })
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        if let Err(error) = write(&self.path, &self.old) {
            note(format!("{error:#}"));
        }
    }
}

/// The kernel's log, from some point on.
pub struct KernelLog(File);

impl KernelLog {
    pub fn follow() -> Result<Self> {
        let mut log = Self::since_boot()?;
        log.0.seek(SeekFrom::End(0))?;
        Ok(log)
    }

    pub fn since_boot() -> Result<Self> {
        let mut options = File::options();
        options
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32);
        Ok(Self(
            options.open("/dev/kmsg").context("cannot open /dev/kmsg")?,
        ))
    }

    /// Finds and notes the first line that has all of `words`.
    pub fn expect_line_with(mut self, words: &[&str]) -> Result<()> {
        ensure!(
            self.has_line_with(words)?,
            "the kernel logged no line with {words:?}"
        );
        Ok(())
    }

    /// The same among the lines since the last call, which need not have one.
    pub fn has_line_with(&mut self, words: &[&str]) -> Result<bool> {
        let mut entry = [0; 8192];
        loop {
            let len = match self.0.read(&mut entry) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                len => len?,
            };
            let entry = String::from_utf8_lossy(&entry[..len]);
            let line = entry
                .split_once(';')
                .and_then(|(_, text)| text.lines().next());
            if let Some(line) = line.filter(|line| words.iter().all(|word| line.contains(word))) {
                note(line);
                return Ok(true);
            }
        }
    }
}

/// How many of Sluice's interrupts each online CPU has taken.
pub fn sluice_interrupts() -> Result<Vec<u64>> {
    let table = read("/proc/interrupts")?;
    let cpus = table.matches("CPU").count();
    let line = table.lines().find(|line| line.contains("sluice"));
    let fields = line
        .context("the sink has no interrupt")?
        .split_whitespace();
    Ok(fields
        .skip(1)
        .take(cpus)
        .map_while(|count| count.parse().ok())
        .collect())
}

/// Returns how often the kernel has found its timers expiring faster than it can run them.
pub fn timer_hangs() -> Result<u64> {
    let list = read("/proc/timer_list")?;
    let counts = list.lines().filter(|line| line.contains(".nr_hangs"));
    counts
        .map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u64>()?))
        .sum()
}
