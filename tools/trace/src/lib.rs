// SPDX-License-Identifier: GPL-2.0

//! Reads and decodes perf's recordings of CoreSight trace. See Documentation/decoder.md.
//!
//! | Module | Job |
//! |---|---|
//! | [`file`](mod@file) | The records of a perf.data file |
//! | [`code`] | The programs and libraries that ran |
//! | [`etm`] | From ETMv4 and ETE trace to the instructions that ran |
//! | [`flow`] | A whole recording, in parallel, as each thread's calls |
//! | [`live`] | Events and their rings, for a program that records by itself |
//! | [`opencsd`] | The packets as perf's own decoder sees them |

pub mod code;
pub mod etm;
pub mod file;
pub mod flow;
pub mod live;
pub mod opencsd;
