// SPDX-License-Identifier: GPL-2.0

//! The guest's `/usr`: Debian's arm64 packages, unpacked but not configured.

use crate::archive::{Archive, BACKPORTS, SUITE};
use crate::cache::{self, Key};
use crate::paths::Paths;
use anyhow::Result;
use lab_protocol::path::OVERLAID;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

const PACKAGES: &str = "bash coreutils dash debianutils diffutils findutils grep gzip kmod \
    libc-bin mawk mount ncurses-base procps sed tar util-linux";

/// Links in `/usr/bin` that the packages' scripts would have made.
const ALTERNATIVES: [(&str, &str); 2] = [("mawk", "awk"), ("which.debianutils", "which")];

const IMAGE: &str = "usr.erofs";
const TREE: &str = "tree";

pub struct Userland(PathBuf);

impl Userland {
    /// `own_perf` is a root directory whose perf replaces that of `perf_suite`.
    pub fn build(paths: &Paths, perf_suite: &str, own_perf: Option<&Path>) -> Result<Self> {
        let perf = format!("linux-perf/{perf_suite}");
        let mut packages: Vec<_> = PACKAGES.split(' ').chain([perf.as_str()]).collect();
        packages.extend(own_perf.and(Some("binutils")));
        let key = Key::default().with(format!("{packages:?} {ALTERNATIVES:?} {OVERLAID:?}"));
        let key = own_perf.into_iter().fold(key, Key::with_entry);
        cache::entry(&paths.cache, "userland", key, |dir, step| {
            let tree = dir.join(TREE);
            Archive::open(dir, &[("deb", SUITE), ("deb", BACKPORTS)], step)?
                .unpack_with_dependencies(&packages, &tree)?;
            if let Some(root) = own_perf {
                step.run(
                    Command::new("cp")
                        .args(["-r", "--remove-destination"])
                        .arg(root.join("usr"))
                        .arg(&tree),
                )?;
            }
            for (program, name) in ALTERNATIVES {
                symlink(program, tree.join("usr/bin").join(name))?;
            }
            for mount_point in OVERLAID {
                fs::create_dir_all(tree.join(mount_point))?;
            }
            step.run(
                Command::new("mkfs.erofs")
                    .args(["--all-root", "-b4096", IMAGE])
                    .arg(tree.join("usr"))
                    .current_dir(dir),
            )
        })
        .map(Self)
    }

    pub fn image(&self) -> PathBuf {
        self.0.join(IMAGE)
    }

    /// The files of the image, for the host to read.
    pub fn usr(&self) -> PathBuf {
        self.0.join(TREE).join("usr")
    }
}
