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

use kernel::prelude::*;

module! {
    type: Sluice,
    name: "coresight_sluice",
    description: "CoreSight TMC-ETR and TRBE sinks with flow control",
    license: "GPL v2",
}

/// The fields are dropped in order: the ETRs let go of their CTIs first.
#[pin_data]
struct Sluice {
    #[pin]
    trbe: os::platform::Registration<driver::trbe::TrbeDriver>,
    #[pin]
    acpi_etr: os::platform::Registration<driver::etr::EtrDriver>,
    #[pin]
    etr: os::amba::Registration<driver::etr::EtrDriver>,
    #[pin]
    cti: os::amba::Registration<os::cti::CtiDriver>,
    file_operations: os::task_work::Operations,
}

impl kernel::InPlaceModule for Sluice {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            file_operations: os::task_work::Operations::new()?,
            cti <- os::amba::Registration::new(os::cti::DRIVER_NAME, module),
            etr <- os::amba::Registration::new(c"coresight-sluice-etr", module),
            acpi_etr <- os::platform::Registration::new(c"coresight-sluice-etr", module),
            trbe <- os::platform::Registration::new(c"coresight-sluice-trbe", module),
            _: { driver::conflicts::report() },
        })
    }
}
