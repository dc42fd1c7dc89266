// SPDX-License-Identifier: GPL-2.0

//! Register sequences. They know nothing of perf, of rings or of other CPUs.

pub(crate) mod claim;
pub(crate) mod cti;
pub(crate) mod port;
pub(crate) mod tmc;
pub(crate) mod trbe;
