// SPDX-License-Identifier: GPL-2.0

//! The kernel that `--kernel` names, wherever it comes from.

use crate::debian_kernel::{DebianKernel, DEFAULT_FLAVOUR};
use crate::options::KernelChoice;
use crate::paths::{overridden_or, Paths};
use crate::step::cross_make;
use crate::stock_modules;
use crate::upstream_kernel::UpstreamKernel;
use anyhow::Result;
use std::path::PathBuf;
use std::process::Command;

pub enum Kernel {
    Debian(DebianKernel),
    Upstream(UpstreamKernel),
}

/// What a board boots.
pub struct Bootable {
    /// As `uname -r` prints it.
    pub release: String,
    pub image: PathBuf,
    /// A root directory with the kernel's own modules.
    pub stock_modules: PathBuf,
}

impl Kernel {
    /// Fetches or builds it.
    pub fn get(paths: &Paths, choice: KernelChoice) -> Result<Self> {
        let debian = |flavour| DebianKernel::newest_of(paths, flavour).map(Self::Debian);
        match choice {
            KernelChoice::Debian => debian(DEFAULT_FLAVOUR),
            KernelChoice::Pages16k => debian("arm64-16k"),
            KernelChoice::Rt => debian("rt-arm64"),
            KernelChoice::Debug => UpstreamKernel::debug(paths).map(Self::Upstream),
            KernelChoice::Pages64k => UpstreamKernel::pages_64k(paths).map(Self::Upstream),
            KernelChoice::Series(series) => {
                match DebianKernel::fetch(paths, DEFAULT_FLAVOUR, Some(series))? {
                    Some(binary) => Ok(Self::Debian(binary)),
                    None => UpstreamKernel::plain(paths, series).map(Self::Upstream),
                }
            }
        }
    }

    pub fn bootable(&self, paths: &Paths) -> Result<Bootable> {
        Ok(match self {
            Self::Debian(kernel) => Bootable {
                release: kernel.release.clone(),
                image: (kernel.dir.join(modules_dir(&kernel.release))).join("vmlinuz.unsigned"),
                stock_modules: stock_modules::build(paths, kernel)?,
            },
            Self::Upstream(kernel) => Bootable {
                release: kernel.release()?,
                image: kernel.image(),
                stock_modules: kernel.modules(),
            },
        })
    }

    /// The tree that a module is built against.
    pub fn tree(&self, paths: &Paths) -> Result<PathBuf> {
        overridden_or("KDIR", || match self {
            Self::Debian(kernel) => kernel.prepare_tree(paths),
            Self::Upstream(kernel) => Ok(kernel.tree()),
        })
    }

    /// `make` with this kernel's compiler.
    pub fn make(&self) -> Command {
        match self {
            Self::Debian(_) => cross_make(),
            Self::Upstream(kernel) => kernel.make(),
        }
    }
}

/// Relative to a root directory.
pub fn modules_dir(release: &str) -> PathBuf {
    format!("usr/lib/modules/{release}").into()
}
