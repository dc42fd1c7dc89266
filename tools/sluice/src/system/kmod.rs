// SPDX-License-Identifier: GPL-2.0

//! Changes the running kernel, with kmod's programs.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use rustix::fs::{flock, FlockOperation};

use super::{Device, Kernel, SLUICE};

const LOCK: &str = "/run/sluice.lock";

pub struct Kmod {
    /// Where Sluice is, if not where modprobe looks.
    file: Option<PathBuf>,
    _lock: File,
}

impl Kmod {
    /// Waits for any other `sluice` that is changing the kernel.
    pub fn new(file: Option<PathBuf>) -> Result<Self> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "only root can change the drivers"
        );
        let lock = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(LOCK);
        let lock = lock.with_context(|| format!("cannot open {LOCK}"))?;
        flock(&lock, FlockOperation::LockExclusive)?;
        Ok(Self { file, _lock: lock })
    }
}

fn run(command: &mut Command) -> Result<()> {
    // Root's PATH need not have them, as after a plain `su`.
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let output = command.env("PATH", path.trim_start_matches(':')).output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{} ({})",
        complaint.trim(),
        output.status
    );
    Ok(())
}

fn modprobe(module: &str) -> Command {
    let mut command = Command::new("modprobe");
    if module != SLUICE {
        // Our own modprobe.d file would load Sluice first.
        command.args(["--config", "/dev/null"]);
    }
    command.arg(module);
    command
}

impl Kernel for Kmod {
    fn find(&self, module: &str) -> Result<()> {
        match &self.file {
            Some(file) if module == SLUICE => File::open(file)
                .map(drop)
                .with_context(|| format!("cannot open {}", file.display())),
            None if module == SLUICE => run(modprobe(module).arg("--dry-run"))
                .context("Sluice is not installed for this kernel: install it, or use --module"),
            _ => run(modprobe(module).arg("--dry-run")),
        }
    }

    fn load(&self, module: &str) -> Result<()> {
        match &self.file {
            Some(file) if module == SLUICE => {
                run(&mut modprobe("coresight"))?;
                run(Command::new("insmod").arg("--").arg(file))
            }
            _ => run(&mut modprobe(module)),
        }
    }

    fn unload(&self, module: &str) -> Result<()> {
        run(Command::new("rmmod").arg(module))
    }

    fn offer(&self, device: &Device) -> Result<()> {
        Ok(fs::write(
            format!("/sys/bus/{}/drivers_probe", device.bus),
            &device.name,
        )?)
    }
}
