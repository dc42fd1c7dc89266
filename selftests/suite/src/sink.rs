// SPDX-License-Identifier: GPL-2.0

//! The sink in sysfs.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::system::{self, Setting};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Sluice,
    Stock,
}

/// The sink that was named, or all those of its kind together.
pub struct Sink {
    pub name: String,
    pub directory: PathBuf,
    is_named: bool,
}

const DEVICES: &str = "/sys/bus/coresight/devices";

impl Sink {
    /// Without a name, it is the one that perf picks.
    pub fn new(name: Option<&str>) -> Self {
        let has_trbe = Path::new(DEVICES).join("trbe0").exists();
        let is_named = name.is_some();
        let name = name.unwrap_or(if has_trbe { "trbe0" } else { "tmc_etr0" });
        Self {
            name: name.to_owned(),
            directory: Path::new(DEVICES).join(name),
            is_named,
        }
    }

    pub fn is_per_cpu(&self) -> bool {
        self.name.starts_with("trbe")
    }

    pub fn directories(&self) -> Result<Vec<PathBuf>> {
        if self.is_named && !self.is_per_cpu() {
            return Ok(vec![self.directory.clone()]);
        }
        let devices = fs::read_dir(DEVICES)?.flatten();
        let kind = self.name.trim_end_matches(char::is_numeric);
        let sinks = devices.filter(|device| device.file_name().to_string_lossy().starts_with(kind));
        Ok(sinks.map(|device| device.path()).collect())
    }

    pub fn driver(&self) -> Option<Driver> {
        let is_sluice = self.directory.join("flow").exists();
        self.directory.exists().then_some(if is_sluice {
            Driver::Sluice
        } else {
            Driver::Stock
        })
    }

    pub fn flow_file(&self, name: &str) -> PathBuf {
        self.directory.join("flow").join(name)
    }

    pub fn flow(&self, name: &str) -> Result<String> {
        system::read(self.flow_file(name))
    }

    /// Whether a watermark interrupt is in use.
    pub fn has_interrupt(&self) -> Result<bool> {
        Ok(self.flow("mode")? != "timer")
    }

    pub fn set_flow(&self, name: &str, value: impl Display) -> Result<Vec<Setting>> {
        let set = |directory: PathBuf| Setting::new(directory.join("flow").join(name), &value);
        self.directories()?.into_iter().map(set).collect()
    }

    /// Empty with the stock driver.
    pub fn stats(&self) -> Result<Stats> {
        let mut counters = BTreeMap::new();
        if self.driver() != Some(Driver::Sluice) {
            return Ok(Stats(counters));
        }
        for directory in self.directories()? {
            for file in fs::read_dir(directory.join("stats"))? {
                let file = file?;
                let name = file.file_name().to_string_lossy().into_owned();
                let value = system::read(file.path())?.parse::<u64>();
                *counters.entry(name.clone()).or_default() +=
                    value.with_context(|| format!("stats/{name}"))?;
            }
        }
        Ok(Stats(counters))
    }
}

pub struct Stats(BTreeMap<String, u64>);

impl Stats {
    pub fn get(&self, name: &str) -> Result<u64> {
        self.0
            .get(name)
            .copied()
            .with_context(|| format!("stats/{name} is missing"))
    }

    pub fn since(mut self, earlier: &Stats) -> Result<Stats> {
        for (name, value) in &mut self.0 {
            let growth = value.checked_sub(earlier.get(name)?);
            *value = growth.with_context(|| format!("stats/{name} went down"))?;
        }
        Ok(self)
    }
}

/// Shows the counters that are not zero.
impl Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counters = self.0.iter().filter(|(_, &value)| value > 0);
        let counters: Vec<_> = counters
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        f.write_str(&counters.join(" "))
    }
}
