// SPDX-License-Identifier: GPL-2.0

//! Reads perf.data: plain, compressed or in pipe mode, from perf or from simpleperf.
//!
//! Open an [`Input`], and [`walk`] its records. [`Rings`] then finds the trace of each.
//! A [`Writer`] makes such a file.

mod event;
pub mod features;
mod framing;
mod input;
mod layout;
pub mod limits;
mod metadata;
mod order;
mod record;
mod rings;
mod writer;

pub use event::{Aux, Chunk, Event, Mapping, Name, Origin, Ring, Task, TimeConversion};
pub use framing::walk;
pub use input::{is_recording, Input};
pub use metadata::{Metadata, Source, ThreadIds, Unit};
pub use order::Sorter;
pub use record::Record;
pub use rings::Rings;
pub use writer::{Header, Writer};
