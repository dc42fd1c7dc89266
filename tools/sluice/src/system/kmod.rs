// SPDX-License-Identifier: GPL-2.0

//! Changes the running kernel, with kmod's programs.

use std::ffi::c_int;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{ensure, Context, Result};
use rustix::fs::{flock, FlockOperation};
use rustix::process::Signal;

use super::{Device, Kernel, SLUICE};

const LOCK: &str = "/run/sluice.lock";

pub struct Kmod {
    /// Where Sluice is, if not where modprobe looks.
    file: Option<PathBuf>,
    _lock: File,
}

/// Keeps any other `sluice` from changing the kernel until the result is dropped.
pub(crate) fn lock() -> Result<File> {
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
    Ok(lock)
}

impl Kmod {
    /// Waits for any other `sluice` that is changing the kernel. From then on, this process runs
    /// to its end.
    pub fn new(file: Option<PathBuf>) -> Result<Self> {
        let lock = lock()?;
        ignore_interrupts();
        Ok(Self { file, _lock: lock })
    }
}

/// A swap that stopped half way would leave devices without a driver, and nothing would know
/// which modules to load again. kmod's programs inherit this.
#[allow(unsafe_code)]
fn ignore_interrupts() {
    const SIG_IGN: usize = 1;
    extern "C" {
        fn signal(number: c_int, handler: usize) -> usize;
    }
    for which in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM] {
        // SAFETY: the declaration is the C library's, and this installs no handler.
        unsafe { signal(which.as_raw(), SIG_IGN) };
    }
}

/// Returns what the command printed.
fn output(command: &mut Command) -> Result<String> {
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
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn run(command: &mut Command) -> Result<()> {
    output(command).map(drop)
}

/// Another module would load, and no undoing would know its name.
fn check_is_sluice(file: &Path) -> Result<()> {
    let path = file.display();
    File::open(file).with_context(|| format!("cannot open {path}"))?;
    // modinfo takes any other name for an alias.
    if file.extension().is_some_and(|extension| extension == "ko") {
        let mut modinfo = Command::new("modinfo");
        let name = output(modinfo.args(["--field", "name", "--"]).arg(file));
        let name = name.with_context(|| format!("{path} is not a kernel module"))?;
        ensure!(name == SLUICE, "{path} is not Sluice, but {name}");
    }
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
            Some(file) if module == SLUICE => check_is_sluice(file),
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

    fn restore(&self, module: &str) -> Result<()> {
        // The file is a replacement, and is likely to be what failed.
        match self.file {
            Some(_) if module == SLUICE => {
                run(&mut modprobe(module)).or_else(|_| self.load(module))
            }
            _ => self.load(module),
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
