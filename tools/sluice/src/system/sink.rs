// SPDX-License-Identifier: GPL-2.0

//! The sinks, and who drives them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::Serialize;

use super::sysfs::{Sysfs, DEVICES};
use super::{TMC, TRBE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
    Sluice,
    Stock,
}

#[derive(Debug, Serialize)]
pub struct Sink {
    pub name: String,
    pub driver: Driver,
    /// These three are empty with the stock driver.
    pub mode: Option<String>,
    pub flow: BTreeMap<String, u64>,
    pub stats: BTreeMap<String, u64>,
    /// It is an ETR of a kind that Sluice leaves to the stock driver.
    #[serde(skip)]
    pub(super) is_declined: bool,
}

impl Sink {
    pub(crate) fn all(sysfs: &Sysfs) -> Vec<Self> {
        let names = sysfs.list(DEVICES).into_iter();
        let sinks = names.map(|name| Self::read(sysfs, name));
        sinks
            .filter(|sink| sink.stock_module().is_some() || sysfs.has(sink.file("enable_sink")))
            .collect()
    }

    pub(crate) fn read(sysfs: &Sysfs, name: String) -> Self {
        let numbers = |group| {
            let directory = format!("{DEVICES}/{name}/{group}");
            let number = |file: String| {
                let value = sysfs.read(format!("{directory}/{file}"))?.parse().ok()?;
                Some((file, value))
            };
            sysfs
                .list(&directory)
                .into_iter()
                .filter_map(number)
                .collect()
        };
        let mode = sysfs.read(format!("{DEVICES}/{name}/flow/mode"));
        let keeps_crash_trace = sysfs.has(format!("{DEVICES}/{name}/../of_node/memory-region"));
        Self {
            is_declined: name.starts_with("tmc_etr") && keeps_crash_trace,
            driver: if mode.is_some() {
                Driver::Sluice
            } else {
                Driver::Stock
            },
            mode,
            flow: numbers("flow"),
            stats: numbers("stats"),
            name,
        }
    }

    pub(crate) fn is_etr(&self) -> bool {
        self.stock_module() == Some(TMC)
    }

    /// The smallest ring that it takes, in bytes, if it says.
    pub(crate) fn min_ring(&self) -> Option<u64> {
        self.flow.get("min_ring_kb").map(|kib| kib << 10)
    }

    pub(crate) fn file(&self, name: &str) -> String {
        format!("{DEVICES}/{}/{name}", self.name)
    }

    /// The stock module for this kind of sink, if it is a kind that Sluice drives.
    pub(super) fn stock_module(&self) -> Option<&'static str> {
        let kinds = [("tmc_etr", TMC), ("trbe", TRBE)];
        kinds
            .into_iter()
            .find_map(|(prefix, module)| self.name.starts_with(prefix).then_some(module))
    }

    /// Whether the stock driver has it, though Sluice could.
    pub(crate) fn is_missed(&self) -> bool {
        self.driver == Driver::Stock && self.stock_module().is_some() && !self.is_declined
    }
}

impl Display for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.mode {
            Some(mode) => write!(f, "{}: Sluice, {mode} mode", self.name),
            None => write!(f, "{}: stock driver", self.name),
        }
    }
}
