// SPDX-License-Identifier: GPL-2.0

//! A module of tests for each module of the logic that works alone.

mod cti;
mod etr;
mod flow;
mod overload;
mod pace;
mod record;
mod ring;
mod stall;
mod standalone;
mod stats;
mod trbe;
