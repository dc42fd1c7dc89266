// SPDX-License-Identifier: GPL-2.0

//! Everything that a board is made of, built side by side.

use crate::archive::{BACKPORTS, SUITE};
use crate::debian_kernel::DebianKernel;
use crate::kernel::{Bootable, Kernel};
use crate::options::{Driver, KernelChoice, PerfBuild};
use crate::paths::{overridden_or, Paths};
use crate::scratch::Scratch;
use crate::userland::Userland;
use crate::{checkout, extra_modules, perf, qemu};
use anyhow::Result;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::thread::{self, ScopedJoinHandle};

pub struct Parts {
    pub qemu: PathBuf,
    pub model: PathBuf,
    pub kernel: Bootable,
    pub userland: Userland,
    pub init: PathBuf,
    pub command: PathBuf,
    /// Absent with the stock driver.
    pub module: Option<PathBuf>,
    pub extra_modules: Vec<PathBuf>,
}

impl Parts {
    pub fn gather(
        paths: &Paths,
        driver: Driver,
        choice: KernelChoice,
        perf: PerfBuild,
        scratch: &Scratch,
    ) -> Result<Self> {
        thread::scope(|scope| {
            let qemu = scope.spawn(|| overridden_or("SLUICE_QEMU", || qemu::build(paths)));
            let userland = scope.spawn(|| match perf {
                PerfBuild::Debian => Userland::build(paths, BACKPORTS, None),
                PerfBuild::Stable => Userland::build(paths, SUITE, None),
                PerfBuild::Source => {
                    let kernel = DebianKernel::newest(paths)?;
                    Userland::build(paths, BACKPORTS, Some(&perf::build(paths, &kernel)?))
                }
            });
            let model = scope.spawn(|| checkout::model(paths, scratch));
            let init = scope.spawn(|| checkout::guest_init(paths, scratch));
            let command = scope.spawn(|| checkout::command(paths, scratch));
            let kernel = Kernel::get(paths, choice)?.bootable(paths)?;
            let module = (driver == Driver::Sluice).then(|| {
                scope.spawn(|| {
                    overridden_or("SLUICE_MODULE", || checkout::module(paths, choice, scratch))
                })
            });
            Ok(Self {
                extra_modules: extra_modules::build(paths, choice)?,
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
            userland,
            init,
            command,
            module,
            extra_modules,
        } = self;
        let mut files = vec![qemu, model, kernel.stock_modules, init, command];
        files.extend([kernel.image, userland.image()]);
        files.extend(module.into_iter().chain(extra_modules));
        files
    }
}

pub fn finish<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
