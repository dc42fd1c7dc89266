// SPDX-License-Identifier: GPL-2.0

//! What is counted, and which counts mean loss.

use serde::Serialize;

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident $(=> $loss:literal)?,)*) => {
        /// The names are those of the JSON.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        pub struct Counts {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counts {
            pub fn add(&mut self, other: &Self) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
            }

            /// Each count's name and value.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }

            /// The name and meaning of each count that shows loss.
            pub fn losses(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
                [$($((self.$name > 0).then_some((stringify!($name), $loss)),)?)*]
                    .into_iter()
                    .flatten()
            }
        }
    };
}

counts! {
    /// In the records that a CPU committed, whichever CPUs they trace.
    bytes,
    /// From a CPU's own trace unit, in whichever records, without the sink's framing.
    source_bytes,
    records,
    unflagged_records,
    truncated_records => "a ring was full, or the stock driver's buffer wrapped",
    partial_records => "the sink lost trace at the edge of a record",
    collision_records => "the sink stopped taking trace while the program ran on",
    skipped_bytes => "the decoder will skip trace that no sync precedes in its record",
    unmatched_bytes => "trace without its record, or a record without its trace, is not decoded",
    bad_packets => "the trace is corrupt",
    overflows => "a trace unit's own FIFO overflowed: trace less, or without timestamps",
    lost_records => "perf's data ring overflowed: enlarge it with -m",
    timestamps,
    repeated_timestamps,
    backward_timestamps => "a CPU's trace is out of order, or its clock is broken",
}

impl Counts {
    pub fn shows_loss(&self) -> bool {
        self.losses().next().is_some()
    }
}
