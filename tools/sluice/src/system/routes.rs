// SPDX-License-Identifier: GPL-2.0

//! Where the trace of each CPU can flow.

use std::collections::BTreeSet;

use super::sysfs::{Sysfs, DEVICES, PMU};

/// Each online CPU, with the devices that its trace reaches if it has a trace unit.
pub struct Routes(pub(super) Vec<(u32, Option<BTreeSet<String>>)>);

impl Routes {
    pub fn cpus_reaching(&self, sink: &str) -> Vec<u32> {
        let routes = self.0.iter();
        let reaching =
            routes.filter(|(_, route)| route.as_ref().is_some_and(|all| all.contains(sink)));
        reaching.map(|&(cpu, _)| cpu).collect()
    }
}

impl Sysfs {
    pub(crate) fn routes(&self) -> Routes {
        let route = |name: String| {
            let cpu = name.strip_prefix("cpu")?.parse().ok()?;
            let online = self.read(format!("sys/devices/system/cpu/{name}/online"));
            let source = self.target(format!("{PMU}/{name}"));
            (online.as_deref() != Some("0"))
                .then(|| (cpu, source.map(|source| self.reached(cpu, source))))
        };
        Routes(
            self.list("sys/devices/system/cpu")
                .into_iter()
                .filter_map(route)
                .collect(),
        )
    }

    /// The devices to which `device` sends trace.
    pub(crate) fn outputs(&self, device: &str) -> Vec<String> {
        let connections = format!("{DEVICES}/{device}/connections");
        let ports = self.list(&connections).into_iter();
        let outputs = ports.filter(|port| port.starts_with("out:"));
        outputs
            .filter_map(|port| self.target(format!("{connections}/{port}")))
            .collect()
    }

    fn reached(&self, cpu: u32, source: String) -> BTreeSet<String> {
        let mut seen = BTreeSet::from([format!("trbe{cpu}")]);
        let mut next = vec![source];
        while let Some(device) = next.pop() {
            if seen.insert(device.clone()) {
                next.extend(self.outputs(&device));
            }
        }
        seen
    }
}
