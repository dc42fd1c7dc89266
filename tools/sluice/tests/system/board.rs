// SPDX-License-Identifier: GPL-2.0

//! A tree like sysfs, and a kernel that keeps it up to date.
//!
//! Two CPUs feed an ETF and then an ETR. There is a CTI, and cpu1 has a TRBE too.

use std::cell::{Cell, RefCell};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{ensure, Result};
use sluice::system::{Device, Kernel, Swap, Sysfs, SLUICE};
use tempfile::TempDir;

pub const TMC: &str = "coresight_tmc";
pub const CTI: &str = "coresight_cti";
pub const TRBE: &str = "coresight_trbe";
pub const CATU: &str = "coresight_catu";
pub const STOCK: [&str; 4] = [TMC, CATU, CTI, TRBE];
pub const ALL: [&str; 5] = [SLUICE, TMC, CATU, CTI, TRBE];
pub const DEVICES: &str = "sys/bus/coresight/devices";
pub const PMU: &str = "sys/bus/event_source/devices/cs_etm";

/// Each device's name, bus, stock module and stock driver, and Sluice's driver for it.
const PARTS: [(&str, &str, &str, &str, Option<&str>); 4] = [
    (
        "cti_sys0",
        "amba",
        CTI,
        "coresight-cti",
        Some("coresight-sluice-cti"),
    ),
    ("tmc_etf0", "amba", TMC, "coresight-tmc", None),
    (
        "tmc_etr0",
        "amba",
        TMC,
        "coresight-tmc",
        Some("coresight-sluice-etr"),
    ),
    (
        "trbe1",
        "platform",
        TRBE,
        "arm_trbe",
        Some("coresight-sluice-trbe"),
    ),
];

pub struct Board {
    pub sysfs: Sysfs,
    /// The module that has each of [`PARTS`], and the link that shows it.
    owners: RefCell<[Option<(String, String)>; 4]>,
    /// Counts the changes asked of the kernel.
    pub calls: Cell<u32>,
    pub failing_calls: RefCell<Vec<u32>>,
    pub not_installed: Cell<Option<&'static str>>,
    /// A module whose probes all fail.
    pub declining: Cell<Option<&'static str>>,
    _directory: TempDir,
}

impl Board {
    pub fn booted(modules: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let board = Self {
            sysfs: Sysfs(directory.path().into()),
            owners: RefCell::default(),
            calls: Cell::default(),
            failing_calls: RefCell::default(),
            not_installed: Cell::default(),
            declining: Cell::default(),
            _directory: directory,
        };
        for cpu in 0..2 {
            board.write(&format!("sys/devices/system/cpu/cpu{cpu}/online"), "1");
            board.write(&format!("{DEVICES}/etm{cpu}/enable_source"), "0");
            board.link(&format!("{PMU}/cpu{cpu}"), &format!("etm{cpu}"));
            board.link(&format!("{DEVICES}/etm{cpu}/connections/out:0"), "tmc_etf0");
        }
        board.write("sys/devices/system/cpu/cpufreq/boost", "0");
        board.write("proc/sys/kernel/perf_event_paranoid", "3");
        board.write("proc/sys/kernel/osrelease", "7.3.0");
        board.write(
            "lib/modules/7.3.0/modules.dep",
            "updates/coresight_sluice.ko:",
        );
        for (name, bus, ..) in PARTS {
            board.write(&format!("sys/bus/{bus}/devices/{name}/uevent"), "");
        }
        modules
            .iter()
            .for_each(|module| board.load(module).unwrap());
        board.calls.set(0);
        board
    }

