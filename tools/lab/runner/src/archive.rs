// SPDX-License-Identifier: GPL-2.0

//! Downloads from Debian's archive, through apt so that signatures are checked.

use crate::cache::{self, Key};
use crate::paths::Paths;
use crate::step::Step;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tempfile::TempDir;

pub const SUITE: &str = "trixie";
pub const BACKPORTS: &str = "trixie-backports";

/// Returns a root directory with the packages `names`, which have spaces between them. It is for
/// programs that are kept out of the build root, which every user of the lab needs.
pub fn host_packages(paths: &Paths, names: &str) -> Result<PathBuf> {
    let key = Key::default().with_entry(&paths.build_root).with(names);
    cache::entry(&paths.cache, "packages", key, |dir, step| {
        let packages: Vec<_> = names.split(' ').map(String::from).collect();
        Archive::open_for_host(dir, &[("deb", SUITE)], step)?.unpack(&packages, dir)
    })
}

/// Returns the unpacked source of the package `name`.
pub fn source(paths: &Paths, name: &str) -> Result<PathBuf> {
    let entry = cache::entry(
        &paths.cache,
        "source",
        Key::default().with(name),
        |dir, step| {
            Archive::open(dir, &[("deb-src", SUITE)], step)?.unpack_source(name, &dir.join("tree"))
        },
    );
    Ok(entry?.join("tree"))
}

/// A private apt with fresh indexes and nothing installed. Downloads go when it is dropped.
pub struct Archive<'a> {
    state: TempDir,
    step: &'a Step,
}

impl<'a> Archive<'a> {
    /// Keeps its state under `parent`. A source is a line's type and suite, as in sources.list.
    pub fn open(parent: &Path, sources: &[(&str, &str)], step: &'a Step) -> Result<Self> {
        Self::open_for("arm64", parent, sources, step)
    }

    /// The same, with programs that run in the build root.
    pub fn open_for_host(parent: &Path, sources: &[(&str, &str)], step: &'a Step) -> Result<Self> {
        let architecture = step.output(Command::new("dpkg").arg("--print-architecture"))?;
        Self::open_for(architecture.trim(), parent, sources, step)
    }

    fn open_for(
        architecture: &str,
        parent: &Path,
        sources: &[(&str, &str)],
        step: &'a Step,
    ) -> Result<Self> {
        let mirror = env::var("SLUICE_MIRROR").context("SLUICE_MIRROR")?;
        let state = tempfile::tempdir_in(parent)?;
        let dir = state.path();
        let lines: Vec<_> = sources
            .iter()
            .map(|(kind, suite)| format!("{kind} {mirror} {suite} main\n"))
            .collect();
        fs::write(dir.join("sources.list"), lines.concat())?;
        fs::write(dir.join("status"), "")?;
        fs::create_dir_all(dir.join("lists/partial"))?;
        fs::create_dir_all(dir.join("archives/partial"))?;
        fs::write(
            dir.join("apt.conf"),
            format!(
                r#"Dir::State "{0}"; Dir::State::status "{0}/status"; Dir::Cache "{0}";
                Dir::Etc::SourceList "{0}/sources.list"; Dir::Etc::SourceParts "-";
                Dir::Etc::Parts "-";
                APT::Architecture "{architecture}"; APT::Architectures "{architecture}";
                APT::Install-Recommends "false"; APT::Sandbox::User "root";
                Acquire::Languages "none"; Acquire::Retries "3";
                "#,
                dir.display()
            ),
        )?;
        let archive = Self { state, step };
        step.run(archive.apt("apt-get").args(["update", "--error-on=any"]))?;
        Ok(archive)
    }

    pub fn names_starting_with(&self, prefix: &str) -> Result<Vec<String>> {
        let names = self
            .step
            .output(self.apt("apt-cache").args(["pkgnames", prefix]))?;
        Ok(names.lines().map(String::from).collect())
    }

    /// The versions of `package` on offer.
    pub fn versions(&self, package: &str) -> Result<Vec<String>> {
        let table = self
            .step
            .output(self.apt("apt-cache").args(["madison", package]))?;
        Ok(table
            .lines()
            .filter_map(|row| Some(row.split('|').nth(1)?.trim().to_owned()))
            .collect())
    }

    /// Unpacks `packages`, and nothing that they depend on, into `dest`.
    pub fn unpack(&self, packages: &[String], dest: &Path) -> Result<()> {
        self.step
            .run(self.apt("apt-get").arg("download").args(packages))?;
        self.unpack_downloads(dest)
    }

    /// Unpacks `packages` and all that they depend on into `dest`, running none of their scripts.
    pub fn unpack_with_dependencies(&self, packages: &[&str], dest: &Path) -> Result<()> {
        self.step.run(
            self.apt("apt-get")
                .args(["install", "--download-only", "--yes"])
                .args(packages),
        )?;
        self.unpack_downloads(dest)
    }

    /// Unpacks the source of `package`, with Debian's patches, as `dest`.
    pub fn unpack_source(&self, package: &str, dest: &Path) -> Result<()> {
        self.step.run(
            self.apt("apt-get")
                .args(["source", "--download-only", package]),
        )?;
        let control = self.downloads("dsc")?.pop().context("apt left no .dsc")?;
        self.step
            .run(Command::new("dpkg-source").arg("-x").arg(control).arg(dest))
    }

    /// Unpacks upstream's `version` of `package`, without Debian's patches, into `dest`.
    pub fn unpack_upstream_source(&self, package: &str, version: &str, dest: &Path) -> Result<()> {
        let mut offers = self.versions(package)?.into_iter();
        let offer = offers
            .find(|offer| offer.starts_with(&format!("{version}-")))
            .with_context(|| {
                format!("the archive no longer has the source of {package} {version}")
            })?;
        self.step.run(
            self.apt("apt-get")
                .args(["source", "--tar-only"])
                .arg(format!("{package}={offer}")),
        )?;
        let tarball = format!("archives/{package}_{version}.orig.tar.xz");
        self.step.run(
            Command::new("tar")
                .args(["--strip-components=1", "--no-same-owner", "-xf"])
                .arg(self.state.path().join(tarball))
                .current_dir(dest),
        )
    }

    fn unpack_downloads(&self, dest: &Path) -> Result<()> {
        for deb in self.downloads("deb")? {
            self.step
                .run(Command::new("dpkg-deb").arg("-x").arg(&deb).arg(dest))?;
            fs::remove_file(deb)?;
        }
        Ok(())
    }

    fn downloads(&self, extension: &str) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.state.path().join("archives"))? {
            files.push(entry?.path());
        }
        files.retain(|path| path.extension().is_some_and(|found| found == extension));
        files.sort();
        Ok(files)
    }

    fn apt(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env("APT_CONFIG", self.state.path().join("apt.conf"))
            .current_dir(self.state.path().join("archives"));
        command
    }
}
