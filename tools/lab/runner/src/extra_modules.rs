// SPDX-License-Identifier: GPL-2.0

//! Small modules that the guest's kernel comes without. The kernel's own are built unmodified.

use crate::cache::{self, Key};
use crate::kernel::Kernel;
use crate::options::KernelChoice;
use crate::paths::Paths;
use anyhow::Result;
use std::fs;
use std::path::PathBuf;

const HOST_LINK: &str = include_str!("../host_link.c");
const CORESIGHT: &str = "drivers/hwtracing/coresight";

/// Each of the kernel's modules, its option and its source.
const UPSTREAM: [(&str, &str, &str); 2] = [
    ("test_lockup", "TEST_LOCKUP", "lib/test_lockup.c"),
    (
        "coresight-ctcu",
        "CORESIGHT_CTCU",
        "drivers/hwtracing/coresight/coresight-ctcu-core.c",
    ),
];

/// Returns their files. A `KDIR` without the kernel's source gives only the lab's own.
pub fn build(paths: &Paths, choice: KernelChoice) -> Result<Vec<PathBuf>> {
    let kernel = Kernel::get(paths, choice)?;
    let tree = kernel.tree(paths)?;
    let (config, sources) = (
        fs::read_to_string(tree.join(".config"))?,
        tree.join("source"),
    );
    let sources = if sources.exists() {
        sources
    } else {
        tree.clone()
    };
    let wanted = Vec::from_iter(UPSTREAM.into_iter().filter(|(_, option, source)| {
        !config.contains(&format!("CONFIG_{option}=")) && sources.join(source).exists()
    }));
    let names = Vec::from_iter(wanted.iter().map(|(name, ..)| *name).chain(["host_link"]));
    let key = Key::default().with_entry(&tree).with(HOST_LINK);
    let key = key.with(names.join(" "));
    let dir = cache::entry(&paths.cache, "extra-modules", key, |dir, step| {
        fs::write(dir.join("host_link.c"), HOST_LINK)?;
        for (name, _, source) in &wanted {
            fs::copy(sources.join(source), dir.join(format!("{name}.c")))?;
        }
        let (objects, headers) = (names.join(".o "), sources.join(CORESIGHT));
        let kbuild = format!(
            "obj-m := {objects}.o\nccflags-y := -I{}\n",
            headers.display()
        );
        fs::write(dir.join("Kbuild"), kbuild)?;
        let mut make = kernel.make();
        make.arg(format!("M={}", dir.display())).arg("modules");
        step.run(make.current_dir(&tree))
    })?;
    Ok(Vec::from_iter(
        names.iter().map(|name| dir.join(format!("{name}.ko"))),
    ))
}
