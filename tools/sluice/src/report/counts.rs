// SPDX-License-Identifier: GPL-2.0

//! What is counted, and which counts mean loss.

use serde::Serialize;

const LOSS: bool = true;

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident $(=> $loss:ident)?,)*) => {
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

            /// The name of each count that shows loss.
            pub fn losses(&self) -> impl Iterator<Item = &'static str> {
                [$($((self.$name > 0 && $loss).then_some(stringify!($name)),)?)*]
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
    truncated_records => LOSS,
    partial_records => LOSS,
    collision_records => LOSS,
    skipped_bytes => LOSS,
    unmatched_bytes => LOSS,
    bad_packets => LOSS,
    overflows => LOSS,
    lost_records => LOSS,
    timestamps,
    repeated_timestamps,
    backward_timestamps => LOSS,
    /// Times that a task came to a CPU which has no path to the sink.
    unreachable_starts => LOSS,
    /// Times that a source started, and of whose trace the file has not even the sync.
    missing_starts => LOSS,
    snapshot_holes => LOSS,
}

impl Counts {
    /// Whether these are of a CPU whose trace unit has never started. The kernel then writes an
    /// empty `TRUNCATED` record.
    pub fn is_refused(&self) -> bool {
        self.records > 0
            && self.truncated_records == self.records
            && self.bytes == 0
            && self.source_bytes == 0
    }

    pub fn shows_loss(&self) -> bool {
        self.losses().next().is_some()
    }
}
