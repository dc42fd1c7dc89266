// SPDX-License-Identifier: GPL-2.0

//! A kernel with the checks of `debug.config`, built without any of Debian's patches. So a module
//! that builds against it uses only what mainline exports.

use crate::archive::{Archive, BACKPORTS, SUITE};
use crate::cache::{self, Key};
use crate::kernel::Kernel;
use crate::options::KernelFlavour;
use crate::paths::Paths;
use crate::step::{cross_make, Step};
use anyhow::{ensure, Context, Result};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

const FRAGMENT: &str = include_str!("../debug.config");

/// Kconfig allows Rust with KASAN only under clang. This is the LLVM of the build root's rustc.
const LLVM_PACKAGES: &str = "clang-19 libclang-common-19-dev libclang-cpp19 lld-19 llvm-19";
const LLVM_PROGRAMS: &str = "usr/lib/llvm-19/bin/";

pub struct DebugKernel {
    pub kernel: Kernel,
    /// A root directory with all its modules.
    pub modules: PathBuf,
    pub tree: PathBuf,
    llvm: PathBuf,
}

impl DebugKernel {
    /// It has the same upstream version as Debian's.
    pub fn build(paths: &Paths) -> Result<Self> {
        let debian = Kernel::fetch(paths, KernelFlavour::Debian)?.release;
        let version = debian.split(['+', '-']).next().unwrap_or(&debian);
        let llvm = fetch_llvm(paths)?;
        let mut settings: Vec<_> = settings(FRAGMENT).collect();
        settings.sort();
        let key = Key::default()
            .with_entry(&llvm)
            .with(version)
            .with(settings.join("\n"));
        let dir = cache::entry(&paths.cache, "debug-kernel", key, |dir, step| {
            let built = Self::in_entry(dir, version, &llvm);
            fs::create_dir(&built.tree)?;
            Archive::open(dir, &[("deb-src", BACKPORTS)], step)?.unpack_upstream_source(
                "linux",
                version,
                &built.tree,
            )?;
            built.configure(step)?;
            built.compile_and_install(step)
        })?;
        Ok(Self::in_entry(&dir, version, &llvm))
    }

    /// `make` with this kernel's compiler.
    pub fn make(&self) -> Command {
        let mut make = cross_make();
        make.arg(format!("LLVM={}", self.llvm.join(LLVM_PROGRAMS).display()));
        make
    }

    fn in_entry(dir: &Path, version: &str, llvm: &Path) -> Self {
        Self {
            kernel: Kernel {
                dir: dir.to_owned(),
                release: format!("{version}-debug"),
            },
            modules: dir.join("modules"),
            tree: dir.join("linux"),
            llvm: llvm.to_owned(),
        }
    }

    fn configure(&self, step: &Step) -> Result<()> {
        fs::write(self.tree.join("all.config"), FRAGMENT)?;
        step.run(
            self.make()
                .args(["KCONFIG_ALLCONFIG=1", "rustavailable", "allnoconfig"])
                .current_dir(&self.tree),
        )?;
        let ignored = not_in_effect(FRAGMENT, &fs::read_to_string(self.tree.join(".config"))?);
        ensure!(ignored.is_empty(), "Kconfig did not accept {ignored:?}");
        Ok(())
    }

    fn compile_and_install(&self, step: &Step) -> Result<()> {
        step.run(
            self.make()
                .args(["Image", "modules"])
                .current_dir(&self.tree),
        )?;
        let prefix = self.modules.join("usr");
        step.run(
            self.make()
                .arg(format!("INSTALL_MOD_PATH={}", prefix.display()))
                .args(["DEPMOD=true", "modules_install"])
                .current_dir(&self.tree),
        )?;
        // kmod looks under /lib.
        symlink("usr/lib", self.modules.join("lib"))?;
        let image = self.kernel.image();
        fs::create_dir_all(image.parent().context("an image has a directory")?)?;
        Ok(symlink(self.tree.join("arch/arm64/boot/Image"), image)?)
    }
}

/// It is kept out of the build root, which every user of the lab needs.
fn fetch_llvm(paths: &Paths) -> Result<PathBuf> {
    let key = Key::default()
        .with_entry(&paths.build_root)
        .with(LLVM_PACKAGES);
    cache::entry(&paths.cache, "llvm", key, |dir, step| {
        let packages: Vec<_> = LLVM_PACKAGES.split(' ').map(String::from).collect();
        Archive::open_for_host(dir, &[("deb", SUITE)], step)?.unpack(&packages, dir)
    })
}

/// The lines of a configuration that set or clear an option.
fn settings(config: &str) -> impl Iterator<Item = &str> {
    let lines = config.lines();
    lines.filter(|line| line.starts_with("CONFIG_") || line.starts_with("# CONFIG_"))
}

/// Kconfig silently drops an option that is misspelt, or lacks a dependency.
fn not_in_effect<'a>(fragment: &'a str, config: &str) -> Vec<&'a str> {
    settings(fragment)
        .filter(|&wanted| !settings(config).any(|found| found == wanted))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_were_dropped_or_changed_are_named() {
        let fragment = "# why\nCONFIG_A=y\nCONFIG_B=m\nCONFIG_C=y\n# CONFIG_D is not set\n";
        let config = "CONFIG_A=y\nCONFIG_B=y\nCONFIG_CC=y\nCONFIG_D=y\n";
        assert_eq!(
            not_in_effect(fragment, config),
            ["CONFIG_B=m", "CONFIG_C=y", "# CONFIG_D is not set"]
        );
        assert!(not_in_effect(fragment, fragment).is_empty());
    }
}
