// SPDX-License-Identifier: GPL-2.0

//! The few of Debian's modules that the guest gets.

use crate::cache::{self, Key};
use crate::debian_kernel::DebianKernel;
use crate::kernel::modules_dir;
use crate::paths::Paths;
use crate::step::Step;
use anyhow::{Context, Result};
use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What the guest needs to reach its files and the runner.
pub const PLATFORM: [&str; 6] = [
    "cuse",
    "virtio_mmio",
    "virtio_blk",
    "erofs",
    "9pnet_virtio",
    "9p",
];

const CORESIGHT_DIR: &str = "kernel/drivers/hwtracing/coresight";

/// Returns a root directory with [`PLATFORM`], every CoreSight module and their dependencies.
///
/// They are decompressed, which the guest would be slow to do, and keep their signatures.
pub fn build(paths: &Paths, kernel: &DebianKernel) -> Result<PathBuf> {
    let key = Key::default()
        .with(&kernel.release)
        .with(PLATFORM.join(" "));
    let entry = cache::entry(&paths.cache, "stock-modules", key, |dir, step| {
        let installed = kernel.dir.join(modules_dir(&kernel.release));
        let mut names = PLATFORM.map(String::from).to_vec();
        for file in fs::read_dir(installed.join(CORESIGHT_DIR))? {
            let name = file?.file_name();
            names.push(name.to_string_lossy().replace(".ko.xz", ""));
        }

        // Asking each module is far quicker than running depmod on all four thousand.
        let files: Vec<_> = walkdir::WalkDir::new(&installed)
            .into_iter()
            .collect::<Result<_, _>>()?;
        let dest = dir.join("root").join(modules_dir(&kernel.release));
        let mut copied = HashSet::new();
        while let Some(name) = names.pop() {
            let wanted = format!("{name}.ko.xz");
            if !copied.insert(name) {
                continue;
            }
            let file = files
                .iter()
                .find(|file| file.file_name() == wanted.as_str())
                .with_context(|| format!("Linux {} has no {wanted}", kernel.release))?
                .path();
            let copy = dest.join(file.strip_prefix(&installed)?);
            fs::create_dir_all(copy.parent().context("a module has a directory")?)?;
            fs::copy(file, &copy)?;
            step.run(Command::new("unxz").arg(&copy))?;
            let needs = step.output(Command::new("modinfo").arg("-Fdepends").arg(file))?;
            names.extend(needs.trim().split_terminator(',').map(String::from));
        }
        // kmod looks under /lib.
        Ok(symlink("usr/lib", dir.join("root/lib"))?)
    })?;
    Ok(entry.join("root"))
}

/// Indexes the modules under `root`, and lists the files to load for `names`, in order.
pub fn load_order(root: &Path, release: &str, names: &[&str], step: &Step) -> Result<Vec<PathBuf>> {
    step.run(Command::new("depmod").arg("-b").arg(root).arg(release))?;
    let plan = step.output(
        Command::new("modprobe")
            .args(["--show-depends", "--all", "--set-version", release, "-d"])
            .arg(root)
            .args(names),
    )?;
    let mut files = Vec::new();
    for file in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
        let file = Path::new(file.trim_end()).strip_prefix(root)?.to_owned();
        if !files.contains(&file) {
            files.push(file);
        }
    }
    Ok(files)
}
