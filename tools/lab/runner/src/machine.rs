// SPDX-License-Identifier: GPL-2.0

//! A running QEMU.

use crate::options::{Board, Clock, Feature, KernelChoice, RunOptions};
use crate::parts::Parts;
use anyhow::{bail, Context, Result};
use lab_protocol::tag;
use rustix::io::{fcntl_setfd, FdFlags};
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

const KERNEL_ARGUMENTS: &[&str] = &[
    "console=ttyAMA0 hostname=lab printk.devkmsg=on",
    // Whatever the kernel complains of ends the run at once. The taints are W, D and B.
    "panic=-1 oops=panic panic_on_warn=1 panic_on_taint=0x2a0",
    "softlockup_panic=1 nmi_watchdog=panic hung_task_panic=1 sysctl.kernel.panic_on_rcu_stall=1",
    // Addresses repeat from run to run, and KASLR does not force KPTI on.
    "nokaslr",
    // Slow to boot, and of no use here.
    "cryptomgr.notests",
    // The stock driver needs contiguous memory for a large ring on SoC-600.
    "cma=512M",
];

/// Under icount an idle guest's clock runs up to a thousand times fast, so the usual two minutes
/// can pass during one read of the host's disk.
const ICOUNT_HUNG_TASK_TIMEOUT: &str = "sysctl.kernel.hung_task_timeout_secs=7200";

const NEOVERSE_V2_R0P2: u32 = 0x410f_d4f2;
const NEOVERSE_N2_R0P0: u32 = 0x410f_d490;

/// The files and directories of one run that QEMU opens.
pub struct Files {
    pub initramfs: PathBuf,
    pub firmware: Option<PathBuf>,
    pub share: PathBuf,
    pub spool: Option<PathBuf>,
    pub console_log: PathBuf,
    pub qemu_log: PathBuf,
}

/// Killed when dropped.
pub struct Machine {
    qemu: Child,
    monitor: BufReader<UnixStream>,
    monitor_negotiated: bool,
}

impl Machine {
    /// Also returns the host's end of the serial port to the guest's init.
    pub fn start(parts: &Parts, options: &RunOptions, files: &Files) -> Result<(Self, UnixStream)> {
        // The parent-death signal stops QEMU even when the runner is killed outright.
        let mut qemu = Command::new("setpriv");
        qemu.args(["--pdeathsig", "KILL"])
            .arg(&parts.qemu)
            .args(["-nodefaults", "-no-user-config", "-no-reboot"])
            .args(["-display", "none", "-serial", "stdio"])
            .stdin(Stdio::null())
            .stdout(File::create(&files.console_log)?)
            .stderr(File::create(&files.qemu_log)?);
        add_board(&mut qemu, parts, options);
        add_software(&mut qemu, parts, options, files);
        if let Some(plugin) = &options.plugin {
            qemu.arg("-plugin").arg(plugin);
        }

        let (port, _qemu_port) = add_socket(&mut qemu, "port")?;
        qemu.args(["-device", "virtio-serial-device,max_ports=2"])
            .args(["-device", "virtserialport,chardev=port"]);
        let (monitor, _qemu_monitor) = add_socket(&mut qemu, "monitor")?;
        qemu.args(["-mon", "chardev=monitor,mode=control"]);

        let machine = Self {
            qemu: qemu.spawn().context("cannot start QEMU")?,
            monitor: BufReader::new(monitor),
            monitor_negotiated: false,
        };
        Ok((machine, port))
    }

