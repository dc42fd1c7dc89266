// SPDX-License-Identifier: GPL-2.0

//! `sluice attach` and `sluice detach`.
//!
//! None of these drivers can be unbound from a device, and the first to be loaded gets it. So a
//! swap unloads modules and loads them in another order.

use std::fmt::{self, Display};
use std::fs;
use std::iter::once;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure, Context, Result};
use serde::Serialize;

use super::{Device, Driver, Sink, Sysfs, CATU, CTI, SLUICE, TMC, TRBE};

/// The bus drivers of the stock modules. An ETR looks for its helpers, so they come first.
const STOCK_DRIVERS: [&str; 6] = [
    "coresight-catu",
    "coresight-catu-platform",
    "coresight-cti",
    "coresight-tmc",
    "coresight-tmc-platform",
    "arm_trbe",
];
const OUR_CTI_DRIVER: &str = "coresight-sluice-cti";
const OUR_CATU_DRIVER: &str = "coresight-sluice-catu";
const OUR_DRIVERS: [&str; 4] = [
    OUR_CATU_DRIVER,
    OUR_CTI_DRIVER,
    "coresight-sluice-etr",
    "coresight-sluice-trbe",
];
/// What a user may have set on a sink, beside the files under `flow/`.
const SETTINGS: [&str; 5] = [
    "buffer_size",
    "stop_on_flush",
    "buf_mode_preferred",
    "trigger_cntr",
    "enable_sink",
];

pub trait Kernel {
    /// Fails if there is no such module to load.
    fn find(&self, module: &str) -> Result<()>;
    fn load(&self, module: &str) -> Result<()>;
    /// Loads again a module that a failed swap unloaded.
    fn restore(&self, module: &str) -> Result<()> {
        self.load(module)
    }
    fn unload(&self, module: &str) -> Result<()>;
    /// Lets the loaded drivers probe a device that has none.
    fn offer(&self, device: &Device) -> Result<()>;
}

/// The refusal to change anything under a recording.
#[derive(Debug)]
pub struct Busy(pub(crate) String);

impl Display for Busy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a recording is active ({}): end it first", self.0)
    }
}

impl std::error::Error for Busy {}

#[derive(Debug, Serialize)]
pub struct Swapped {
    pub changed: bool,
    pub sinks: Vec<Sink>,
}

impl Display for Swapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sinks
            .iter()
            .try_for_each(|sink| writeln!(f, "{sink}"))?;
        if !self.changed {
            writeln!(f, "Nothing needed changing.")?;
        }
        Ok(())
    }
}

enum Step {
    Load(String),
    Restore(String),
    Unload(String),
    Offer(Vec<Device>),
}

pub struct Swap<'a> {
    pub sysfs: &'a Sysfs,
    pub kernel: &'a dyn Kernel,
    /// How long to wait for perf's rings to be freed after it exits, and for sinks to appear.
    pub timeout: Duration,
}

fn count_ours(sinks: &[Sink]) -> usize {
    sinks
        .iter()
        .filter(|sink| sink.driver == Driver::Sluice)
        .count()
}

