// SPDX-License-Identifier: GPL-2.0

//! Sluice: a CoreSight sink driver that gives perf a complete trace, or flags the gap.
//!
//! [`logic`] takes the decisions, [`os`] wraps the kernel, and [`driver`] joins the two. See
//! `Documentation/design.md`.

#![deny(unsafe_code)]
// A panic is a `BUG()`, and most of this code runs with interrupts off. See also clippy.toml.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::todo,
    clippy::unimplemented,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod driver;
mod logic;
mod os;

use driver::{etr::EtrDriver, shared, trbe::TrbeDriver};
use kernel::{c_str, prelude::*};
use os::{
    amba,
    catu::Catu,
    cti::Cti,
    helper::{self, Kind},
    platform, task_work,
};

module! {
    type: Sluice,
    name: "coresight_sluice",
    description: "CoreSight TMC-ETR and TRBE sinks with flow control",
    license: "GPL v2",
    alias: ["acpi*:ARMHC501:*", "acpi*:ARMHC97C:*", "of:N*T*Carm,trace-buffer-extension*"],
}

/// The fields are dropped in order: the ETRs let go of their helpers first.
struct Sluice {
    _trbe: platform::Registration<TrbeDriver>,
    _acpi_etr: platform::Registration<EtrDriver>,
    _etr: amba::Registration<EtrDriver>,
    _acpi_catu: platform::Registration<helper::Driver<Catu>>,
    _catu: amba::Registration<helper::Driver<Catu>>,
    _cti: amba::Registration<helper::Driver<Cti>>,
    _file_operations: task_work::Operations,
    shared: shared::Owner,
}

impl kernel::Module for Sluice {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        driver::etr::survey::leave_names()?;
        let owner = shared::Owner::new()?;
        let (shared, helpers) = (|| owner.0.clone(), || owner.0.helpers.clone());
        let this = Self {
            _file_operations: task_work::Operations::new()?,
            _cti: amba::Registration::new(Cti::DRIVER, helpers())?,
            _catu: amba::Registration::new(Catu::DRIVER, helpers())?,
            _acpi_catu: platform::Registration::new(Catu::DRIVER, helpers())?,
            _etr: amba::Registration::new(c_str!("coresight-sluice-etr"), shared())?,
            _acpi_etr: platform::Registration::new(c_str!("coresight-sluice-etr"), shared())?,
            _trbe: platform::Registration::new(c_str!("coresight-sluice-trbe"), shared())?,
            shared: owner,
        };
        driver::conflicts::report(&this.shared.0);
        Ok(this)
    }
}
