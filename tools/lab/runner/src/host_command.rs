// SPDX-License-Identifier: GPL-2.0

//! The host's side of the guest's `on-host` command.

use crate::scratch::Scratch;
use crate::userland::Userland;
use anyhow::Result;
use lab_protocol::{shell_status, Arguments, HostOutcome};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{symlink, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

pub struct HostCommands {
    share: PathBuf,
    /// Where output waits for the guest to read it.
    pub spool: PathBuf,
    /// The guest's programs and libraries at the guest's paths, for `perf --symfs`.
    guest_root: PathBuf,
    count: u64,
}

impl HostCommands {
    pub fn new(share: &Path, userland: &Userland, scratch: &Scratch) -> Result<Self> {
        let spool = scratch.create_dir("spool")?;
        // Any user in the guest may remove the output that it has read.
        fs::set_permissions(&spool, Permissions::from_mode(0o777))?;
        let guest_root = scratch.create_dir("guest-root")?;
        symlink(share, guest_root.join("share"))?;
        symlink(userland.usr(), guest_root.join("usr"))?;
        // Where perf looks for its build ID cache, the only place that has the guest's vDSO.
        symlink("share/.debug", guest_root.join(".debug"))?;
        Ok(Self {
            share: share.to_owned(),
            spool,
            guest_root,
            count: 0,
        })
    }

    pub fn run(&mut self, command: Arguments, limit: Option<Duration>) -> Result<HostOutcome> {
        self.count += 1;
        let [stdout, stderr] = ["out", "err"].map(|kind| format!("{}.{kind}", self.count));
        // To timeout, 0 means no limit. It also reports a missing command as a shell would.
        let seconds = limit.map_or(0, |limit| limit.as_secs() + 1);
        let status = Command::new("timeout")
            .args(["--signal=KILL", &seconds.to_string()])
            .args(command.into_iter().map(OsString::from_vec))
            .env("SLUICE_GUEST_ROOT", &self.guest_root)
            .current_dir(&self.share)
            .stdin(Stdio::null())
            .stdout(File::create(self.spool.join(&stdout))?)
            .stderr(File::create(self.spool.join(&stderr))?)
            .status()?;
        Ok(HostOutcome {
            status: shell_status(status),
            stdout,
            stderr,
        })
    }
}
