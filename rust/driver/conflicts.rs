// SPDX-License-Identifier: GPL-2.0

//! Tells the user about the sinks that the stock drivers got first.

use crate::os::{bus, compat};
use kernel::prelude::*;

/// The start of a sink's name, and the module that has it.
const STOCK_SINKS: [(&str, &str); 2] = [("tmc_etr", "coresight-tmc"), ("trbe", "coresight-trbe")];

/// Logs one line for each device whose sinks could have been ours.
pub(crate) fn report() {
    // It is only advice, so it can be left out when memory is short.
    let buses = [bus::amba_devices(), bus::platform_devices()];
    for device in buses.iter().flatten().flatten() {
        let children = bus::children(device).unwrap_or_default();
        for (prefix, module) in STOCK_SINKS {
            let mut names = children.iter().map(|child| compat::device_name(child));
            let sink = names.find(|name| name.to_bytes().starts_with(prefix.as_bytes()));
            if let Some(name) = sink.filter(|_| bus::has_foreign_driver(device)) {
                pr_warn!("{name} is held by the stock driver: run 'sluice attach', or unload this module and {module} and load this one first\n");
            }
        }
    }
}
