// SPDX-License-Identifier: GPL-2.0

//! Debian's arm64 kernel, and a tree that builds Rust modules for it.

use crate::archive::{Archive, BACKPORTS};
use crate::cache::{self, Key};
use crate::paths::Paths;
use crate::series::{Series, Version};
use crate::step::cross_make;
use anyhow::{ensure, Context, Result};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const DEFAULT_FLAVOUR: &str = "arm64";

/// The unpacked packages of one release.
pub struct DebianKernel {
    pub dir: PathBuf,
    /// As `uname -r` prints it.
    pub release: String,
    pub version: Version,
}

impl DebianKernel {
    /// The default flavour of the newest series.
    pub fn newest(paths: &Paths) -> Result<Self> {
        Self::newest_of(paths, DEFAULT_FLAVOUR)
    }

    pub fn newest_of(paths: &Paths, flavour: &str) -> Result<Self> {
        Self::fetch(paths, flavour, None)?.with_context(|| {
            format!("{BACKPORTS} has no {flavour} Linux with binary, modules, headers and source")
        })
    }

    /// Backports drops old versions, so this takes the newest there is, and then keeps it.
    pub fn fetch(paths: &Paths, flavour: &str, series: Option<Series>) -> Result<Option<Self>> {
        let key = Key::default()
            .with(BACKPORTS)
            .with(format!("{flavour} {series:?}"));
        let dir = cache::entry(&paths.cache, "kernel", key, |dir, step| {
            let archive = Archive::open(dir, &[("deb", BACKPORTS)], step)?;
            let found = newest_complete_release(&archive, flavour, series)?;
            if let Some((_, packages)) = &found {
                archive.unpack(packages, dir)?;
            }
            Ok(fs::write(dir.join("release"), found.unwrap_or_default().0)?)
        })?;
        let release = fs::read_to_string(dir.join("release"))?;
        Ok(Version::of(&release).map(|version| Self {
            dir,
            release,
            version,
        }))
    }

    /// A `tar` that unpacks the source into `dest`.
    pub fn unpack_source(&self, dest: &Path) -> Command {
        let source = format!("usr/src/linux-source-{}.tar.xz", self.version.series);
        let mut tar = Command::new("tar");
        tar.args(["--strip-components=1", "--no-same-owner", "-xf"])
            .arg(self.dir.join(source))
            .current_dir(dest);
        tar
    }

    /// Debian's headers lack the Rust crates' metadata, so this makes it from the same source,
    /// configuration and compiler.
    pub fn prepare_tree(&self, paths: &Paths) -> Result<PathBuf> {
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

/// The newest release whose packages all exist in one version, and those packages.
fn newest_complete_release(
    archive: &Archive,
    flavour: &str,
    series: Option<Series>,
) -> Result<Option<(String, Vec<String>)>> {
    let names = archive.names_starting_with("linux-modules-")?;
    let mut releases = releases_newest_first(&names, flavour);
    releases.retain(|(version, _)| series.is_none_or(|series| series == version.series));
    for (version, release) in releases {
        let packages = [
            format!("linux-modules-{release}"),
            format!("linux-binary-unsigned-{release}"),
            format!("linux-headers-{release}"),
            format!("linux-source-{}", version.series),
        ];
        let offers = packages
            .iter()
            .map(|package| archive.versions(package))
            .collect::<Result<Vec<_>>>()?;
        let in_all = |version: &&String| offers.iter().all(|offer| offer.contains(version));
        if let Some(version) = offers[0].iter().find(in_all) {
            let pinned = packages.map(|package| format!("{package}={version}"));
            return Ok(Some((release.to_owned(), pinned.into())));
        }
    }
    Ok(None)
}

/// Picks one flavour out of `linux-modules-*` package names.
fn releases_newest_first<'a>(packages: &'a [String], flavour: &str) -> Vec<(Version, &'a str)> {
    let mut releases: Vec<_> = packages
        .iter()
        .filter_map(|package| {
            let release = package.strip_prefix("linux-modules-")?;
            (release.split_once('-')?.1 == flavour).then_some((Version::of(release)?, release))
        })
        .collect();
    releases.sort_by(|a, b| b.cmp(a));
    releases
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
            "7.10.1+deb13-arm64",
            "7.11-rc1+deb13-arm64",
            "rt-arm64",
        ]
        .map(|release| format!("linux-modules-{release}"));
        let versions = |flavour| -> Vec<_> {
            let releases = releases_newest_first(&packages, flavour);
            releases.iter().map(|each| each.0.to_string()).collect()
        };
        assert_eq!(versions("arm64"), ["7.10.1", "7.3.10", "7.3.8"]);
        assert_eq!(versions("rt-arm64"), ["7.3.11"]);
    }
}