    /// Calls `work` with the guest's CPUs and clock stopped.
    pub fn paused<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !std::mem::replace(&mut self.monitor_negotiated, true) {
            self.execute("qmp_capabilities")?;
        }
        self.execute("stop")?;
        let result = work()?;
        self.execute("cont")?;
        Ok(result)
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.qemu.wait()?)
    }

    fn execute(&mut self, command: &str) -> Result<()> {
        writeln!(self.monitor.get_mut(), r#"{{"execute": "{command}"}}"#)?;
        // QMP puts each reply on a line; the others are its greeting and events.
        for line in (&mut self.monitor).lines() {
            let line = line?;
            if line.starts_with(r#"{"return""#) {
                return Ok(());
            } else if line.starts_with(r#"{"error""#) {
                bail!("QEMU refused `{command}`: {line}");
            }
        }
        bail!("QEMU exited during `{command}`")
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // These fail only if it has already gone.
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

fn cpu(options: &RunOptions) -> String {
    // QEMU's N2 stands in for both. Pointer authentication and SVE are slow to emulate.
    let armv9 = |midr: u32| format!("neoverse-n2,pauth=off,sve=off,midr={midr:#x}");
    match options.board {
        Board::Trbe => armv9(NEOVERSE_V2_R0P2),
        Board::TrbeErrata => armv9(NEOVERSE_N2_R0P0),
        _ if options.has(Feature::Vhe) => "neoverse-n1".into(),
        // The Cortex-A57 has no 16 KiB granule.
        _ if options.kernel == KernelChoice::Pages16k => "cortex-a76".into(),
        Board::Soc400 | Board::Soc400Cti | Board::Soc600 => "cortex-a57".into(),
    }
}

fn add_board(qemu: &mut Command, parts: &Parts, options: &RunOptions) {
    let mut machine = format!(
        "virt,gic-version=3,coresight-board={},coresight-timing={},coresight-model={}",
        options.board_name(),
        options.timing_name(),
        escape(parts.model.display())
    );
    if options.board.has_trbe() || options.has(Feature::Vhe) {
        machine += ",virtualization=on";
    }
    if !options.faults.is_empty() {
        machine += &format!(",coresight-faults={}", escape(options.faults.join("+")));
    }
    qemu.args(["-M", &machine, "-cpu", &cpu(options), "-m", "2G"])
        .args(["-smp", &options.cpus.to_string(), "-rtc", "clock=vm"])
        .args(match options.clock {
            Clock::Icount => ["-icount", "shift=0,sleep=off", "-seed", "1"].as_slice(),
            Clock::Real => ["-accel", "tcg,thread=multi"].as_slice(),
        });
}

fn add_software(qemu: &mut Command, parts: &Parts, options: &RunOptions, files: &Files) {
    let mut arguments = KERNEL_ARGUMENTS.to_vec();
    arguments.extend((options.clock == Clock::Icount).then_some(ICOUNT_HUNG_TASK_TIMEOUT));
    arguments.extend(options.kernel_arguments.iter().map(String::as_str));
    let usr = escape(parts.userland.image().display());
    qemu.arg("-kernel")
        .arg(&parts.kernel.image)
        .arg("-initrd")
        .arg(&files.initramfs)
        .args(["-append", &arguments.join(" ")])
        .arg("-blockdev")
        .arg(format!("file,node-name=usr,read-only=on,filename={usr}"))
        .args(["-device", "virtio-blk-device,drive=usr"]);
    if let Some(firmware) = &files.firmware {
        qemu.arg("-bios").arg(firmware);
    }
    add_directory(qemu, tag::SHARE, &files.share);
    if let Some(spool) = &files.spool {
        add_directory(qemu, tag::SPOOL, spool);
    }
}

fn add_directory(qemu: &mut Command, tag: &str, dir: &Path) {
    let dir = escape(dir.display());
    qemu.arg("-fsdev")
        .arg(format!(
            "local,id={tag},path={dir},security_model=none,multidevs=remap"
        ))
        .arg("-device")
        .arg(format!("virtio-9p-device,fsdev={tag},mount_tag={tag}"));
}

/// Returns our end, and QEMU's, which must stay open until QEMU has started.
fn add_socket(qemu: &mut Command, id: &str) -> Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    fcntl_setfd(&theirs, FdFlags::empty())?;
    qemu.arg("-chardev")
        .arg(format!("socket,id={id},fd={}", theirs.as_raw_fd()));
    Ok((ours, theirs))
}

/// In QEMU's options a single comma ends the value.
fn escape(value: impl Display) -> String {
    value.to_string().replace(',', ",,")
}
