// SPDX-License-Identifier: GPL-2.0

//! `sluice report`: is this recording complete?
//!
//! The file is read twice. The [`survey`] learns which CPU has which trace ID and where the trace
//! lies. The [`audit`] then takes each PERF_RECORD_AUX through OpenCSD on its own, as perf does.

mod audit;
mod counts;
mod event;
mod framing;
mod input;
mod metadata;
mod opencsd;
mod picture;
mod stream;
mod survey;
mod text;
mod timeline;

use std::path::Path;

use anyhow::{ensure, Result};
use serde::Serialize;

pub use counts::Counts;
pub use input::is_recording;
pub use picture::Picture;

#[derive(Serialize)]
pub struct Report {
    pub file: String,
    pub complete: bool,
    /// Recorded with `-S`, so that only the trace which the snapshots kept is judged.
    pub snapshot: bool,
    /// Recorded to a pipe, which perf cannot decode.
    pub pipe: bool,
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
    pub fn of(path: &Path) -> Result<Self> {
        let input = input::Input::open(path)?;
        let survey = survey::Survey::of(&input)?;
        let (cpus, timeline) = audit::run(&input, &survey)?;
        let mut total = Counts::default();
        cpus.values().for_each(|counts| total.add(counts));
        ensure!(
            total.bytes > 0 || total.shows_loss(),
            "the recording holds no trace: nothing ran that the event's filters let through, \
             or no snapshot was taken"
        );
        let cpus = cpus.into_iter().map(|(cpu, counts)| Cpu { cpu, counts });
        Ok(Self {
            file: path.display().to_string(),
            complete: !total.shows_loss(),
            snapshot: survey.snapshot,
            pipe: input.is_pipe,
            total,
            cpus: cpus.collect(),
            timeline,
        })
    }
}
