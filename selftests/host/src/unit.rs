// SPDX-License-Identifier: GPL-2.0

//! A module of tests for each module of the logic that works alone.

mod budget;
mod cti;
mod record;
mod ring;
mod settings;
mod snapshot;
mod stats;
mod sysfs_capture;
mod tmc;
mod trbe;
mod user_page;
mod watcher;
