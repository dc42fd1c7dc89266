// SPDX-License-Identifier: GPL-2.0

//! Copies everything from the rings to the file, as `perf record` does.

use anyhow::Result;
use sluice_trace::file::{Aux, Event, Record, Writer};

use super::output::{progress, Output, PERIOD};
use super::session::{Cpu, Session};
use super::Stop;

/// The ring is freed in such pieces, so that the throttle sees progress on a slow disk.
const PIECE: u64 = 256 << 10;

pub fn record(session: &Session, known: Vec<Record>, stop: &Stop, output: &Output) -> Result<()> {
    let (mut writer, progress) = (output.create(session.header())?, progress()?);
    known.iter().try_for_each(|record| writer.record(record))?;
    loop {
        let is_last = stop.wait(Some(PERIOD))?.is_some();
        if is_last {
            session.stop()?;
        }
        let before = writer.size();
        for (&number, cpu) in &session.cpus {
            let is_truncated = copy_records(cpu, &mut writer)?;
            progress.inc(copy_trace(number, cpu, &mut writer)?);
            if is_truncated && !is_last {
                cpu.enable()?;
            }
        }
        if writer.size() > before {
            writer.end_round()?;
        }
        if is_last {
            return Ok(writer.finish(session.lost()?)?);
        }
    }
}

/// Returns whether a full ring has disabled an event.
fn copy_records(cpu: &Cpu, writer: &mut Writer) -> Result<bool> {
    let mut is_truncated = false;
    for record in cpu.ring.take_records() {
        is_truncated |= matches!(record.event()?, Some(Event::Aux(aux)) if aux.has(Aux::TRUNCATED));
        writer.record(&record)?;
    }
    Ok(is_truncated)
}

/// Returns how much there was.
fn copy_trace(number: u32, Cpu { ring, .. }: &Cpu, writer: &mut Writer) -> Result<u64> {
    let (tail, head) = (ring.tail(), ring.head());
    let take = |start: u64| {
        let piece = ring.trace(start, PIECE.min(head - start));
        ring.free(start + piece.len() as u64);
        piece
    };
    if head > tail {
        let pieces = (tail..head).step_by(PIECE as usize).map(take);
        writer.trace(number, tail, head - tail, pieces)?;
    }
    Ok(head - tail)
}
