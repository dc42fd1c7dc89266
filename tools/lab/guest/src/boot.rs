// SPDX-License-Identifier: GPL-2.0

//! Turns the bare initramfs into a system: modules, file systems, device links.

use crate::on_host;
use anyhow::{Context, Result};
use lab_protocol::{path, tag, Job};
use rustix::mount::{mount_bind, MountFlags};
use std::ffi::CStr;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

const KERNEL_FILE_SYSTEMS: [(&str, &str); 12] = [
    ("proc", "/proc"),
    ("sysfs", "/sys"),
    ("devtmpfs", "/dev"),
    ("devpts", "/dev/pts"),
    ("tmpfs", "/dev/shm"),
    ("tmpfs", "/run"),
    ("tmpfs", "/tmp"),
    ("tmpfs", "/var/tmp"),
    ("cgroup2", "/sys/fs/cgroup"),
    ("configfs", "/sys/kernel/config"),
    ("debugfs", "/sys/kernel/debug"),
    ("tracefs", "/sys/kernel/tracing"),
];

const LINKS: [(&str, &str); 8] = [
    ("usr/bin", "/bin"),
    ("usr/lib", "/lib"),
    ("usr/sbin", "/sbin"),
    ("/proc/self/mounts", "/etc/mtab"),
    ("/proc/self/fd", "/dev/fd"),
    ("/proc/self/fd/0", "/dev/stdin"),
    ("/proc/self/fd/1", "/dev/stdout"),
    ("/proc/self/fd/2", "/dev/stderr"),
];

/// `cache=mmap` buffers writes, so that perf does not wait for the host while it records, and
/// forgets a file when it is closed, so that the host's changes show.
const NINE_P_OPTIONS: &CStr =
    c"trans=virtio,version=9p2000.L,msize=512000,cache=mmap,access=client";

pub fn bring_up(job: &Job) -> Result<()> {
    for module in &job.modules {
        let file = File::open(module).context(module.clone())?;
        rustix::system::finit_module(file, c"", 0)
            .with_context(|| format!("cannot load {module}"))?;
    }
    for (kind, target) in KERNEL_FILE_SYSTEMS {
        mount(kind, target, kind, MountFlags::empty(), c"")?;
    }
    for (original, link) in LINKS {
        symlink(original, link).context(link)?;
    }
    mount("/dev/vda", "/usr", "erofs", MountFlags::RDONLY, c"")?;
    for dir in path::OVERLAID {
        mount_bind(Path::new(path::OVERLAY).join(dir), Path::new("/").join(dir)).context(dir)?;
    }
    mount_host_directory(tag::SHARE, "/share")?;
    if job.host_commands {
        mount_host_directory(tag::SPOOL, on_host::SPOOL)?;
    }
    Ok(())
}

fn mount_host_directory(tag: &str, target: &str) -> Result<()> {
    mount(tag, target, "9p", MountFlags::empty(), NINE_P_OPTIONS)
}

fn mount(source: &str, target: &str, kind: &str, flags: MountFlags, options: &CStr) -> Result<()> {
    fs::create_dir_all(target)?;
    rustix::mount::mount(source, target, kind, flags, options)
        .with_context(|| format!("cannot mount {kind} on {target}"))
}
