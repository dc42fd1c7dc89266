// SPDX-License-Identifier: GPL-2.0

//! Everything that a board is made of, built side by side.

use crate::debug_kernel::DebugKernel;
use crate::kernel::Kernel;
use crate::options::{Driver, KernelFlavour, PerfBuild};
use crate::paths::{overridden_or, Paths};
use crate::scratch::Scratch;
use crate::userland::Userland;
use crate::{checkout, perf, qemu, stock_modules, test_lockup};
use anyhow::Result;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::thread::{self, ScopedJoinHandle};

pub struct Parts {
    pub qemu: PathBuf,
    pub model: PathBuf,
    pub kernel: Kernel,
    pub stock_modules: PathBuf,
    pub userland: Userland,
    pub init: PathBuf,
    pub command: PathBuf,
    /// Absent with the stock driver.
    pub module: Option<PathBuf>,
    pub test_lockup: Option<PathBuf>,
}

impl Parts {
    pub fn gather(
        paths: &Paths,
        driver: Driver,
        flavour: KernelFlavour,
        perf: PerfBuild,
        scratch: &Scratch,
    ) -> Result<Self> {
        thread::scope(|scope| {
            let qemu = scope.spawn(|| overridden_or("SLUICE_QEMU", || qemu::build(paths)));
            let userland = scope.spawn(|| match perf {
                PerfBuild::Debian => Userland::build(paths, None),
                PerfBuild::Source => {
                    let kernel = Kernel::fetch(paths, KernelFlavour::Debian)?;
                    Userland::build(paths, Some(&perf::build(paths, &kernel)?))
                }
            });
            let model = scope.spawn(|| checkout::model(paths, scratch));
            let init = scope.spawn(|| checkout::guest_init(paths, scratch));
            let command = scope.spawn(|| checkout::command(paths, scratch));
            let (kernel, stock_modules) = kernel_and_modules(paths, flavour)?;
            let module = (driver == Driver::Sluice).then(|| {
                scope.spawn(|| {
                    overridden_or("SLUICE_MODULE", || {
                        checkout::module(paths, flavour, scratch)
                    })
                })
            });
            Ok(Self {
                test_lockup: match (driver, flavour) {
                    (Driver::Sluice, KernelFlavour::Debian) => test_lockup::build(paths)?,
                    _ => None,
                },
                stock_modules,
                kernel,
                qemu: finish(qemu)?,
                model: finish(model)?,
                userland: finish(userland)?,
                init: finish(init)?,
                command: finish(command)?,
                module: module.map(finish).transpose()?,
            })
        })
    }

    /// The files and directories that hold them.
    pub fn files(self) -> Vec<PathBuf> {
        // Naming each field makes a new part a compile error here.
        let Self {
            qemu,
            model,
            kernel,
            stock_modules,
            userland,
            init,
            command,
            module,
            test_lockup,
        } = self;
        let mut files = vec![qemu, model, stock_modules, init, command];
        files.extend([kernel.image(), userland.image()]);
        files.extend(module.into_iter().chain(test_lockup));
        files
    }
}

fn kernel_and_modules(paths: &Paths, flavour: KernelFlavour) -> Result<(Kernel, PathBuf)> {
    if flavour == KernelFlavour::Debug {
        return DebugKernel::build(paths).map(|debug| (debug.kernel, debug.modules));
    }
    let kernel = Kernel::fetch(paths, flavour)?;
    let modules = stock_modules::build(paths, &kernel)?;
    Ok((kernel, modules))
}

pub fn finish<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
