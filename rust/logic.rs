// SPDX-License-Identifier: GPL-2.0

//! Every decision that the driver takes.
//!
//! This module uses `core` only. It neither allocates nor panics, and reaches the kernel through
//! [`primitives`] and the hardware through [`hw::port`], so the host tests run it unchanged.
//! Start reading at [`stream`]. `Documentation/design.md` has the diagrams.
//!
//! # Vocabulary
//!
//! - *Source*: the trace unit of one CPU.
//! - *Ring*: the AUX area of a perf event. Its *room* is what the reader has left free.
//! - *Stream*: one CPU's trace, from the start of its event to the stop.
//! - *Chunk*: what a sink writes between a start and a stop. Every source sends a sync at its
//!   beginning, so it decodes alone. Until it ends, its bytes are *pending*.
//! - *Switch*: ending one chunk and starting the next.
//! - *Record*: a chunk once it is in a ring, with its `PERF_RECORD_AUX`.
//! - *Throttle*: putting a traced task to sleep before its next user instruction.
//! - *Session*: the rings that one process has mapped.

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
