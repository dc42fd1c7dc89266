// SPDX-License-Identifier: GPL-2.0

//! Builds and boots the emulated CoreSight boards. See Documentation/lab.md.

mod archive;
mod cache;
mod kernel;
mod paths;
mod step;

use clap::Parser;

#[derive(Parser)]
enum Cli {
    /// Print the kernel tree to build the module against
    KernelTree,
}

fn main() -> anyhow::Result<()> {
    let Cli::KernelTree = Cli::parse();
    let paths = paths::Paths::from_environment()?;
    let tree = paths::overridden_or("KDIR", || {
        kernel::Kernel::fetch(&paths)?.module_build_tree(&paths)
    })?;
    println!("{}", tree.display());
    Ok(())
}
