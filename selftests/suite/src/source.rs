// SPDX-License-Identifier: GPL-2.0

//! A CPU's trace unit in sysfs.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::sink::Sink;
use crate::system::{self, Setting};

/// EL1 and EL2, as bits of `ns_exlevel_vinst`.
const KERNEL_LEVELS: u32 = 0b110;

pub struct Source(PathBuf);

impl Source {
    pub fn of(cpu: usize) -> Result<Self> {
        let link = format!("/sys/bus/event_source/devices/cs_etm/cpu{cpu}");
        Ok(Self(fs::canonicalize(&link).context(link)?))
    }

    /// Its CPU's TRBE, or else the nearest ETR along `connections/`.
    pub fn sink(&self) -> Result<Sink> {
        let trbe = Sink::new(Some(&format!("trbe{}", system::read(self.0.join("cpu"))?)));
        if trbe.driver().is_some() {
            return Ok(trbe);
        }
        let mut devices = vec![self.0.clone()];
        while !devices.is_empty() {
            let device = devices.remove(0);
            let name = device.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with("tmc_etr") {
                return Ok(Sink::new(Some(&name)));
            }
            for link in fs::read_dir(device.join("connections"))
                .into_iter()
                .flatten()
            {
                let link = link?;
                if link.file_name().to_string_lossy().starts_with("out:") {
                    devices.push(link.path().canonicalize()?);
                }
            }
        }
        anyhow::bail!("{} leads to no ETR or TRBE", self.0.display())
    }

    /// Forgets what perf last programmed, and leaves out the kernel.
    pub fn choose_user_code(&self) -> Result<()> {
        system::write(self.0.join("reset"), 1)?;
        system::write(self.0.join("ns_exlevel_vinst"), KERNEL_LEVELS)
    }

    pub fn enable(&self) -> Result<Setting> {
        Setting::new(self.0.join("enable_source"), 1)
    }
}
