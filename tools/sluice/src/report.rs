// SPDX-License-Identifier: GPL-2.0

//! `sluice report`: is this recording complete, and will perf decode it rightly?
//!
//! The file is read twice. The [`survey`] learns which CPU has which trace ID, where the trace lies
//! and which tasks there were. The [`audit`] then takes each PERF_RECORD_AUX through OpenCSD on its
//! own, as perf does. The [`findings`] follow from the two.

mod allowance;
mod audit;
mod command;
mod counts;
mod findings;
mod holes;
mod map;
mod picture;
mod stream;
mod survey;
mod tasks;
mod text;
mod threads;
mod ties;
mod timeline;

use std::path::Path;

use anyhow::{ensure, Result};
use serde::Serialize;
use sluice_trace::file::Input;

pub use allowance::Allowance;
pub use counts::Counts;
pub use findings::{Finding, Severity};
pub use picture::Picture;
pub(crate) use stream::Stream;
pub(crate) use text::duration;
pub use text::{printable, Text};

#[derive(Serialize)]
pub struct Report {
    pub file: String,
    pub complete: bool,
    /// Recorded with `-S`, so that only the trace which the snapshots kept is judged.
    pub snapshot: bool,
    /// Recorded to a pipe, which perf cannot decode.
    pub pipe: bool,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// From the first start of a source to the last record, if the records have times.
    pub duration_ns: Option<u64>,
    /// The part of that which a snapshot recording kept.
    pub kept_ns: Option<u64>,
    pub threads: usize,
    pub total: Counts,
    pub cpus: Vec<Cpu>,
    #[serde(skip)]
    timeline: timeline::Timeline,
}

#[derive(Debug, Serialize)]
pub struct Cpu {
    pub cpu: u32,
    #[serde(flatten)]
    pub counts: Counts,
}

impl Report {
    /// Its cures ask for no more memory than `allowance`.
    pub fn of(path: &Path, allowance: Allowance) -> Result<Self> {
        let input = Input::open(path)?;
        let survey = survey::Survey::of(&input)?;
        let audit = audit::run(&input, &survey)?;
        ensure!(
            audit.threads.has_code() || audit.total.shows_loss() || audit.is_unreadable,
            "the recording holds no trace of any instruction: nothing ran that the event's filters \
             let through, or no snapshot was taken"
        );
        let findings = findings::all(&input, &survey, &audit, allowance);
        let cpus = audit.cpus.iter().map(|(&cpu, &counts)| Cpu { cpu, counts });
        Ok(Self {
            file: path.display().to_string(),
            complete: !audit.total.shows_loss(),
            snapshot: survey.snapshot,
            pipe: input.is_pipe,
            findings,
            duration_ns: survey.axis.duration(),
            kept_ns: (survey.axis.duration().filter(|_| survey.snapshot)).map(|_| audit.kept_ns),
            threads: audit.threads.count(&survey.tasks),
            total: audit.total,
            cpus: cpus.collect(),
            timeline: audit.timeline,
        })
    }

    /// Whether stock perf will decode it wrongly or not at all.
    pub fn is_misread(&self) -> bool {
        (self.findings.iter()).any(|finding| finding.severity == Severity::Misread)
    }
}
