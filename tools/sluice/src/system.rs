// SPDX-License-Identifier: GPL-2.0

//! The running machine: `sluice status`, `attach` and `detach`.

mod findings;
mod kmod;
mod sink;
mod status;
mod swap;
mod sysfs;

pub use findings::{Finding, Severity, User};
pub use kmod::Kmod;
pub use sink::{Driver, Sink};
pub use status::Status;
pub use swap::{Busy, Kernel, Swap, Swapped};
pub use sysfs::{Device, Sysfs};

pub const SLUICE: &str = "coresight_sluice";
const TMC: &str = "coresight_tmc";
const CTI: &str = "coresight_cti";
const TRBE: &str = "coresight_trbe";
