// SPDX-License-Identifier: GPL-2.0

//! The first pass: what must be known before any trace can be judged.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};

use super::event::{Aux, Chunk, Event, Origin, Ring};
use super::framing;
use super::input::Input;
use super::metadata::{Metadata, Unit};
use super::timeline::Axis;

#[derive(Clone, Copy)]
pub struct Source {
    pub unit: Unit,
    pub sink: u32,
}

pub struct Survey {
    pub snapshot: bool,
    /// By CPU. One that never traced may be absent.
    pub sources: BTreeMap<u32, Source>,
    /// Each ring's chunks, by offset. This alone grows with the file, by 24 bytes for each time
    /// that perf read a ring.
    pub chunks: BTreeMap<Ring, Vec<Chunk>>,
    pub axis: Axis,
}

impl Survey {
    pub fn of(input: &Input) -> Result<Self> {
        let mut metadata = None;
        let mut announced = BTreeMap::new();
        let mut chunks = BTreeMap::<_, Vec<_>>::new();
        let mut times: Option<(u64, u64)> = None;
        let mut note = |time: Option<u64>| {
            if let Some(time) = time {
                let (first, last) = times.unwrap_or((time, time));
                times = Some((first.min(time), last.max(time)));
            }
        };
        let mut records = 0;
        framing::walk(input, |event| {
            match event {
                Event::Info(body) => metadata = Some(Metadata::parse(body)?),
                Event::TraceId { cpu, sink, id } => drop(announced.insert(cpu, (sink, id))),
                Event::Chunk(ring, chunk) => chunks.entry(ring).or_default().push(chunk),
                Event::Started { time } => note(time),
                Event::Aux(aux) => {
                    note(aux.origin.time);
                    records += 1;
                }
                Event::Lost { .. } | Event::LostInAll { .. } | Event::Round => {}
            }
            Ok(())
        })?;

        let metadata = metadata.context(
            "it is not a CoreSight recording, or perf inject has replaced its trace: \
             record with -e cs_etm//",
        )?;
        let source = |(cpu, unit): (u32, Unit)| {
            let (sink, trace_id) = match announced.is_empty() {
                true => (0, unit.trace_id),
                false => *announced.get(&cpu)?,
            };
            let unit = Unit { trace_id, ..unit };
            Some((cpu, Source { unit, sink }))
        };
        for chunks in chunks.values_mut() {
            chunks.sort_unstable_by_key(|chunk| (chunk.offset, chunk.size));
        }
        Ok(Self {
            snapshot: metadata.snapshot,
            sources: metadata.units.into_iter().filter_map(source).collect(),
            chunks,
            axis: match times {
                Some((first, last)) => Axis::Time { first, last },
                None => Axis::Records(records),
            },
        })
    }

    pub fn ring_of(&self, origin: Origin) -> Ring {
        match self.chunks.keys().next() {
            Some(Ring::Thread(_)) => Ring::Thread(origin.tid),
            _ => Ring::Cpu(origin.cpu),
        }
    }

    pub fn chunks_of(&self, ring: Ring) -> &[Chunk] {
        self.chunks.get(&ring).map_or(&[], Vec::as_slice)
    }

    /// Whether `trace`, which is that of `aux`, is the first in its chunk.
    pub fn begins_chunk(&self, aux: &Aux, trace: &Range<u64>) -> bool {
        let chunks = self.chunks_of(self.ring_of(aux.origin));
        let chunk = chunks.get(chunks.partition_point(|chunk| chunk.end() < aux.offset));
        chunk.is_some_and(|chunk| chunk.in_file(&(chunk.offset..chunk.end())).start == trace.start)
    }

    /// Where the file has the trace of `aux`. perf decodes a record only if one chunk has it all.
    pub fn locate(&self, aux: &Aux) -> Option<Range<u64>> {
        let chunks = self.chunks_of(self.ring_of(aux.origin));
        let (chunk, range) = if aux.has(Aux::OVERWRITE) {
            let chunk = chunks.get(chunks.partition_point(|chunk| chunk.end() < aux.offset))?;
            let start = aux.offset.checked_sub(aux.size.min(chunk.size))?;
            (chunk, start..aux.offset)
        } else {
            let earlier = chunks.partition_point(|chunk| chunk.offset <= aux.offset);
            let end = aux.offset.checked_add(aux.size)?;
            (chunks[..earlier].last()?, aux.offset..end)
        };
        (chunk.offset <= range.start && range.end <= chunk.end()).then(|| chunk.in_file(&range))
    }
}
