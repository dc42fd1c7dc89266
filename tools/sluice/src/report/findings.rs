// SPDX-License-Identifier: GPL-2.0

//! What is wrong with a recording, and the cure.

mod loss;
mod misread;

use serde::Serialize;
use sluice_trace::file::Input;

use super::allowance::Allowance;
use super::audit::Outcome;
use super::command::Command;
use super::survey::Survey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Trace is missing.
    Loss,
    /// The trace is whole, but stock perf will decode it wrongly or not at all.
    Misread,
    Note,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// For programs. The wording of the cause and the cure may change.
    pub id: &'static str,
    pub severity: Severity,
    pub cause: String,
    /// It ends with a command line, after a colon.
    pub cure: String,
}

/// All that is known of a recording, and the findings so far.
struct Case<'a> {
    input: &'a Input,
    survey: &'a Survey,
    audit: &'a Outcome,
    allowance: Allowance,
    found: Vec<Finding>,
}

impl Case<'_> {
    fn add(&mut self, (id, severity): (&'static str, Severity), cause: String, cure: String) {
        self.found.push(Finding {
            id,
            severity,
            cause,
            cure,
        });
    }

    /// The line that made the recording.
    fn command(&self) -> Command {
        self.survey.command.clone()
    }
}

pub fn all(input: &Input, survey: &Survey, audit: &Outcome, allowance: Allowance) -> Vec<Finding> {
    let mut case = Case {
        input,
        survey,
        audit,
        allowance,
        found: Vec::new(),
    };
    case.losses();
    case.misreadings();
    case.found.sort_by_key(|finding| finding.severity);
    case.found
}

/// As in "1 record" and "2 records".
fn amount(count: u64, unit: &str) -> String {
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

/// As in "CPUs 1, 2 and 3 more".
fn list(unit: &str, numbers: impl Iterator<Item = u32>) -> String {
    const SHOWN: usize = 8;
    let numbers: Vec<_> = numbers.map(|number| number.to_string()).collect();
    match numbers.as_slice() {
        [one] => format!("{unit} {one}"),
        all if all.len() <= SHOWN => format!("{unit}s {}", all.join(", ")),
        all => format!(
            "{unit}s {} and {} more",
            all[..SHOWN].join(", "),
            all.len() - SHOWN
        ),
    }
}
