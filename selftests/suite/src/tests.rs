// SPDX-License-Identifier: GPL-2.0

//! The tests, one module for each group.

mod autofdo;
mod board;
mod burst;
mod capture;
mod check;
mod choice;
mod command;
mod coverage;
mod cures;
mod described;
mod export;
mod faults;
mod held;
mod idle;
mod lifecycle;
mod loss;
mod memory;
mod module;
mod owner;
mod profile;
mod reader;
mod record;
mod records;
mod select;
mod shared;
mod single;
mod snapshot;
mod soak;
mod stock;
mod sysfs;
mod throttle;
mod times;
mod trbe;
mod untrusted;
mod upstream;
mod wide;

use anyhow::Result;

use crate::rig::Rig;
use crate::sink::Driver;
use crate::KIB;

/// What an unprivileged user gets by default.
const SMALL_RING: u64 = 128 * KIB;

type Body = Box<dyn Fn(&Rig) -> Result<()>>;

pub struct Test {
    pub name: String,
    /// The driver that it needs, if it cares.
    pub driver: Option<Driver>,
    pub run: Body,
}

impl Test {
    fn new(name: impl Into<String>, run: impl Fn(&Rig) -> Result<()> + 'static) -> Self {
        Self {
            name: name.into(),
            driver: Some(Driver::Sluice),
            run: Box::new(run),
        }
    }

    /// For what the stock driver can do too.
    fn with_any_driver(
        name: impl Into<String>,
        run: impl Fn(&Rig) -> Result<()> + 'static,
    ) -> Self {
        Self {
            driver: None,
            ..Self::new(name, run)
        }
    }

    /// Whether `group` is its name, or its name up to a dot.
    pub fn is_in(&self, group: &str) -> bool {
        self.name
            .strip_prefix(group)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

pub fn all() -> Vec<Test> {
    // sysfs comes first because it checks the defaults, and module last because it unloads.
    let groups = [
        sysfs::tests(),
        board::tests(),
        stock::tests(),
        single::tests(),
        loss::tests(),
        throttle::tests(),
        held::tests(),
        burst::tests(),
        shared::tests(),
        times::tests(),
        wide::tests(),
        trbe::tests(),
        snapshot::tests(),
        select::tests(),
        autofdo::tests(),
        profile::tests(),
        choice::tests(),
        reader::tests(),
        capture::tests(),
        described::tests(),
        idle::tests(),
        upstream::tests(),
        records::tests(),
        faults::tests(),
        owner::tests(),
        untrusted::tests(),
        lifecycle::tests(),
        memory::tests(),
        soak::tests(),
        command::tests(),
        cures::tests(),
        export::tests(),
        record::tests(),
        coverage::tests(),
        check::tests(),
        module::tests(),
    ];
    groups.into_iter().flatten().collect()
}

#[cfg(test)]
mod plans {
    use clap::Parser;

    use super::*;

    const QUICK: &str = include_str!("../../lab/quick.plan");
    const FULL: &str = include_str!("../../lab/full.plan");
    const DEBUG: &str = include_str!("../../lab/debug.plan");

    /// The tests that `plan` runs. Panics at an option, a name or a mark that the suite refuses.
    fn planned(plan: &str) -> Vec<Test> {
        let plan = plan.replace("\\\n", " ");
        let lines = plan.lines().filter(|line| !line.starts_with('#'));
        let tests = lines.filter_map(|line| {
            let words = line.split_once(" -- ")?.1.split_whitespace();
            let arguments = crate::Arguments::try_parse_from([""].into_iter().chain(words));
            Some(crate::select(&arguments.expect(line)).expect(line))
        });
        tests.flatten().collect()
    }

    fn left_out(plan: &str, wanted: impl Fn(&Test) -> bool) -> Vec<String> {
        let planned = planned(plan);
        let names = all().into_iter().filter(wanted).map(|test| test.name);
        (names.filter(|name| planned.iter().all(|test| test.name != *name))).collect()
    }

    #[test]
    fn the_quick_plan_is_well_formed() {
        assert!(!planned(QUICK).is_empty());
    }

    #[test]
    fn the_full_plan_has_each_test_that_debians_kernel_can_run() {
        let debug_only = ["memory.fails", "nmi", "soak"];
        let wanted = |test: &Test| !debug_only.iter().any(|group| test.is_in(group));
        assert_eq!(left_out(FULL, wanted), [""; 0]);
    }

    #[test]
    fn the_debug_plan_has_each_test_of_sluice() {
        let wanted = |test: &Test| {
            // These use the driver just as perf does.
            let tools = [
                "export",
                "record.whole",
                "record.last",
                "record.budget",
                "record.cost",
                "record.refused",
                "record.survives",
            ];
            test.driver != Some(Driver::Stock) && !tools.iter().any(|group| test.is_in(group))
        };
        // That kernel has no driver for the RTC, and the others are about speed.
        let left = [
            "many_cpus.migrating",
            "idle.sinks.cost_the_scheduler_nothing",
            "lifecycle.suspend.by_traced_task",
            "lifecycle.suspend.to_idle",
        ];
        assert_eq!(left_out(DEBUG, wanted), left);
    }
}
