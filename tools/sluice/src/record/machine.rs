// SPDX-License-Identifier: GPL-2.0

//! Whether this machine can record, and why not.

use std::fs;
use std::io;

use anyhow::{anyhow, bail, ensure, Error, Result};
use indicatif::BinaryBytes;
use rustix::io::Errno;
use sluice_trace::live::Pmu;

use crate::report::printable;
use crate::system::{Busy, Driver, Sink, Sysfs};

pub struct Machine {
    pub sysfs: Sysfs,
    pub pmu: Pmu,
    /// Sluice's.
    sinks: Vec<Sink>,
    /// What shows that another recording was active before this one, if any was.
    activity: Option<String>,
}

impl Machine {
    pub fn survey() -> Result<Self> {
        let sysfs = Sysfs("/".into());
        let mut sinks = Sink::all(&sysfs);
        if let Some(sink) = sinks.iter().find(|sink| sink.is_missed()) {
            bail!(
                "{} has the stock driver, which loses trace: have root run `sluice attach`",
                sink.name
            );
        }
        sinks.retain(|sink| sink.driver == Driver::Sluice);
        ensure!(
            !sinks.is_empty(),
            "no CoreSight sink has the Sluice driver: `sluice status` says why, and what to do"
        );
        Ok(Self {
            pmu: Pmu::under(&sysfs.0),
            activity: sysfs.activity(),
            sysfs,
            sinks,
        })
    }

    pub fn has_one_sink(&self) -> bool {
        self.sinks.len() == 1
    }

    pub fn least_ring(&self) -> u64 {
        let sizes = self.sinks.iter().filter_map(Sink::min_ring);
        sizes.max().unwrap_or(0).next_power_of_two()
    }

    pub fn online_cpus(&self) -> Vec<u32> {
        const CPUS: &str = "sys/devices/system/cpu";
        let names = self.sysfs.list(CPUS).into_iter();
        let cpus = names.filter_map(|name| name.strip_prefix("cpu")?.parse().ok());
        let state = |cpu: &u32| self.sysfs.read(format!("{CPUS}/cpu{cpu}/online"));
        cpus.filter(|cpu| state(cpu).as_deref() != Some("0"))
            .collect()
    }

    /// For how many microseconds the sinks have throttled tasks so far, those of any recording.
    pub fn held(&self) -> u64 {
        let read = |sink: &Sink| self.sysfs.read(sink.file("stats/throttled_us"));
        let times = self.sinks.iter().filter_map(read);
        times.filter_map(|time| time.parse::<u64>().ok()).sum()
    }

    /// Why no event could be opened for `pid`.
    pub fn explain_open(&self, error: io::Error, pid: u32) -> Error {
        let level = self.sysfs.read("proc/sys/kernel/perf_event_paranoid");
        match (
            Errno::from_io_error(&error),
            level.and_then(|level| level.parse::<i32>().ok()),
        ) {
            (Some(Errno::ACCESS | Errno::PERM), Some(level @ 3..)) => anyhow!(
                "kernel.perf_event_paranoid is {level}, so only root may trace: have root run \
                 `sysctl kernel.perf_event_paranoid=2`"
            ),
            (Some(Errno::ACCESS | Errno::PERM), _) => {
                anyhow!("you may not trace PID {pid}: run this as root, or as that process's user")
            }
            (Some(Errno::BUSY), _) => Busy(format!("of PID {pid}, by {}", readers())).into(),
            (Some(Errno::SRCH), _) => anyhow!("PID {pid} has exited"),
            (Some(Errno::MFILE), _) => anyhow!(
                "PID {pid} has too many threads, each of which needs two files for each CPU: raise \
                 `ulimit -Hn`"
            ),
            _ => Error::new(error).context("cannot open a perf event"),
        }
    }

    /// Why the driver has refused the ring of `cpu`. It logs the cause, and returns only ENOMEM.
    pub fn explain_refusal(&self, error: io::Error, cpu: u32, size: u64) -> Error {
        match self
            .activity
            .as_deref()
            .filter(|_| self.sinks.iter().any(Sink::is_etr))
        {
            Some(activity) if activity.ends_with("sysfs") => Busy(activity.into()).into(),
            Some(_) => Busy(format!("an ETR serves only one, and {} has it", readers())).into(),
            None => anyhow!(
                "cannot map a ring of {} for CPU {cpu}: {error}. `sluice status` or the kernel's \
                 log has the cause",
                BinaryBytes(size)
            ),
        }
    }
}

/// Names the other processes that have mapped an AUX ring, as far as this user can see them.
fn readers() -> String {
    let has_ring = |line: &[u8]| {
        let offset = line.split(|&byte| byte == b' ').nth(2);
        line.ends_with(b"[perf_event]") && offset != Some(b"00000000")
    };
    let describe = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let maps = fs::read(entry.path().join("maps")).ok()?;
        let is_reader =
            pid != std::process::id() && maps.split(|&byte| byte == b'\n').any(has_ring);
        is_reader.then(|| format!("PID {pid}, {},", printable(&super::process::name(pid))))
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    match Vec::from_iter(entries.filter_map(describe)).join(" or ") {
        none if none.is_empty() => {
            "another user's process, whose PID is in the kernel's log,".into()
        }
        some => some,
    }
}
