// SPDX-License-Identifier: GPL-2.0

//! What a bug report needs, as a tar archive. It holds no trace.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::Check;
use crate::system::{Status, Sysfs, User, DEVICES, SLUICE};

/// The files of a CoreSight device, or of its parent, that say what it is.
const IDENTITY: [&str; 12] = [
    "../id",
    "../firmware_node/hid",
    "cpu",
    "align",
    "flag",
    "mgmt/devid",
    "mgmt/authstatus",
    "mgmt/trcdevarch",
    "trcidr/trcidr0",
    "trcidr/trcidr1",
    "trcidr/trcidr2",
    "trcidr/trcidr3",
];

pub struct Bundle(tar::Builder<File>);

/// What a program prints, or why it does not.
fn output_of(program: &str, argument: &str) -> String {
    match Command::new(program).arg(argument).output() {
        Ok(output) => String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
        Err(error) => format!("cannot run {program}: {error}\n"),
    }
}

/// A line for each of `paths` that can be read.
fn values(sysfs: &Sysfs, paths: impl IntoIterator<Item = String>) -> String {
    let line = |path| {
        Some(format!(
            "/{path}: {}\n",
            sysfs.read(&path)?.replace('\0', " ")
        ))
    };
    paths.into_iter().filter_map(line).collect()
}

fn versions(sysfs: &Sysfs, own: &str) -> String {
    let module = format!("sys/module/{SLUICE}/version");
    let paths = [
        &module,
        "proc/sys/kernel/osrelease",
        "proc/sys/kernel/version",
        "sys/firmware/devicetree/base/compatible",
        "sys/class/dmi/id/product_name",
        "sys/class/dmi/id/bios_version",
    ];
    let (perf, files) = (
        output_of("perf", "version"),
        values(sysfs, paths.map(String::from)),
    );
    format!(
        "sluice {own}\n{perf}page size {}\n{files}",
        rustix::param::page_size()
    )
}

fn identities(sysfs: &Sysfs) -> String {
    let cpus = sysfs.list("sys/devices/system/cpu").into_iter();
    let cpus = cpus.map(|cpu| format!("sys/devices/system/cpu/{cpu}/regs/identification/midr_el1"));
    let files = |device: String| IDENTITY.map(|file| format!("{DEVICES}/{device}/{file}"));
    values(
        sysfs,
        cpus.chain(sysfs.list(DEVICES).into_iter().flat_map(files)),
    )
}

fn topology(sysfs: &Sysfs) -> String {
    let mut text = String::new();
    for device in sysfs.list(DEVICES) {
        text += &format!("{device} -> {}\n", sysfs.outputs(&device).join(", "));
    }
    text
}

fn log() -> String {
    let log = output_of("dmesg", "--raw");
    let is_relevant = |line: &&str| {
        ["sluice", "coresight", "dmesg"]
            .iter()
            .any(|word| line.contains(word))
    };
    log.split_inclusive('\n').filter(is_relevant).collect()
}

impl Bundle {
    /// An existing file is left alone: `--bundle perf.data` is an easy slip.
    pub fn create(path: &Path) -> Result<Self> {
        let file =
            File::create_new(path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(tar::Builder::new(file)))
    }

    /// `version` is that of this program. A check that could not run is worth a report too.
    pub fn write(mut self, sysfs: &Sysfs, version: &str, check: &Result<Check>) -> Result<()> {
        let status = Status::of(sysfs, &User::current());
        let mut files = vec![
            ("versions.txt", versions(sysfs, version)),
            ("identities.txt", identities(sysfs)),
            ("topology.txt", topology(sysfs)),
            ("log.txt", log()),
            ("status.json", serde_json::to_string_pretty(&status)?),
        ];
        match check {
            Ok(check) => files.extend([
                ("check.txt", check.to_string()),
                ("check.json", serde_json::to_string_pretty(check)?),
            ]),
            Err(error) => files.push(("check.txt", format!("{error:#}\n"))),
        }
        for (name, text) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
            self.0
                .append_data(&mut header, format!("sluice-check/{name}"), text.as_bytes())?;
        }
        Ok(self.0.finish()?)
    }
}
