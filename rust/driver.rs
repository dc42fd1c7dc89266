// SPDX-License-Identifier: GPL-2.0

//! Joins the logic to the kernel: probing, sysfs and the callbacks. It decides nothing about trace.

#![forbid(unsafe_code)]

pub(crate) mod conflicts;
mod cpu;
pub(crate) mod etr;
mod session;
pub(crate) mod shared;
mod shared_head;
mod sink;
mod streams;
pub(crate) mod trbe;
mod watcher;
