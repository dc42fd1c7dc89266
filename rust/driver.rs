// SPDX-License-Identifier: GPL-2.0

//! Joins the logic to the kernel: probing, locks and callbacks.
//!
//! Lock order, outermost first:
//!
//! 1. The mutex around a sink's recordings, in process context only.
//! 2. The [`lookout::Alarm`].
//! 3. The scheduler's and perf's own locks, under which perf starts and stops events.
//! 4. A [`sink::Sink`]'s raw lock.
//! 5. A recording's patience, the tickets of the throttle, the table of rings, and timer bases.

#![forbid(unsafe_code)]

mod attrs;
pub(crate) mod etr;
mod hold;
mod lookout;
mod ports;
mod recording;
pub(crate) mod rivals;
mod sink;
pub(crate) mod trbe;

/// Logs, at a limited rate, why a request was declined. perf shows most failures as `ENOMEM`.
macro_rules! decline {
    ($sink:expr, $($format:tt)*) => {
        if $crate::os::log::ratelimit() {
            kernel::pr_warn!("{}: {}\n", &*$sink.name, kernel::prelude::fmt!($($format)*));
        }
    };
}
use decline;
