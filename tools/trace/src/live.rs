// SPDX-License-Identifier: GPL-2.0

//! Takes trace from the running kernel, without perf.
//!
//! The [`Pmu`] makes the [`Attributes`] of an [`Event`], whose [`Ring`] gives records and their
//! trace. [`Sources`] parts that trace by CPU. [`Coverage`] does all of this for a fuzzer.

mod coverage;
mod event;
mod maps;
mod pmu;
mod ring;
mod sources;

pub use coverage::{Code, Coverage, Run};
pub use event::{Attributes, Event};
pub use maps::mappings;
pub use pmu::{Pmu, Terms};
pub use ring::Ring;
pub use sources::Sources;
