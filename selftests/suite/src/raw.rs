// SPDX-License-Identifier: GPL-2.0

//! Takes trace out of perf's output, and judges trace that came without any by putting it in.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use sluice_check::compare::{Coverage, Verdict};
use sluice_check::records::{COLLISION, PARTIAL, TRUNCATED};

use crate::ktap::note;
use crate::record::Perf;
use crate::rig::Rig;
use crate::workload::{Watch, Workload};
use crate::{KIB, MIB};

const SAMPLE: u32 = 9;
const AUX: u32 = 11;
const AUXTRACE: u32 = 71;
/// An event whose body perf ignores.
const FINISHED_INIT: u32 = 82;
const HEADER_SIZE: usize = 8;
const PIPE_HEADER_SIZE: usize = 16;

fn word(file: &[u8], at: usize) -> Result<usize> {
    let bytes = file.get(at..at + 8).context("perf's output is cut short")?;
    Ok(usize::from_le_bytes(bytes.try_into()?))
}

/// Where the trace is in perf's output.
#[derive(Default)]
struct Index {
    /// The body of each PERF_RECORD_AUX: its offset in the ring, its size and its flags.
    records: Vec<usize>,
    /// Each piece of the ring that perf copied: its offset there, and its place in the file.
    copies: Vec<(usize, Range<usize>)>,
    /// The header of each sample of another event.
    samples: Vec<usize>,
}

impl Index {
    fn of(file: &[u8], events: Range<usize>) -> Result<Self> {
        let (mut index, mut at) = (Self::default(), events.start);
        while at < events.end {
            let header = word(file, at)?;
            let (body, size) = (at + HEADER_SIZE, header >> 48);
            ensure!(size >= HEADER_SIZE, "corrupt event at byte {at}");
            at += size;
            match header as u32 {
                SAMPLE => index.samples.push(body - HEADER_SIZE),
                AUX => index.records.push(body),
                AUXTRACE => {
                    let end = at + word(file, body)?;
                    index.copies.push((word(file, body + 8)?, at..end));
                    at = end;
                }
                _ => {}
            }
        }
        ensure!(at <= file.len(), "perf's output is cut short");
        Ok(index)
    }

    fn unflagged_records<'a>(&self, output: &'a [u8]) -> Result<Vec<&'a [u8]>> {
        let mut records = Vec::new();
        for &record in &self.records {
            let (offset, size) = (word(output, record)?, word(output, record + 8)?);
            let flags = word(output, record + 16)? as u64 & (TRUNCATED | PARTIAL | COLLISION);
            if flags != 0 {
                continue;
            }
            // A copy is padded, so only the last that starts early enough is the right one.
            let mut copies = self.copies.iter().rev();
            let bytes = copies.find(|(start, _)| *start <= offset);
            let bytes =
                bytes.and_then(|(start, at)| output[at.clone()].get(offset - start..)?.get(..size));
            records.push(bytes.context("a record's bytes are not in perf's output")?);
        }
        Ok(records)
    }

    fn of_file(file: &[u8]) -> Result<Self> {
        let (start, size) = (word(file, 40)?, word(file, 48)?);
        Self::of(file, start..start + size)
    }
}

/// Leaves a recording with nothing but its trace to make samples from.
pub fn blank_samples(data: &Path) -> Result<()> {
    let mut file = fs::read(data)?;
    for header in Index::of_file(&file)?.samples {
        file[header..][..4].copy_from_slice(&FINISHED_INIT.to_le_bytes());
    }
    Ok(fs::write(data, file)?)
}

/// The records without a flag, of a recording of one thread.
pub fn records_in_file(file: &[u8]) -> Result<Vec<&[u8]>> {
    Index::of_file(file)?.unflagged_records(file)
}

/// The records of a recording of one thread in pipe mode, joined. None may have a flag.
pub fn trace_in_pipe(pipe: &[u8]) -> Result<Vec<u8>> {
    ensure!(word(pipe, 8)? == PIPE_HEADER_SIZE, "not in pipe mode");
    let index = Index::of(pipe, PIPE_HEADER_SIZE..pipe.len())?;
    let records = index.unflagged_records(pipe)?;
    ensure!(records.len() == index.records.len(), "a record has a flag");
    Ok(records.concat())
}

/// A recording of the workload on one CPU, whose own trace is there to be replaced.
pub struct Carrier {
    data: PathBuf,
    tid: i32,
}

impl Carrier {
    /// It can carry `bytes` of that CPU's trace, without context IDs.
    pub fn new(rig: &Rig, cpu: usize, bytes: u64) -> Result<Self> {
        let perf = Perf {
            cpu: Some(cpu),
            ..Perf::with_ring(16 * MIB).options("--per-thread")
        };
        let recording = perf.start(rig, &Workload::of(2 * bytes + 64 * KIB))?;
        recording.open_gate()?;
        let finished = recording.finish()?;
        Ok(Self {
            tid: finished.watch.manifest()?.walkers[0].tid,
            data: finished.data,
        })
    }

    /// Decodes `trace` as that of the one walker that `watch` saw. It must invent nothing.
    pub fn decode(&self, rig: &Rig, trace: &[u8], watch: &Watch) -> Result<Coverage> {
        let (data, manifest) = (rig.new_file("data"), rig.new_file("manifest"));
        fs::write(&data, self.carrying(trace)?)?;
        let tids = [watch.manifest()?.walkers[0].tid, self.tid];
        let [walker, carrier] = tids.map(|tid| format!("\"tid\":{tid},"));
        let text = fs::read_to_string(&watch.output)?;
        fs::write(&manifest, text.replace(&walker, &carrier))?;

        let mut report = rig.check(&data, &manifest, &[])?;
        note(&report);
        ensure!(
            report.decoded.verdict() != Verdict::Invented,
            "perf decodes what did not run"
        );
        Ok(report.decoded.walkers.remove(0))
    }

    fn carrying(&self, trace: &[u8]) -> Result<Vec<u8>> {
        let mut file = fs::read(&self.data)?;
        let index = Index::of_file(&file)?;
        let room = index.copies.iter().find(|(_, at)| at.len() >= trace.len());
        let (offset, at) = room.context("there is more trace than the workload makes")?;
        file[at.start..][..trace.len()].copy_from_slice(trace);
        for (later, &record) in index.records.iter().rev().enumerate() {
            let size = if later == 0 { trace.len() } else { 0 };
            let words = [*offset, size].map(usize::to_le_bytes);
            file[record..][..16].copy_from_slice(words.as_flattened());
        }
        Ok(file)
    }
}
