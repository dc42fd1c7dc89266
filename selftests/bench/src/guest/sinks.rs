// SPDX-License-Identifier: GPL-2.0

//! The ETRs and TRBEs in sysfs. Those of a stock driver have no settings and no counters.

use anyhow::Result;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

pub struct Sinks(Vec<PathBuf>);

impl Sinks {
    pub fn list() -> Result<Self> {
        let mut sinks = Vec::new();
        for device in fs::read_dir("/sys/bus/coresight/devices")? {
            let device = device?;
            let name = device.file_name().to_string_lossy().into_owned();
            if name.starts_with("tmc_etr") || name.starts_with("trbe") {
                sinks.push(device.path());
            }
        }
        Ok(Self(sinks))
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn set_throttle(&self, on: bool) -> Result<()> {
        for file in self.existing("flow/throttle") {
            fs::write(file, if on { "1" } else { "0" })?;
        }
        Ok(())
    }

    /// Summed over the sinks.
    pub fn stats(&self) -> Result<BTreeMap<String, u64>> {
        let mut stats = BTreeMap::new();
        for directory in self.existing("stats") {
            for file in fs::read_dir(directory)? {
                let file = file?;
                let name = file.file_name().to_string_lossy().into_owned();
                let count: u64 = fs::read_to_string(file.path())?.trim().parse()?;
                *stats.entry(name).or_default() += count;
            }
        }
        Ok(stats)
    }

    fn existing(&self, name: &'static str) -> impl Iterator<Item = PathBuf> + '_ {
        let paths = self.0.iter().map(move |sink| sink.join(name));
        paths.filter(|path| path.exists())
    }
}
