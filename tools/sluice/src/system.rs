// SPDX-License-Identifier: GPL-2.0

//! The running machine: `sluice status`, `attach` and `detach`.

mod findings;
mod kmod;
mod routes;
mod sink;
mod status;
mod swap;
mod sysfs;

pub(crate) use findings::terms_for_old_perf;
pub use findings::{Finding, Severity, User};
pub(crate) use kmod::lock;
pub use kmod::Kmod;
pub use sink::{Driver, Sink};
pub use status::Status;
pub use swap::{Busy, Kernel, Swap, Swapped};
pub(crate) use sysfs::DEVICES;
pub use sysfs::{Device, Sysfs};

pub const SLUICE: &str = "coresight_sluice";
const TMC: &str = "coresight_tmc";
const CATU: &str = "coresight_catu";
const CTI: &str = "coresight_cti";
const TRBE: &str = "coresight_trbe";
