// SPDX-License-Identifier: GPL-2.0

//! Tells the user about the sinks that the stock drivers got first.

use crate::os::bus;
use kernel::prelude::*;

const STOCK_DRIVERS: &[&CStr] = &[c"coresight-tmc", c"coresight-tmc-platform", c"arm_trbe"];

/// The start of a sink's name, and the module that has it.
const STOCK_SINKS: [(&str, &str); 2] = [("tmc_etr", "coresight-tmc"), ("trbe", "coresight-trbe")];

/// Logs one line for each stock driver that has a sink that could have been ours.
pub(crate) fn report() -> Result {
    let sinks = bus::children_of_devices_bound_to(STOCK_DRIVERS)?;
    for (prefix, module) in STOCK_SINKS {
        let mut names = sinks.iter().map(|sink| sink.name());
        if let Some(name) = names.find(|name| name.to_bytes().starts_with(prefix.as_bytes())) {
            pr_warn!(
                "{name} is held by the stock driver: run 'sluice attach', or unload this module and {module} and load this one first\n"
            );
        }
    }
    Ok(())
}
