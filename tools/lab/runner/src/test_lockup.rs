// SPDX-License-Identifier: GPL-2.0

//! The kernel's own module for keeping a CPU's interrupts off, which Debian does not build.

use crate::cache::{self, Key};
use crate::kernel::Kernel;
use crate::options::KernelChoice;
use crate::paths::Paths;
use crate::step::cross_make;
use anyhow::Result;
use std::fs;
use std::path::PathBuf;

pub const MODULE_FILE: &str = "test_lockup.ko";

/// Returns nothing if `KDIR` is a tree without the source.
pub fn build(paths: &Paths) -> Result<Option<PathBuf>> {
    let tree = Kernel::get(paths, KernelChoice::Debian)?.tree(paths)?;
    let source = tree.join("source/lib/test_lockup.c");
    if !source.exists() {
        return Ok(None);
    }
    let key = Key::default().with_entry(&tree);
    let dir = cache::entry(&paths.cache, "test-lockup", key, |dir, step| {
        fs::copy(source, dir.join("test_lockup.c"))?;
        fs::write(dir.join("Kbuild"), "obj-m := test_lockup.o\n")?;
        step.run(
            cross_make()
                .arg(format!("M={}", dir.display()))
                .arg("modules")
                .current_dir(&tree),
        )
    })?;
    Ok(Some(dir.join(MODULE_FILE)))
}
