// SPDX-License-Identifier: GPL-2.0

//! What is built from the checkout's sources before every run.
//!
//! Each product is copied to the run's directory, where a later build cannot change it.

use crate::cache;
use crate::kernel::Kernel;
use crate::options::KernelChoice;
use crate::paths::Paths;
use crate::scratch::Scratch;
use crate::step::Step;
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const GUEST_TARGET: &str = "aarch64-unknown-linux-gnu";
pub const MODULE_FILE: &str = "coresight_sluice.ko";

pub fn guest_init(paths: &Paths, scratch: &Scratch) -> Result<PathBuf> {
    let mut cargo = cargo(paths, "rustc", "lab-guest");
    cargo
        .args(["--target", GUEST_TARGET, "--"])
        .args(["-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    let product = paths
        .cargo_target
        .join(GUEST_TARGET)
        .join("debug/lab-guest");
    build(paths, scratch, "init", &mut cargo, &product)
}

/// The `sluice` program, as `make command` builds it for users.
pub fn command(paths: &Paths, scratch: &Scratch) -> Result<PathBuf> {
    let mut cargo = cargo(paths, "build", "sluice");
    cargo.args(["--release", "--target", GUEST_TARGET]);
    // That leaves out the commit's name, for the same reason as in the module.
    cargo.arg("--no-default-features");
    let product = paths.cargo_target.join(GUEST_TARGET).join("release/sluice");
    build(paths, scratch, "command", &mut cargo, &product)
}

pub fn model(paths: &Paths, scratch: &Scratch) -> Result<PathBuf> {
    let mut cargo = cargo(paths, "build", "coresight-model-ffi");
    let product = paths.cargo_target.join("release/libcoresight_model_ffi.so");
    build(paths, scratch, "model", cargo.arg("--release"), &product)
}

pub fn module(paths: &Paths, choice: KernelChoice, scratch: &Scratch) -> Result<PathBuf> {
    let kernel = Kernel::get(paths, choice)?;
    let tree = kernel.tree(paths)?;
    let out = paths.build.join(format!("lab-module-{choice}"));
    fs::create_dir_all(&out)?;
    let mut make = kernel.make();
    make.arg("-C").arg(&paths.checkout).arg("module");
    // With the commit's name in the module, each commit would undo the passes that a plan resumes.
    make.arg("SLUICE_VERSION=lab");
    for (variable, path) in [("KDIR=", &tree), ("BUILD=", &out)] {
        make.arg(OsString::from_iter([variable.as_ref(), path.as_os_str()]));
    }
    build(paths, scratch, "module", &mut make, &out.join(MODULE_FILE))
}

fn cargo(paths: &Paths, subcommand: &str, package: &str) -> Command {
    let mut cargo = Command::new("cargo");
    cargo
        .args([subcommand, "--package", package])
        .env("CARGO_TARGET_DIR", &paths.cargo_target)
        .current_dir(&paths.checkout);
    cargo
}

fn build(
    paths: &Paths,
    scratch: &Scratch,
    name: &str,
    command: &mut Command,
    product: &Path,
) -> Result<PathBuf> {
    let _lock = cache::lock(&paths.build.join(format!("{name}.lock")), || ())?;
    if !product.exists() {
        eprintln!("lab: building the {name}");
    }
    Step::new(paths.build.join(format!("{name}.log")))?
        .run(command)
        .with_context(|| format!("cannot build the {name}"))?;
    let copy = scratch.join(name);
    fs::copy(product, &copy).with_context(|| format!("cannot copy {}", product.display()))?;
    Ok(copy)
}
