// SPDX-License-Identifier: GPL-2.0

//! Reads what the kernel shows of CoreSight and of its modules.
//!
//! What cannot be read counts as absent: devices and modules come and go meanwhile.

use std::fs;
use std::path::{Path, PathBuf};

use super::{SLUICE, TMC, TRBE};

pub const DEVICES: &str = "sys/bus/coresight/devices";
pub const PMU: &str = "sys/bus/event_source/devices/cs_etm";

/// The files under a root directory, which is `/` but in tests.
pub struct Sysfs(pub PathBuf);

/// A device to which a sink's or a CTI's driver binds.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub bus: &'static str,
    pub name: String,
}

impl Sysfs {
    pub(super) fn has(&self, path: impl AsRef<Path>) -> bool {
        self.0.join(path).exists()
    }

    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        let text = fs::read_to_string(self.0.join(path)).ok()?;
        Some(text.trim().to_owned())
    }

    /// The names in a directory, with `trbe2` before `trbe10`.
    pub(crate) fn list(&self, path: impl AsRef<Path>) -> Vec<String> {
        let entries = fs::read_dir(self.0.join(path))
            .into_iter()
            .flatten()
            .flatten();
        let mut names: Vec<_> = entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        names.sort_by_cached_key(|name| {
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            (stem.to_owned(), name.len(), name.clone())
        });
        names
    }

    /// The name of what a link points at.
    pub(crate) fn target(&self, link: impl AsRef<Path>) -> Option<String> {
        let target = fs::read_link(self.0.join(link)).ok()?;
        Some(target.file_name()?.to_str()?.to_owned())
    }

    /// False for a driver that is built in.
    pub(super) fn is_loaded(&self, module: &str) -> bool {
        self.has(format!("sys/module/{module}/initstate"))
    }

    /// As `uname -r` prints it.
    pub(crate) fn release(&self) -> String {
        self.read("proc/sys/kernel/osrelease").unwrap_or_default()
    }

    /// Whether modprobe would find `module` for the running kernel.
    pub(super) fn is_installed(&self, module: &str) -> bool {
        let index = self.read(format!("lib/modules/{}/modules.dep", self.release()));
        index.is_some_and(|index| index.contains(&format!("/{module}.ko")))
    }

    /// The modules that use the symbols of `module`.
    pub(super) fn holders(&self, module: &str) -> Vec<String> {
        self.list(format!("sys/module/{module}/holders"))
    }

    /// What shows that a recording is active, if one is.
    pub(crate) fn activity(&self) -> Option<String> {
        for device in self.list(DEVICES) {
            let enabled = self.read(format!("{DEVICES}/{device}/enable_source"));
            if enabled.is_some_and(|value| value != "0") {
                return Some(format!("{device} is enabled through sysfs"));
            }
        }
        // A recording pins the driver of each device on its path, for as long as it has a ring.
        let in_use = |module: &&str| {
            let count = self.read(format!("sys/module/{module}/refcnt"));
            count.and_then(|count| count.parse().ok()) > Some(self.holders(module).len())
        };
        let module = [SLUICE, TMC, TRBE, "coresight_etm4x"]
            .into_iter()
            .find(in_use)?;
        Some(format!("{module} is in use"))
    }

    pub(super) fn bound_to(&self, driver: &str) -> Vec<Device> {
        let mut devices = Vec::new();
        for bus in ["amba", "platform"] {
            let directory = format!("sys/bus/{bus}/drivers/{driver}");
            let names = self.list(&directory).into_iter();
            let names = names.filter(|name| self.has(format!("sys/bus/{bus}/devices/{name}")));
            devices.extend(names.map(|name| Device { bus, name }));
        }
        devices
    }
}
