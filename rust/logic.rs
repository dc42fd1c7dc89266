// SPDX-License-Identifier: GPL-2.0

//! Every decision that the driver takes.
//!
//! This module uses `core` only. It neither allocates nor panics, and reaches the kernel through
//! [`primitives`] and the hardware through [`hw::port`], so the host tests run it unchanged.
//! Start reading at [`stream`]. `Documentation/design.md` has the vocabulary and the diagrams.

#![forbid(unsafe_code)]

pub(crate) mod budget;
pub(crate) mod chunk;
pub(crate) mod context;
pub(crate) mod etr;
pub(crate) mod hw;
pub(crate) mod in_place;
pub(crate) mod irq;
pub(crate) mod output;
pub(crate) mod primitives;
pub(crate) mod record;
pub(crate) mod ring;
pub(crate) mod session;
pub(crate) mod settings;
pub(crate) mod sink;
pub(crate) mod stats;
pub(crate) mod stream;
pub(crate) mod sysfs_capture;
pub(crate) mod throttle;
pub(crate) mod time;
pub(crate) mod timer;
pub(crate) mod trbe;
pub(crate) mod user_page;
pub(crate) mod watcher;
