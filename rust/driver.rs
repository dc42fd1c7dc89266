// SPDX-License-Identifier: GPL-2.0

//! Joins the logic to the kernel: probing, locks and callbacks.
//!
//! Lock order, outermost first:
//!
//! 1. [`recorder::Recorder`]'s mutex, in process context only.
//! 2. The scheduler's and perf's own locks, under which perf starts and stops events.
//! 3. [`sink::SinkState`]'s raw lock.
//! 4. A ring's progress, the tickets of the throttle, the table of rings, and timer bases.

#![forbid(unsafe_code)]

mod attrs;
pub(crate) mod etr;
mod hold;
mod ports;
mod recorder;
mod route;
mod sink;
mod watermark;

/// Logs, at a limited rate, why a request was declined. perf shows most failures as `ENOMEM`.
macro_rules! decline {
    ($sink:expr, $($format:tt)*) => {
        if $crate::os::log::ratelimit() {
            kernel::pr_warn!("{}: {}\n", &*$sink.name, kernel::prelude::fmt!($($format)*));
        }
    };
}
use decline;