impl Swap<'_> {
    /// With `reload`, a Sluice that is loaded already is replaced.
    pub fn attach(&self, reload: bool) -> Result<Swapped> {
        let sinks = Sink::all(self.sysfs);
        let is_loaded = self.sysfs.is_loaded(SLUICE);
        if count_ours(&sinks) > 0 && !reload && !sinks.iter().any(Sink::is_missed) {
            return Ok(Swapped {
                changed: false,
                sinks,
            });
        }
        let (load, unload) = (Step::Load(SLUICE.into()), Step::Unload(SLUICE.into()));
        let steps = if !is_loaded {
            self.around_stock(vec![load], &[])
        } else if !reload {
            // It may have come from a file that we cannot find again.
            let devices = STOCK_DRIVERS
                .iter()
                .flat_map(|name| self.sysfs.bound_to(name));
            self.around_stock(vec![Step::Offer(devices.collect())], &[])
        } else if count_ours(&sinks) > 0 {
            self.around_stock(vec![unload, load], &[])
        } else {
            // It was loaded last, and must be again if the steps are undone.
            once(unload)
                .chain(self.around_stock(vec![load], &[]))
                .collect()
        };
        self.perform(steps, &sinks, |now| {
            ensure!(
                count_ours(now) > 0,
                "Sluice took no sink: see sluice status and dmesg"
            );
            Ok(())
        })
    }

    pub fn detach(&self) -> Result<Swapped> {
        let sinks = Sink::all(self.sysfs);
        if !self.sysfs.is_loaded(SLUICE) {
            return Ok(Swapped {
                changed: false,
                sinks,
            });
        }
        let ours = sinks.iter().filter(|sink| sink.driver == Driver::Sluice);
        let mut heirs: Vec<_> = ours.filter_map(Sink::stock_module).collect();
        for (driver, module) in [(OUR_CTI_DRIVER, CTI), (OUR_CATU_DRIVER, CATU)] {
            if !self.sysfs.bound_to(driver).is_empty() && self.kernel.find(module).is_ok() {
                heirs.push(module);
            }
        }
        let unload = vec![Step::Unload(SLUICE.into())];
        let steps = if heirs.is_empty() {
            unload
        } else {
            self.around_stock(unload, &heirs)
        };
        self.perform(steps, &sinks, |_| Ok(()))
    }

    /// Unloads the stock modules, takes the `middle` steps, and loads them again, with `more`.
    fn around_stock(&self, middle: Vec<Step>, more: &[&str]) -> Vec<Step> {
        let mut modules = Vec::new();
        for module in [TMC, CATU, CTI, TRBE] {
            if self.sysfs.is_loaded(module) || more.contains(&module) {
                modules.push(module.to_owned());
                let holders = self.sysfs.holders(module).into_iter();
                modules.extend(holders.filter(|holder| holder != CATU));
            }
        }
        let loaded = modules
            .iter()
            .rev()
            .filter(|module| self.sysfs.is_loaded(module));
        let mut steps: Vec<_> = loaded.cloned().map(Step::Unload).collect();
        steps.extend(middle);
        steps.extend(modules.into_iter().map(Step::Load));
        steps
    }

    fn wait_for(&self, check: impl Fn() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        while check().is_err() && start.elapsed() < self.timeout {
            sleep(Duration::from_millis(50));
        }
        check()
    }

    fn check_idle(&self) -> Result<()> {
        self.sysfs
            .activity()
            .map_or(Ok(()), |activity| Err(Busy(activity).into()))
    }

    fn perform(
        &self,
        steps: Vec<Step>,
        before: &[Sink],
        goal: impl Fn(&[Sink]) -> Result<()>,
    ) -> Result<Swapped> {
        self.wait_for(|| self.check_idle())?;
        for step in &steps {
            if let Step::Load(module) = step {
                self.kernel.find(module)?;
            }
        }
        let settings = self.settings(before);
        let was_loaded = self.sysfs.is_loaded(SLUICE);

        let mut done = Vec::new();
        let outcome = steps.iter().try_for_each(|step| {
            // An offer that fails half way has changed something.
            let outcome = self.take(step);
            if outcome.is_ok() || matches!(step, Step::Offer(_)) {
                done.push(step);
            }
            outcome
        });
        let outcome = outcome.and_then(|()| {
            self.wait_for(|| {
                let now = Sink::all(self.sysfs);
                goal(&now)?;
                let gone = before
                    .iter()
                    .find(|old| now.iter().all(|new| new.name != old.name));
                gone.map_or(Ok(()), |sink| {
                    Err(anyhow!("{} has no driver: see dmesg", sink.name))
                })
            })
        });
        let Err(error) = outcome else {
            let sinks = Sink::all(self.sysfs);
            return Ok(Swapped {
                changed: true,
                sinks,
            });
        };

        // A recording may have begun since we looked.
        let error = self.check_idle().err().unwrap_or(error);
        Err(match self.undo(&done, before, was_loaded, &settings) {
            Ok(()) => {
                let message = format!("{error:#}; the drivers are back as they were");
                error
                    .downcast::<Busy>()
                    .map_or(anyhow!(message), anyhow::Error::from)
            }
            Err(worse) => anyhow!("{error:#}; and cannot restore the drivers: {worse:#}"),
        })
    }

    fn take(&self, step: &Step) -> Result<()> {
        let kernel = self.kernel;
        match step {
            Step::Load(module) => kernel
                .load(module)
                .with_context(|| format!("cannot load {module}")),
            Step::Restore(module) => kernel
                .restore(module)
                .with_context(|| format!("cannot load {module}")),
            Step::Unload(module) => kernel
                .unload(module)
                .with_context(|| format!("cannot unload {module}")),
            Step::Offer(devices) => devices.iter().try_for_each(|device| {
                kernel
                    .offer(device)
                    .with_context(|| format!("cannot probe {}", device.name))
            }),
        }
    }

    fn has_taken(&self, devices: &[Device]) -> bool {
        let mut ours = OUR_DRIVERS
            .iter()
            .flat_map(|name| self.sysfs.bound_to(name));
        ours.any(|device| devices.contains(&device))
    }

    /// Goes on after a failure, to leave as many devices as it can with a driver.
    fn undo(
        &self,
        done: &[&Step],
        before: &[Sink],
        was_loaded: bool,
        settings: &[(String, String)],
    ) -> Result<()> {
        let mut outcome = Ok(());
        for step in done.iter().rev() {
            let inverse = match step {
                Step::Load(module) | Step::Restore(module) => Step::Unload(module.clone()),
                Step::Unload(module) => Step::Restore(module.clone()),
                Step::Offer(devices) if self.has_taken(devices) => Step::Unload(SLUICE.into()),
                Step::Offer(_) => continue,
            };
            outcome = outcome.and(self.take(&inverse));
        }
        if was_loaded && !self.sysfs.is_loaded(SLUICE) {
            outcome = outcome.and(self.take(&Step::Restore(SLUICE.into())));
        }
        outcome?;
        self.wait_for(|| {
            let now = Sink::all(self.sysfs);
            for old in before {
                let is_back = now
                    .iter()
                    .any(|new| (&new.name, new.driver) == (&old.name, old.driver));
                ensure!(is_back, "{} has not got its driver back", old.name);
            }
            Ok(())
        })?;
        for (file, value) in settings {
            if self.sysfs.read(file).as_ref() != Some(value) {
                fs::write(self.sysfs.0.join(file), value)
                    .with_context(|| format!("cannot write to /{file}"))?;
            }
        }
        Ok(())
    }

    /// Each setting's file and value.
    fn settings(&self, sinks: &[Sink]) -> Vec<(String, String)> {
        let mut files = Vec::new();
        for sink in sinks {
            files.extend(
                sink.flow
                    .keys()
                    .map(|name| sink.file(&format!("flow/{name}"))),
            );
            files.extend(SETTINGS.map(|name| sink.file(name)));
        }
        let with_value = |file: String| self.sysfs.read(&file).map(|value| (file, value));
        files.into_iter().filter_map(with_value).collect()
    }
}
