// SPDX-License-Identifier: GPL-2.0

//! Where records are cut, and how large they get.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use anyhow::{ensure, Result};
use sluice_check::compare::Verdict;
use sluice_check::records::Records;

use super::{Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::raw;
use crate::record::Perf;
use crate::rig::Rig;
use crate::workload::Workload;
use crate::{KIB, MIB};

const FRAME: usize = 16;
const ETR_BUFFER: u64 = 2 * MIB;
/// The byte that changes a frame's trace ID to the null one.
const NULL_ID: u8 = 0x01;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("records.cut_anywhere", cut_anywhere),
        Test::new("records.decode_alone.shared", |rig| {
            decode_alone(rig, 4, "")
        }),
        Test::new("records.decode_alone.per_thread", |rig| {
            skip_unless(!rig.sink.is_per_cpu(), "perf cannot follow it over TRBEs")?;
            decode_alone(rig, 1, "--per-thread")
        }),
        Test::new("records.bounded", bounded),
    ]
}

/// How many bytes of trace are in the last frame that has any.
fn bytes_in_last_frame(record: &[u8]) -> Option<usize> {
    let frame = record
        .rchunks_exact(FRAME)
        .find(|frame| frame[0] != NULL_ID || frame[FRAME - 1] & 1 != 0)?;
    let slot = (0..FRAME / 2).find(|slot| frame[2 * slot] == NULL_ID);
    // A set bit in the last byte gives the byte after an ID to the old source.
    let late = |slot| usize::from((frame[FRAME - 1] >> slot) & 1);
    Some(slot.map_or(FRAME - 1, |slot| 2 * slot + late(slot)))
}

/// The timer cuts the walk wherever it happens to be, so enough records end at every offset.
fn cut_anywhere(rig: &Rig) -> Result<()> {
    let possible = FRAME - usize::from(!rig.sink.is_per_cpu());
    let mut ends = BTreeSet::new();
    for _ in 0..4 {
        ends.extend(ends_in_complete_recording(rig)?);
        if ends.len() == possible {
            return Ok(());
        }
    }
    anyhow::bail!("some offset was never tried")
}

fn ends_in_complete_recording(rig: &Rig) -> Result<BTreeSet<usize>> {
    // In the smaller ring, a slow kernel's late ticks spoil most records.
    let ring = match rig.options.slow_kernel {
        true => SMALL_RING,
        false => SMALL_RING / 2,
    };
    let perf = Perf {
        cpu: Some(rig.cpus[0]),
        // perf cannot decode a child that starts on perf's TRBE and moves to another.
        attach: rig.sink.is_per_cpu(),
        ..Perf::with_ring(ring).options("--per-thread")
    };
    let recording = perf.start(rig, &Workload::of(48 * ring).on(&[rig.last_cpu()]))?;
    recording.open_gate()?;
    let finished = recording.finish()?;
    let file = fs::read(&finished.data)?;
    let end: fn(&[u8]) -> _ = match rig.sink.is_per_cpu() {
        true => |record| Some(record.len() % FRAME),
        false => bytes_in_last_frame,
    };
    let records = raw::records_in_file(&file)?;
    let ends: BTreeSet<_> = records.iter().filter_map(|record| end(record)).collect();
    note(format!("{} records end at {ends:?}", records.len()));
    finished.check(&[])?.expect_complete()?;
    Ok(ends)
}

/// Every other record is emptied, and then the rest instead. No record needs its neighbour if the
/// two decodes add up to the whole.
fn decode_alone(rig: &Rig, walkers: u64, options: &str) -> Result<()> {
    rig.need_cpus(2)?;
    let workload = Workload::of(6 * SMALL_RING).walkers(walkers).rounds(8);
    let perf = Perf::with_ring(SMALL_RING).options(options);
    let recording = perf.start(rig, &workload.with("--migrate"))?;
    recording.open_gate()?;
    let finished = recording.finish()?;
    let records = Records::read(&finished.data)?;

    let mut missing = 0;
    for emptied in 0..2 {
        let half = rig.new_file("data");
        let edited = records.edited_copy(|index, record| {
            if index % 2 == emptied {
                record.size = 0;
            }
        })?;
        fs::copy(edited, &half)?;
        let report = rig.check(&half, &finished.watch.output, &[])?;
        note(format!("one half decodes {}", report.percent()));
        ensure!(report.decoded.verdict() == Verdict::Gaps, "{report}");
        missing += report.decoded.sum(|walker| walker.missing());
    }
    let outcome = finished.check(&[])?;
    outcome.expect_complete()?;
    let executed = outcome.report.decoded.sum(|walker| walker.executed);
    ensure!(
        missing == executed,
        "the halves lack {missing} of {executed} instructions between them"
    );
    Ok(())
}

/// A record is copied with interrupts off, which a task on that CPU feels as one slow round.
fn longest_interruption(rig: &Rig, ring: u64) -> Result<(u64, Duration)> {
    let perf = Perf {
        cpu: Some(rig.cpus[0]),
        ..Perf::with_ring(ring).options("--per-thread")
    };
    let workload = Workload::of(12 * MIB).rounds(1024).on(&[rig.last_cpu()]);
    // A hold would count as an interruption.
    let _throttle = rig.sink.set_flow("throttle", 0)?;
    let recording = perf.start(rig, &workload)?;
    recording.open_gate()?;
    let finished = recording.finish()?;
    let records = Records::read(&finished.data)?;
    let largest = records.list.iter().map(|record| record.size).max();
    let longest = finished.watch.manifest()?.walkers[0].longest_round_ns;
    let (largest, longest) = (largest.unwrap_or(0), Duration::from_nanos(longest));
    note(format!(
        "a ring of {} MiB: records of up to {} KiB, rounds of up to {longest:?}",
        ring / MIB,
        largest / KIB
    ));
    Ok((largest, longest))
}

fn bounded(rig: &Rig) -> Result<()> {
    rig.need_cpus(2)?;
    let (_, usual_time) = longest_interruption(rig, 4 * MIB)?;
    let (largest, longest) = longest_interruption(rig, 256 * MIB)?;
    ensure!(largest > 0, "there is no trace");
    ensure!(
        largest <= ETR_BUFFER || rig.sink.is_per_cpu(),
        "a record grows with the ring"
    );
    ensure!(
        longest < rig.time_bound(usual_time * 3 / 2),
        "the interruption grows with the ring"
    );
    Ok(())
}
