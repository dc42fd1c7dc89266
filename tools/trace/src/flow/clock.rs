// SPDX-License-Identifier: GPL-2.0

//! Relates stamps, which put the trace in order, to the times of perf's records.
//!
//! A stamp is a timestamp if the trace has those. Otherwise it is a record's number, and below
//! that a position in its trace.

use anyhow::Result;

use super::index::{Index, Record};
use super::Timing;
use crate::etm::{Deframer, Packet, Packets, FRAME_SIZE};
use crate::file::Input;

const POSITION_BITS: u32 = 32;

/// How many records the rate is fitted to, and how much of each is read.
const SAMPLES: usize = 64;
const SAMPLE_SIZE: u64 = 12 << 10;

/// A timestamp and a time.
type Point = (u64, u64);

pub struct Clock {
    timing: Timing,
    origin: Point,
    /// In nanoseconds.
    tick: f64,
}

impl Clock {
    pub fn of(input: &Input, index: &Index) -> Result<Self> {
        let mut clock = Self {
            timing: if index.has_times {
                Timing::Spread
            } else {
                Timing::None
            },
            origin: (0, 0),
            tick: 1.0,
        };
        // Each record's last timestamp comes a little before its commit.
        let (records, mut points) = (&index.records, Vec::new());
        let samples = records
            .iter()
            .rev()
            .step_by(records.len().div_ceil(SAMPLES));
        for record in samples.filter(|_| index.has_times) {
            let skipped = (record.trace.end - record.trace.start).saturating_sub(SAMPLE_SIZE);
            let last = timestamps(input, index, record, skipped)?.into_iter().max();
            points.extend(last.map(|last| (last, record.times.end)));
        }
        points.sort_unstable();
        let (Some(&earliest), Some(&latest)) = (points.first(), points.last()) else {
            return Ok(clock);
        };

        if let Some(conversion) = index.conversion.filter(|conversion| conversion.shift < 64) {
            let scaled =
                (u128::from(earliest.0) * u128::from(conversion.factor)) >> conversion.shift;
            clock.timing = Timing::Exact;
            clock.origin = (earliest.0, conversion.zero.wrapping_add(scaled as u64));
            clock.tick = conversion.factor as f64 / (1u64 << conversion.shift) as f64;
            return Ok(clock);
        }
        // The first timestamp comes a little after the start, which has to do for a short run.
        let first = timestamps(input, index, &records[0], 0)?.into_iter().min();
        let start = first.map(|first| (first, records[0].times.start));
        let is_short = |start: &Point| start.1 > 0 && earliest.0 > start.0 / 2 + latest.0 / 2;
        let is_whole = !index.is_snapshot && !index.losses.overlap(records[0].times.clone());
        points.splice(..0, start.filter(|start| is_whole && is_short(start)));
        (clock.timing, (clock.origin, clock.tick)) = match fit(&points) {
            Some(line) => (Timing::Fitted, line),
            None => (Timing::Ticks, (latest, 1.0)),
        };
        Ok(clock)
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    pub fn has_timestamps(&self) -> bool {
        matches!(self.timing, Timing::Exact | Timing::Fitted | Timing::Ticks)
    }

    /// By how much a time in the trace may differ from that of a record.
    pub fn error(&self) -> u64 {
        match self.timing {
            Timing::Exact => 0,
            Timing::Fitted => 1_000_000,
            _ => u64::MAX,
        }
    }

    /// The stamp that a source's byte `position` in a record has, without timestamps.
    pub fn stamp_of_byte(record: u32, position: u64) -> u64 {
        (u64::from(record) << POSITION_BITS) + position
    }

    #[inline]
    pub fn time(&self, records: &[Record], stamp: u64) -> u64 {
        if self.has_timestamps() {
            let ticks = stamp.wrapping_sub(self.origin.0) as i64;
            return (self.origin.1).saturating_add_signed((ticks as f64 * self.tick) as i64);
        }
        let Record { trace, times, .. } =
            &records[((stamp >> POSITION_BITS) as usize).min(records.len() - 1)];
        let share = f64::from(stamp as u32) / (trace.end - trace.start) as f64;
        let start = if times.start == 0 {
            times.end
        } else {
            times.start
        };
        start.saturating_add((share.min(1.0) * (times.end - start) as f64) as u64)
    }

    pub fn stamp(&self, records: &[Record], time: u64) -> u64 {
        match self.has_timestamps() {
            true => {
                let nanoseconds = time.wrapping_sub(self.origin.1) as i64;
                (self.origin.0).saturating_add_signed((nanoseconds as f64 / self.tick) as i64)
            }
            false => Self::stamp_of_byte(
                records.partition_point(|record| record.times.end < time) as u32,
                0,
            ),
        }
    }
}

/// The line that lies under all `points`, and closest to them in the middle.
fn fit(points: &[Point]) -> Option<(Point, f64)> {
    let slope = |from: Point, to: Point| {
        to.1.wrapping_sub(from.1) as i64 as f64 / to.0.wrapping_sub(from.0) as f64
    };
    let mut hull: Vec<Point> = Vec::new();
    for &point in points {
        if hull.last().is_none_or(|last| last.0 < point.0) {
            while matches!(hull[..], [.., a, b] if slope(a, b) >= slope(a, point)) {
                hull.pop();
            }
            hull.push(point);
        }
    }
    let middle = hull.first()?.0 / 2 + hull.last()?.0 / 2;
    let edge = hull.windows(2).find(|edge| edge[1].0 >= middle)?;
    Some((edge[0], slope(edge[0], edge[1]))).filter(|&(_, tick)| tick > 0.0)
}

/// Those above 0 in a sample of `record`, after about `skipped` bytes.
fn timestamps(input: &Input, index: &Index, record: &Record, skipped: u64) -> Result<Vec<u64>> {
    let start = record.trace.start + skipped - skipped % FRAME_SIZE as u64;
    let mut bytes =
        vec![0; (record.trace.end - start).min(SAMPLE_SIZE + FRAME_SIZE as u64) as usize];
    input.read_at(start, &mut bytes)?;
    let sink = &index.sinks[record.sink as usize];
    let streams = match sink.units {
        Some(_) => {
            // The formatter need not repeat the ID of a source that has the sink to itself.
            let mut deframer = Deframer::starting_with(1);
            deframer.feed(&bytes);
            deframer.streams
        }
        None => vec![bytes],
    };
    let packets = streams
        .iter()
        .flat_map(|stream| Packets::new(&sink.unit, stream));
    let timestamps = packets.filter_map(|packet| match packet {
        Packet::Timestamp(now @ 1..) => Some(now),
        _ => None,
    });
    Ok(timestamps.collect())
}
