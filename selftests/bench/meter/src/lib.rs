// SPDX-License-Identifier: GPL-2.0

//! Follows the blocks that an arm64 Linux guest executes, and says what ran on whose behalf.
//! Documentation/benchmark.md defines what is counted.

mod block;
mod counts;
mod meter;
mod symbols;
mod task;

pub use block::Block;
pub use counts::{Cost, Counts, Pauses, Profile};
pub use meter::{Meter, Register};
pub use symbols::Symbols;

/// How the guest talks to the plugin: by files in a directory that both see, and by two
/// unallocated `HINT` instructions, which a CPU ignores.
pub mod protocol {
    /// Starts counting from zero.
    pub const START_HINT: u32 = 126;
    /// Stops, and has the counts written.
    pub const STOP_HINT: u32 = 127;
    /// A copy of `/proc/kallsyms`, read at the first start.
    pub const SYMBOLS_FILE: &str = "kallsyms";
    /// [`Counts`](crate::Counts), as JSON.
    pub const COUNTS_FILE: &str = "counts.json";
}
