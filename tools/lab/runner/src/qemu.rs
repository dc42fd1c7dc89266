// SPDX-License-Identifier: GPL-2.0

//! Debian's QEMU, built with the lab's hooks.

use crate::archive::{Archive, SUITE};
use crate::cache::{self, Key};
use crate::paths::Paths;
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use walkdir::WalkDir;

const BINARY: &str = "qemu-system-aarch64";

pub fn build(paths: &Paths) -> Result<PathBuf> {
    let recipe = paths.checkout.join("tools/lab/qemu");
    let key = recipe_key(&recipe)?.with_entry(&paths.build_root);
    let dir = cache::entry(&paths.cache, "qemu", key, |dir, step| {
        let work = tempfile::tempdir_in(dir)?;
        let (source, out) = (work.path().join("source"), work.path().join("out"));
        Archive::open(dir, &[("deb-src", SUITE)], step)?.unpack_source("qemu", &source)?;
        fs::create_dir(&out)?;
        step.run(Command::new(recipe.join("build")).arg(source).arg(&out))?;
        fs::copy(out.join(BINARY), dir.join(BINARY))?;
        Ok(())
    })?;
    Ok(dir.join(BINARY))
}

/// Leaves out `ffi/`, which is part of the library that QEMU loads at run time.
fn recipe_key(recipe: &Path) -> Result<Key> {
    let mut key = Key::default();
    let files = WalkDir::new(recipe).sort_by_file_name().into_iter();
    for file in files.filter_entry(|file| file.path() != recipe.join("ffi")) {
        let path = file?.into_path();
        if path.is_file() {
            let name = path.strip_prefix(recipe)?.as_os_str().as_encoded_bytes();
            key = key.with(name).with(fs::read(&path)?);
        }
    }
    Ok(key)
}
