// SPDX-License-Identifier: GPL-2.0

//! Estimates of what things cost on a Cortex-A53, where an idle tick on an ETR takes about 7 µs.

use crate::logic::time::Nanos;

/// Each way between the interrupted code and the driver: half an exception, and 1,200 instructions.
pub const ENTRY_OR_EXIT: Nanos = 2_550;

/// The logic, each time that it is called, and each time that it takes a shared lock.
pub const LOGIC: Nanos = 1_000;
pub const LOCKED_SECTION: Nanos = 300;

pub const MMIO_READ: Nanos = 300;
pub const MMIO_WRITE: Nanos = 200;
pub const SYSTEM_REGISTER: Nanos = 20;
pub const BARRIER: Nanos = 100;
pub const IPI: Nanos = 2_000;

/// The cache maintenance and the copy, beyond the tenth of this that they take on any machine.
pub const COPY_PER_KIB: Nanos = 900;

/// What the trace bus or a source's port carries, in bytes per microsecond.
pub const BUS_RATE: u64 = 1_000;
