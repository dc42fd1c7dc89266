// SPDX-License-Identifier: GPL-2.0

//! Tells the user about the sinks that the stock drivers got first, or why there is none for us.

use super::shared::Shared;
use crate::os::{amba, bus};
use kernel::{c_str, prelude::*, sync::atomic::Relaxed};

/// The start of a sink's name, and the module that has it.
const STOCK_SINKS: [(&str, &str); 2] = [("tmc_etr", "coresight-tmc"), ("trbe", "coresight-trbe")];

/// The TMCs that keep trace in a memory of their own.
const SMALL_TMCS: [&str; 2] = ["tmc_etf", "tmc_etb"];

/// Logs one line for each device whose sinks could have been ours, or one for a board without any.
pub(crate) fn report(shared: &Shared) {
    let mut has_sink = shared.etrs.load(Relaxed) > 0;
    let mut small_tmcs = shared.other_tmcs.load(Relaxed) as usize;
    // It is only advice, so it can be left out when memory is short.
    let buses = [bus::amba_devices(), bus::platform_devices()];
    for device in buses.iter().flatten().flatten() {
        let children = bus::children(device).unwrap_or_default();
        let named = |prefix: &str| {
            let mut names = children.iter().map(|child| bus::device_name(child));
            names.find(|name| name.to_bytes().starts_with(prefix.as_bytes()))
        };
        for (prefix, module) in STOCK_SINKS {
            let Some(name) = named(prefix) else { continue };
            has_sink = true;
            if bus::has_foreign_driver(device) {
                pr_warn!("{name} is held by the stock driver: run 'sluice attach', or unload this module and {module} and load this one first\n");
            }
        }
        small_tmcs = small_tmcs.saturating_add(SMALL_TMCS.into_iter().filter_map(named).count());
    }
    let count = |compatible| amba::Device::all(compatible).map_or(0, |all| all.len());
    // A TMC that is not ready to probe may yet be an ETR.
    let knows_all = small_tmcs >= count(c_str!("arm,coresight-tmc"));
    if !has_sink && knows_all && (small_tmcs > 0 || count(c_str!("arm,coresight-etb10")) > 0) {
        pr_warn!("cannot help on this board: firmware describes no ETR or TRBE, and an ETF or ETB holds only a few KiB that must be read out a word at a time\n");
    }
}
