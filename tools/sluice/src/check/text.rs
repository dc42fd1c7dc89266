// SPDX-License-Identifier: GPL-2.0

//! The result of the check, for a person.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::trials::{Outcome, SinkCheck};
use super::Check;

impl Display for SinkCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.pass { "passed" } else { "FAILED" };
        let (mode, exact) = (self.mode.as_deref().unwrap_or("no"), self.exact_bytes >> 10);
        writeln!(
            f,
            "{}, {mode} mode: {verdict}, with {exact} KiB of exact trace",
            self.name
        )?;
        for (outcome, label) in [
            (Outcome::Pass, "works"),
            (Outcome::Fail, "fails"),
            (Outcome::Untried, "not tried"),
        ] {
            let ids = self.assumptions.iter().filter(|each| *each.1 == outcome);
            let ids: Vec<_> = ids.map(|each| *each.0).collect();
            if !ids.is_empty() {
                writeln!(f, "  {label}: {}", ids.join(", "))?;
            }
        }
        let Some(measures) = &self.measures else {
            return Ok(());
        };
        writeln!(
            f,
            "  a program full of branches takes {:.2} times as long, with {} more interrupts a second",
            measures.slowdown, measures.interrupts_per_second
        )?;
        let fit = match measures.default_timestamps_overflow {
            true => "overflow",
            false => "fit",
        };
        let peak = measures.peak_rate_mbps;
        writeln!(
            f,
            "  one CPU sends up to {peak} MB/s, and perf's default timestamps {fit}"
        )
    }
}

impl Check {
    /// One udev rule for each set of sinks that needs the same settings.
    fn write_rules(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rules: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for sink in self.sinks.iter().filter(|sink| !sink.settings.is_empty()) {
            rules.entry(&sink.settings).or_default().push(&sink.name);
        }
        if rules.is_empty() {
            return writeln!(f, "No setting needs to change.");
        }
        writeln!(
            f,
            "Put these settings in /etc/udev/rules.d/90-sluice.rules, and reboot:"
        )?;
        for (settings, sinks) in rules {
            let sinks = sinks.join("|");
            write!(
                f,
                r#"  ACTION=="add", SUBSYSTEM=="coresight", KERNEL=="{sinks}", TEST=="flow""#
            )?;
            for (name, value) in settings {
                write!(f, r#", ATTR{{flow/{name}}}="{value}""#)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for sink in &self.sinks {
            writeln!(f, "{sink}")?;
        }
        for finding in &self.findings {
            writeln!(f, "{finding}")?;
        }
        match (self.pass, self.sinks.is_empty()) {
            (true, _) => writeln!(f, "PASS: Sluice works on this board.")?,
            (false, true) => writeln!(f, "FAIL: no sink could be checked.")?,
            (false, false) => writeln!(f, "FAIL: recordings on this board may lose trace.")?,
        }
        if let Some(command) = &self.command {
            self.write_rules(f)?;
            writeln!(f, "Record with:\n  {command}")?;
        }
        Ok(())
    }
}
