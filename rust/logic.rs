// SPDX-License-Identifier: GPL-2.0

//! Every decision that the driver takes.
//!
//! This module uses `core` only. It neither allocates nor panics, and reaches the hardware and
//! the kernel through the traits in [`port`], so the host tests run it unchanged.
//!
//! # Vocabulary
//!
//! - *Source*: the trace unit of one CPU, while a perf event has it enabled.
//! - *Ring*: the AUX area of that event. Its *room* is what the reader has left free.
//! - *Capture*: what the sink writes to one buffer, or one window of a ring, between a start and a stop.
//!   Every source sends a sync at its beginning, so it decodes alone.
//! - *Record*: a capture once it is in a ring, with its `PERF_RECORD_AUX`.
//! - *Hold*: putting a traced task to sleep before its next user instruction.

#![forbid(unsafe_code)]

pub(crate) mod collector;
pub(crate) mod cti;
pub(crate) mod drain;
pub(crate) mod etr;
pub(crate) mod flow;
pub(crate) mod overload;
pub(crate) mod pace;
pub(crate) mod port;
pub(crate) mod record;
pub(crate) mod ring;
pub(crate) mod stall;
pub(crate) mod stats;
pub(crate) mod trbe;
