// SPDX-License-Identifier: GPL-2.0

//! `sluice status`.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::Serialize;

use super::findings::{self, Finding, Severity, User};
use super::{Sink, Sysfs};

#[derive(Serialize)]
pub struct Status {
    pub sinks: Vec<Sink>,
    /// The worst first.
    pub findings: Vec<Finding>,
}

impl Status {
    pub fn of(sysfs: &Sysfs, user: &User) -> Self {
        let sinks = Sink::all(sysfs);
        let findings = findings::all(sysfs, &sinks, user);
        Self { sinks, findings }
    }

    pub fn is_good(&self) -> bool {
        self.findings
            .iter()
            .all(|finding| finding.severity == Severity::Note)
    }
}

/// Writes `name=value` for each, in lines that fit a terminal.
fn numbers(f: &mut fmt::Formatter<'_>, numbers: &BTreeMap<String, u64>) -> fmt::Result {
    let pairs: Vec<_> = numbers
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    pairs
        .chunks(4)
        .try_for_each(|line| writeln!(f, "  {}", line.join(" ")))
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for sink in &self.sinks {
            writeln!(f, "{sink}")?;
            numbers(f, &sink.flow)?;
            numbers(f, &sink.stats)?;
        }
        for (index, finding) in self.findings.iter().enumerate() {
            let gap = if index > 0 || !self.sinks.is_empty() {
                "\n"
            } else {
                ""
            };
            write!(f, "{gap}{finding}")?;
        }
        if self.is_good() {
            writeln!(f, "\nFound nothing that would stop or degrade a recording.")?;
        }
        Ok(())
    }
}
