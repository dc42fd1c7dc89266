// SPDX-License-Identifier: GPL-2.0

//! What the user is told of a recording that has been written.

use std::fmt::{self, Display};

use indicatif::BinaryBytes;
use serde::Serialize;

use super::budget::Windows;
use super::crash::Crash;
use super::last::Flight;
use crate::report::{duration, Report, Text};

#[derive(Default, Serialize)]
pub struct Summary {
    pub(super) report: Option<Report>,
    /// Summed over the threads.
    pub(super) held_us: u64,
    #[serde(rename = "last")]
    pub(super) flight: Option<Flight>,
    pub(super) windows: Option<Windows>,
    pub(super) crash: Option<Crash>,
    #[serde(skip)]
    pub(super) has_trigger: bool,
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(report) = &self.report {
            let verbose = false;
            Text { report, verbose }.without_counts(f)?;
        }
        if let Some(Windows { traced, kept }) = self.windows {
            writeln!(
                f,
                "It keeps {kept} of {traced} windows, from all of the run."
            )?;
        }
        match (&self.flight, self.held_us) {
            (None, 0) => writeln!(f, "The program was never held.")?,
            (None, time) => writeln!(
                f,
                "The program's threads were held for {} in all.",
                duration(time * 1000)
            )?,
            (Some(flight), _) => self.describe(flight, f)?,
        }
        self.crash.iter().try_for_each(|crash| write!(f, "{crash}"))
    }
}

impl Summary {
    fn describe(&self, flight: &Flight, f: &mut fmt::Formatter) -> fmt::Result {
        match flight.caller {
            Some(tid) => writeln!(f, "It ends with the call by thread {tid}.")?,
            None if self.has_trigger => writeln!(
                f,
                "No call of the function was seen. That is watched only until an exec, so put any \
                 wrapper before `sluice`."
            )?,
            None => {}
        }
        if flight.short {
            writeln!(
                f,
                "Only {} of the {} are left, and maybe not the event itself: the rings of {} were \
                 overwritten before they stopped. Raise `ulimit -l`, or record as root.",
                BinaryBytes(flight.kept_bytes),
                BinaryBytes(flight.asked_bytes),
                BinaryBytes(flight.ring_bytes)
            )?;
        }
        if flight.may_have_holes {
            writeln!(
                f,
                "A thread that moved between ETRs may have a hole near either end. To rule that \
                 out, keep the program on the CPUs of one with taskset."
            )?;
        }
        if flight.old_lost_records > 0 {
            writeln!(
                f,
                "The recorder once fell behind by {} records, which may have named code or held \
                 the event. As root it does not wait for a CPU.",
                flight.old_lost_records
            )?;
        }
        Ok(())
    }
}
