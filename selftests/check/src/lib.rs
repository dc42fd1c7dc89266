// SPDX-License-Identifier: GPL-2.0

//! Compares what stock `perf script` decodes from a recording with the path that
//! `sluice_workload` executed. The path follows from the workload's manifest alone, so neither
//! the trace hardware nor the driver has a say in it.

pub mod compare;
mod decode;
mod excuse;
mod follow;
pub mod manifest;
pub mod path;
pub mod records;
pub mod report;
pub mod sample;

use std::path::Path;

use anyhow::Result;

use decode::Decoder;
use manifest::Manifest;
use records::Records;
use report::Report;

/// Decodes `recording` and judges it. `program` is a copy of the workload's executable.
/// With `times`, also checks that sample times never decrease on a CPU.
pub fn check(recording: &Path, manifest: &Manifest, program: &Path, times: bool) -> Result<Report> {
    let records = Records::read(recording)?;
    let decoder = Decoder::new(manifest, program, times)?;
    let (decoded, warnings) = decoder.decode(recording)?;
    let decode_alone = |chosen: &[usize]| {
        let part = records.copy_with_only(chosen)?;
        Ok(decoder.decode(part.path())?.0)
    };
    let unflagged_gaps =
        excuse::unflagged_gaps(&decoded, &records.list, &records.sightings, decode_alone)?;
    Ok(Report {
        decoded,
        unflagged_gaps,
        records: records.totals(),
        by_sink: records.by_sink(),
        warnings,
    })
}