    pub fn swap(&self) -> Swap<'_> {
        Swap {
            sysfs: &self.sysfs,
            kernel: self,
            timeout: Duration::ZERO,
        }
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.sysfs.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, value: &str) {
        fs::write(self.place(path), format!("{value}\n")).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.sysfs.0.join(path))
            .unwrap()
            .trim()
            .into()
    }

    pub fn link(&self, path: &str, device: &str) {
        symlink(self.sysfs.0.join(DEVICES).join(device), self.place(path)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        let path = self.sysfs.0.join(path);
        let _absent = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
    }

    fn is_loaded(&self, module: &str) -> bool {
        self.sysfs
            .0
            .join(format!("sys/module/{module}/initstate"))
            .exists()
    }

    /// The loaded modules, and the module that has each device.
    pub fn state(&self) -> (Vec<&'static str>, [String; 4]) {
        let loaded = ALL.into_iter().filter(|module| self.is_loaded(module));
        let owners = self.owners.borrow().clone();
        (
            loaded.collect(),
            owners.map(|owner| owner.unwrap_or_default().0),
        )
    }

    fn probe(&self, index: usize, module: &str) {
        let (name, bus, stock_module, stock_driver, our_driver) = PARTS[index];
        let driver = match module {
            SLUICE => our_driver,
            _ => (module == stock_module).then_some(stock_driver),
        };
        let owner = &mut self.owners.borrow_mut()[index];
        let willing = owner.is_none() && self.declining.get() != Some(module);
        let Some(driver) = driver.filter(|_| willing) else {
            return;
        };
        let link = format!("sys/bus/{bus}/drivers/{driver}/{name}");
        self.write(&link, "");
        self.write(&format!("sys/bus/{bus}/drivers/{driver}/uevent"), "");
        *owner = Some((module.into(), link));

        let file = |file: &str, value| self.write(&format!("{DEVICES}/{name}/{file}"), value);
        match name {
            "cti_sys0" => return file("enable", "0"),
            "tmc_etf0" => self.link(&format!("{DEVICES}/{name}/connections/out:0"), "tmc_etr0"),
            _ => file("buffer_size", "0x100000"),
        }
        file("enable_sink", "0");
        if module == SLUICE {
            file("flow/mode", if name == "trbe1" { "trigger" } else { "cti" });
            file("flow/throttle", "1");
            file("flow/drain_period_us", "0");
            file("stats/wraps", "0");
        }
    }

    fn call(&self) -> Result<()> {
        let call = self.calls.replace(self.calls.get() + 1);
        ensure!(!self.failing_calls.borrow().contains(&call), "fault {call}");
        Ok(())
    }

    fn set_catu(&self, loaded: bool) {
        self.write(
            &format!("sys/module/{TMC}/refcnt"),
            if loaded { "1" } else { "0" },
        );
        let holder = format!("sys/module/{TMC}/holders/{CATU}");
        if loaded {
            self.write(&holder, "")
        } else {
            self.remove(&holder)
        }
    }
}

impl Kernel for Board {
    fn find(&self, module: &str) -> Result<()> {
        ensure!(
            self.not_installed.get() != Some(module),
            "{module} not found"
        );
        Ok(())
    }

    fn load(&self, module: &str) -> Result<()> {
        self.call()?;
        self.find(module)?;
        assert!(!self.is_loaded(module), "{module} is loaded twice");
        self.write(&format!("sys/module/{module}/initstate"), "live");
        self.write(&format!("sys/module/{module}/refcnt"), "0");
        if module == CATU {
            assert!(self.is_loaded(TMC));
            self.set_catu(true);
        }
        (0..PARTS.len()).for_each(|index| self.probe(index, module));
        Ok(())
    }

    fn unload(&self, module: &str) -> Result<()> {
        self.call()?;
        ensure!(
            self.read(&format!("sys/module/{module}/refcnt")) == "0",
            "in use"
        );
        self.remove(&format!("sys/module/{module}"));
        if module == CATU {
            self.set_catu(false);
        }
        for (owner, (name, ..)) in self.owners.borrow_mut().iter_mut().zip(PARTS) {
            if let Some((_, link)) = owner.take_if(|(owner, _)| owner == module) {
                self.remove(&link);
                self.remove(&format!("{DEVICES}/{name}"));
            }
        }
        Ok(())
    }

    fn offer(&self, device: &Device) -> Result<()> {
        self.call()?;
        let index = PARTS
            .iter()
            .position(|part| (part.0, part.1) == (&device.name, device.bus));
        for module in self.state().0 {
            self.probe(index.expect("no such device"), module);
        }
        Ok(())
    }
}
