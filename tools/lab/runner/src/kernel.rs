// SPDX-License-Identifier: GPL-2.0

//! Debian's arm64 kernel, and a tree that builds Rust modules for it.

use crate::archive::{Archive, BACKPORTS};
use crate::cache::{self, Key};
use crate::debug_kernel::DebugKernel;
use crate::options::KernelFlavour;
use crate::paths::{overridden_or, Paths};
use crate::step::cross_make;
use anyhow::{bail, ensure, Result};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

const SERIES: &str = "7.3";

/// The unpacked packages of one kernel release.
pub struct Kernel {
    pub dir: PathBuf,
    /// As `uname -r` prints it.
    pub release: String,
}

impl Kernel {
    /// Backports drops old versions, so this takes the newest there is, and then keeps it.
    pub fn fetch(paths: &Paths, flavour: KernelFlavour) -> Result<Self> {
        let mut key = Key::default().with(BACKPORTS).with(SERIES);
        if flavour != KernelFlavour::Debian {
            key = key.with(flavour.suffix());
        }
        let dir = cache::entry(&paths.cache, "kernel", key, |dir, step| {
            let archive = Archive::open(dir, &[("deb", BACKPORTS)], step)?;
            let (release, packages) = newest_complete_release(&archive, flavour.suffix())?;
            archive.unpack(&packages, dir)?;
            Ok(fs::write(dir.join("release"), release)?)
        })?;
        let release = fs::read_to_string(dir.join("release"))?;
        Ok(Self { dir, release })
    }

    /// Relative to a root directory.
    pub fn modules_dir(&self) -> PathBuf {
        format!("usr/lib/modules/{}", self.release).into()
    }

    pub fn image(&self) -> PathBuf {
        self.dir.join(self.modules_dir()).join("vmlinuz.unsigned")
    }

    /// A `tar` that unpacks the source into `dest`.
    pub fn unpack_source(&self, dest: &Path) -> Command {
        let source = format!("usr/src/linux-source-{SERIES}.tar.xz");
        let mut tar = Command::new("tar");
        tar.args(["--strip-components=1", "--no-same-owner", "-xf"])
            .arg(self.dir.join(source))
            .current_dir(dest);
        tar
    }

    /// Debian's headers lack the Rust crates' metadata, so this makes it from the same source,
    /// configuration and compiler.
    fn prepare_tree(&self, paths: &Paths) -> Result<PathBuf> {
        let key = Key::default()
            .with_entry(&paths.build_root)
            .with(&self.release);
        cache::entry(&paths.cache, "kernel-tree", key, |tree, step| {
            step.run(&mut self.unpack_source(tree))?;
            let sources = self.dir.join("usr/src");
            let headers = sources.join(format!("linux-headers-{}", self.release));
            for name in [".config", "Module.symvers"] {
                fs::copy(headers.join(name), tree.join(name))?;
            }
            // Separate build trees have this link, so users of either kind can follow it.
            symlink(".", tree.join("source"))?;
            step.run(
                cross_make()
                    .arg(format!("KERNELRELEASE={}", self.release))
                    .args(["rustavailable", "olddefconfig", "modules_prepare"])
                    .current_dir(tree),
            )?;
            ensure!(
                tree.join("rust/libkernel.rmeta").exists(),
                "Linux {} is configured without Rust",
                self.release
            );
            Ok(())
        })
    }
}

/// The tree that the module is built against.
pub fn module_build_tree(paths: &Paths, flavour: KernelFlavour) -> Result<PathBuf> {
    overridden_or("KDIR", || match flavour {
        KernelFlavour::Debug => Ok(DebugKernel::build(paths)?.tree),
        _ => Kernel::fetch(paths, flavour)?.prepare_tree(paths),
    })
}

/// The newest release whose packages all exist in one version, and those packages.
fn newest_complete_release(archive: &Archive, suffix: &str) -> Result<(String, Vec<String>)> {
    let names = archive.names_starting_with("linux-modules-")?;
    for release in releases_newest_first(&names, suffix) {
        let packages = [
            format!("linux-modules-{release}"),
            format!("linux-binary-unsigned-{release}"),
            format!("linux-headers-{release}"),
            format!("linux-source-{SERIES}"),
        ];
        let offers = packages
            .iter()
            .map(|package| archive.versions(package))
            .collect::<Result<Vec<_>>>()?;
        let in_all = |version: &&String| offers.iter().all(|offer| offer.contains(version));
        if let Some(version) = offers[0].iter().find(in_all) {
            let pinned = packages.map(|package| format!("{package}={version}"));
            return Ok((release.to_owned(), pinned.into()));
        }
    }
    bail!("{BACKPORTS} has no {suffix} Linux {SERIES} with binary, modules, headers and source")
}

/// Picks one flavour of the series out of `linux-modules-*` package names.
fn releases_newest_first<'a>(packages: &'a [String], suffix: &str) -> Vec<&'a str> {
    let mut releases: Vec<(u32, &str)> = packages
        .iter()
        .filter_map(|package| {
            let release = package.strip_prefix("linux-modules-")?;
            let (version, flavour) = release.split_once('-')?;
            let patch = version.strip_prefix(SERIES)?.strip_prefix('.')?;
            let patch = patch.split('+').next()?.parse().ok()?;
            (flavour == suffix).then_some((patch, release))
        })
        .collect();
    releases.sort();
    releases.iter().rev().map(|(_, release)| *release).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_ordered_by_number_and_other_flavours_left_out() {
        let packages = [
            "7.3.8+deb13-arm64",
            "7.3.10+deb13-arm64",
            "7.3.11+deb13-rt-arm64",
            "7.3.11+deb13-arm64-16k",
            "7.30.1+deb13-arm64",
            "7.2.12+deb13-arm64",
        ]
        .map(|release| format!("linux-modules-{release}"));
        assert_eq!(
            releases_newest_first(&packages, "arm64"),
            ["7.3.10+deb13-arm64", "7.3.8+deb13-arm64"]
        );
        assert_eq!(
            releases_newest_first(&packages, KernelFlavour::Rt.suffix()),
            ["7.3.11+deb13-rt-arm64"]
        );
    }
}
