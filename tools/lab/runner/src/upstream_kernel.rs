// SPDX-License-Identifier: GPL-2.0

//! A kernel that is built without any of Debian's patches. So a module that builds against it uses
//! only what mainline exports.

use crate::archive::{host_packages, Archive, BACKPORTS};
use crate::cache::{self, Key};
use crate::debian_kernel::DebianKernel;
use crate::paths::Paths;
use crate::series::{Series, Version};
use crate::step::{cross_make, Step};
use anyhow::{ensure, Context, Result};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

const BASE: &str = concat!(
    include_str!("../../../package/sluice.config"),
    include_str!("../base.config")
);
const CHECKS: &str = include_str!("../debug.config");
const PAGES_64K: &str = include_str!("../64k.config");
/// What older series call an option of [`BASE`].
const FORMER_NAMES: &str = "CONFIG_PROC_SYSCTL=y\n";

/// Kconfig allows Rust with KASAN only under clang. This is the LLVM of the build root's rustc.
const LLVM_PACKAGES: &str = "clang-19 libclang-common-19-dev libclang-cpp19 lld-19 llvm-19";
const LLVM_PROGRAMS: &str = "usr/lib/llvm-19/bin/";

pub struct UpstreamKernel {
    dir: PathBuf,
    llvm: Option<PathBuf>,
}

impl UpstreamKernel {
    /// With the checks of `debug.config`, at the version of Debian's newest binary.
    pub fn debug(paths: &Paths) -> Result<Self> {
        let version = DebianKernel::newest(paths)?.version;
        let fragment = [BASE, CHECKS].concat();
        let llvm = Some(host_packages(paths, LLVM_PACKAGES)?);
        Self::build(paths, "debug-kernel", version, &fragment, llvm)
    }

    /// Without them, and with 64 KiB pages.
    pub fn pages_64k(paths: &Paths) -> Result<Self> {
        let version = DebianKernel::newest(paths)?.version;
        let fragment = BASE.replace("CONFIG_ARM64_4K_PAGES=y", PAGES_64K);
        Self::build(paths, "64k-kernel", version, &fragment, None)
    }

    /// With neither, at the newest version of `series`.
    pub fn plain(paths: &Paths, series: Series) -> Result<Self> {
        let key = Key::default().with(BACKPORTS).with(series.to_string());
        let choice = cache::entry(&paths.cache, "kernel", key, |dir, step| {
            let mut versions = versions_on_offer(dir, step)?.into_iter();
            let version = versions
                .rfind(|version| version.series == series)
                .with_context(|| format!("{BACKPORTS} has no Linux {series}"))?;
            Ok(fs::write(dir.join("release"), version.to_string())?)
        })?;
        let version = Version::of(&fs::read_to_string(choice.join("release"))?);
        let version = version.context("the cache holds no version")?;
        Self::build(paths, "plain-kernel", version, BASE, None)
    }

    /// `make` with this kernel's compiler.
    pub fn make(&self) -> Command {
        let mut make = cross_make();
        if let Some(llvm) = &self.llvm {
            make.arg(format!("LLVM={}", llvm.join(LLVM_PROGRAMS).display()));
        }
        make
    }

    pub fn tree(&self) -> PathBuf {
        self.dir.join("linux")
    }

    /// A root directory with all its modules.
    pub fn modules(&self) -> PathBuf {
        self.dir.join("modules")
    }

    pub fn image(&self) -> PathBuf {
        self.tree().join("arch/arm64/boot/Image")
    }

    pub fn release(&self) -> Result<String> {
        let file = self.tree().join("include/config/kernel.release");
        Ok(fs::read_to_string(file)?.trim_end().to_owned())
    }

    fn build(
        paths: &Paths,
        name: &str,
        version: Version,
        fragment: &str,
        llvm: Option<PathBuf>,
    ) -> Result<Self> {
        let mut settings: Vec<_> = settings(fragment).collect();
        settings.sort();
        let key = Key::default()
            .with_entry(llvm.as_ref().unwrap_or(&paths.build_root))
            .with(version.to_string())
            .with(settings.join("\n"));
        let dir = cache::entry(&paths.cache, name, key, |dir, step| {
            let built = Self {
                dir: dir.to_owned(),
                llvm: llvm.clone(),
            };
            fs::create_dir(built.tree())?;
            Archive::open(dir, &[("deb-src", BACKPORTS)], step)?.unpack_upstream_source(
                "linux",
                &version.to_string(),
                &built.tree(),
            )?;
            built.configure(fragment, step)?;
            built.compile_and_install(step)
        })?;
        Ok(Self { dir, llvm })
    }

    fn configure(&self, fragment: &str, step: &Step) -> Result<()> {
        fs::write(
            self.tree().join("all.config"),
            [fragment, FORMER_NAMES].concat(),
        )?;
        step.run(
            self.make()
                .args(["KCONFIG_ALLCONFIG=1", "rustavailable", "allnoconfig"])
                .current_dir(self.tree()),
        )?;
        let ignored = not_in_effect(fragment, &fs::read_to_string(self.tree().join(".config"))?);
        ensure!(ignored.is_empty(), "Kconfig did not accept {ignored:?}");
        Ok(())
    }

    fn compile_and_install(&self, step: &Step) -> Result<()> {
        step.run(
            self.make()
                .args(["Image", "modules"])
                .current_dir(self.tree()),
        )?;
        let prefix = self.modules().join("usr");
        step.run(
            self.make()
                .arg(format!("INSTALL_MOD_PATH={}", prefix.display()))
                .args(["DEPMOD=true", "modules_install"])
                .current_dir(self.tree()),
        )?;
        // kmod looks under /lib.
        Ok(symlink("usr/lib", self.modules().join("lib"))?)
    }
}

/// The versions whose source backports has, oldest first. `parent` holds apt's state meanwhile.
pub fn versions_on_offer(parent: &Path, step: &Step) -> Result<Vec<Version>> {
    let offers = Archive::open(parent, &[("deb-src", BACKPORTS)], step)?.versions("linux")?;
    let mut versions: Vec<_> = offers.iter().filter_map(|name| Version::of(name)).collect();
    versions.sort();
    Ok(versions)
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
