// SPDX-License-Identifier: GPL-2.0

//! The findings for trace that is missing. Each count that shows loss leads to one.

use super::{amount, list, Case, Severity::Loss};
use crate::report::command::Command;
use crate::report::text::duration;

/// What perf gives a data ring unless it is told otherwise, and an AUX ring.
const DATA_RING: u64 = 512 << 10;
const SMALL_RING: u64 = 128 << 10;
const PRIVILEGED_RING: u64 = 4 << 20;

/// A cure asks for a ring of this size at least, if the user may have that.
const LARGE_RING: u64 = 64 << 20;

impl Case<'_> {
    pub(super) fn losses(&mut self) {
        self.flags();
        let total = self.audit.total;
        if total.overflows > 0 {
            let cause = format!(
                "a trace unit made trace faster than the bus carries it, and overflowed {}",
                amount(total.overflows, "time")
            );
            let command = self
                .command()
                .with_term("cycacc", "")
                .with_term("branch_broadcast", "");
            let command = self.with_fewer_timestamps(command);
            self.lose(
                "source_overflow",
                "overflows",
                cause,
                format!(
                    "ask for less in the trace, and if that is not enough, trace less with \
                     --filter: {command}"
                ),
            );
        }
        if total.lost_records > 0 {
            let cause = format!(
                "perf's data ring had no room for {}, without which trace does not decode",
                amount(total.lost_records, "record")
            );
            self.lose(
                "full_data_ring",
                "lost_records",
                cause,
                self.larger_data_ring(),
            );
        }
        self.damage();
        self.unflagged();
    }

    /// Adds where and when the count `name` shows the loss.
    fn lose(&mut self, id: &'static str, name: &str, cause: String, cure: String) {
        let cpus = self
            .audit
            .cpus
            .iter()
            .filter(|(_, counts)| counts.losses().any(|loss| loss == name));
        let cpus = list("CPU", cpus.map(|(&cpu, _)| cpu));
        let first = self.audit.first_losses.get(name);
        let first = first.map_or(String::new(), |&time| {
            format!(", first by {}", duration(time))
        });
        self.add((id, Loss), format!("{cause} ({cpus}{first})"), cure);
    }

    fn flags(&mut self) {
        let total = self.audit.total;
        let share = |count| format!("{count} of {}", amount(total.records, "record"));
        let refusing = || {
            self.audit
                .cpus
                .iter()
                .filter(|(_, counts)| counts.is_refused())
        };
        let refusals: u64 = refusing().map(|(_, counts)| counts.records).sum();
        if refusals > 0 {
            let cause = format!(
                "the trace units of {} refused to start {}: they lack something that the event \
                 asks for, or are in use through sysfs",
                list("CPU", refusing().map(|(&cpu, _)| cpu)),
                amount(refusals, "time")
            );
            let cure = format!(
                "end any trace through sysfs, and ask for no options: {}",
                self.command().with_term("", "")
            );
            self.add(("refused_start", Loss), cause, cure);
        }
        if total.truncated_records > refusals {
            let cause = format!(
                "a ring or the sink's buffer was full, and trace was lost at {}",
                share(total.truncated_records - refusals)
            );
            self.lose("full_ring", "truncated_records", cause, self.more_room());
        }
        let (name, gaps) = match total.partial_records {
            0 => ("collision_records", total.collision_records),
            partial => ("partial_records", partial),
        };
        if gaps > 0 {
            let cause = format!(
                "the program ran on while the sink took no trace, at {}. Mostly the rings \
                 were full, and `sluice status` names any other cause",
                share(gaps)
            );
            self.lose("gap", name, cause, self.more_room());
        }
    }

    /// What does not decode. That is a finding of its own only if no other explains it.
    fn damage(&mut self) {
        let total = self.audit.total;
        if !self.found.is_empty() {
            return;
        }
        let again = self.with_sluice("if this recurs, have root run `sluice check`. Record again");
        if total.skipped_bytes > 0 {
            let cause = format!(
                "{} of trace follow no sync in their record, so no decoder can read them",
                amount(total.skipped_bytes, "byte")
            );
            self.lose("no_sync", "skipped_bytes", cause, again.clone());
        }
        if total.unmatched_bytes > 0 {
            let cause = format!(
                "{} of trace are in the file without their record, or the other way round",
                amount(total.unmatched_bytes, "byte")
            );
            let command = self.command().in_one_file();
            self.lose(
                "unmatched_trace",
                "unmatched_bytes",
                cause,
                format!("let perf write one whole file: {command}"),
            );
        }
        if total.bad_packets > 0 {
            let cause = format!(
                "the trace has {} that no trace unit sends",
                amount(total.bad_packets, "packet")
            );
            self.lose("corrupt_trace", "bad_packets", cause, again.clone());
        }
        if total.backward_timestamps > 0 {
            let cause = format!(
                "time steps back {} in the trace, which is stale or out of order, or has a \
                 broken clock",
                amount(total.backward_timestamps, "time")
            );
            self.lose("backward_time", "backward_timestamps", cause, again);
        }
    }

    fn unflagged(&mut self) {
        let total = self.audit.total;
        if total.unreachable_starts > 0 {
            let cause = format!(
                "the program came {} to a CPU that has no path to the sink, and ran there untraced",
                amount(total.unreachable_starts, "time")
            );
            let command = self
                .command()
                .with_term("@", "")
                .with_term("sinkid", "")
                .without(&["per-thread"]);
            self.lose(
                "unreachable_cpu",
                "unreachable_starts",
                cause,
                format!("let each CPU use its own sink: {command}"),
            );
        }
        if total.missing_starts > 0 {
            let cause = format!(
                "tracing started {} and delivered nothing, with no flag. The stock ETR \
                 driver drops trace in that way, and so does an ETF that is someone else's \
                 sink. A filter can look the same",
                amount(total.missing_starts, "time")
            );
            self.lose(
                "missing_trace",
                "missing_starts",
                cause,
                self.with_sluice("record again"),
            );
        }
        if total.snapshot_holes > 0 {
            let cause = format!(
                "perf cut each CPU's ring at a place of its own, which left {} inside a snapshot",
                amount(total.snapshot_holes, "hole")
            );
            let cure = match self.audit.raw_cpus.is_empty() {
                true => self.with_sluice("record again"),
                false => format!(
                    "keep the program on one CPU: taskset -c 0 {}",
                    self.command()
                ),
            };
            self.lose("snapshot_hole", "snapshot_holes", cause, cure);
        }
    }

    fn with_sluice(&self, otherwise: &str) -> String {
        match self.audit.is_from_sluice {
            true => format!("{otherwise}: {}", self.command()),
            false => format!(
                "have root run `sluice attach`, and record again: {}",
                self.command()
            ),
        }
    }

    fn rings(&self) -> u64 {
        match self.survey.rings.is_per_thread() {
            true => self.survey.rings.chunks.len() as u64,
            false => self.survey.units.len() as u64,
        }
    }

    /// The sizes of the data ring and the AUX ring. Without `-m`, the second follows from the most
    /// that perf read at once.
    fn ring_sizes(&self) -> [u64; 2] {
        let [data, aux] = self.survey.command.ring_sizes();
        let sizes = self
            .survey
            .rings
            .chunks
            .values()
            .flatten()
            .map(|chunk| chunk.size);
        let least = sizes.max().unwrap_or(0).next_power_of_two();
        let default = match least > SMALL_RING
            && self.allowance.largest(self.rings(), DATA_RING) >= PRIVILEGED_RING
        {
            true => PRIVILEGED_RING,
            false => SMALL_RING,
        };
        [data.unwrap_or(DATA_RING), aux.unwrap_or(default.max(least))]
    }

    fn more_room(&self) -> String {
        let command = self.command();
        if self.audit.is_from_sluice && self.survey.attributes.has_no_throttle {
            return format!(
                "leave the throttle on: {}",
                command.with_term("config1", "")
            );
        }
        let [data, aux] = self.ring_sizes();
        let larger = self
            .allowance
            .largest(self.rings(), data)
            .min(LARGE_RING.max(aux.saturating_mul(4)));
        let (advice, command) = match larger > aux {
            true => (
                "use a larger ring",
                command
                    .clone()
                    .with_ring_sizes([command.ring_sizes()[0], Some(larger)])
                    .to_string(),
            ),
            false => (NO_LARGER, self.with_fewer_timestamps(command.user_only())),
        };
        match self.audit.is_from_sluice {
            true => format!("{advice}: {command}"),
            false => format!("have root run `sluice attach`, and {advice}: {command}"),
        }
    }

    fn with_fewer_timestamps(&self, command: Command) -> String {
        let attributes = self.survey.attributes;
        match (attributes.timestamp_interval, attributes.has_timestamp_bit) {
            // This kernel has all or none. With none, only a program on one CPU decodes in order.
            (0, true) => format!(
                "taskset -c 0 {}",
                command.with_term("timestamp", "timestamp=0")
            ),
            (1..12, _) => command.with_term("timestamp", "timestamp=12").to_string(),
            _ => command.to_string(),
        }
    }

    fn larger_data_ring(&self) -> String {
        let [data, aux] = self.ring_sizes();
        let larger = self
            .allowance
            .largest(self.rings(), aux)
            .min(data.saturating_mul(16).max(8 << 20));
        match larger > data {
            true => format!(
                "use a larger data ring: {}",
                self.command().with_ring_sizes([Some(larger), Some(aux)])
            ),
            false => format!(
                "write fewer records, since you may have no larger ring: {}",
                self.command().with(&["--no-switch-events"])
            ),
        }
    }
}

const NO_LARGER: &str = "make less trace, since you may have no larger ring";
