// SPDX-License-Identifier: GPL-2.0

//! Where a file has the trace of each AUX ring.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use super::{limits, Aux, Chunk, Origin, Ring};

/// The pieces that perf has copied from its AUX rings.
#[derive(Default)]
pub struct Rings {
    /// Each ring's chunks, by offset.
    pub chunks: BTreeMap<Ring, Vec<Chunk>>,
    /// The thread to which perf gives any trace that names none.
    pub default_tid: Option<u32>,
    count: usize,
    /// The number of the last chunk's snapshot, and the index of its ring.
    last: Option<(u32, u32)>,
}

impl Rings {
    /// Takes the fields of an [`Event::Chunk`](super::Event::Chunk).
    pub fn add(
        &mut self,
        ring: Ring,
        index: u32,
        tid: Option<u32>,
        mut chunk: Chunk,
    ) -> Result<()> {
        // perf reads the rings in order, each at most once for a snapshot.
        chunk.snapshot = (self.last).map_or(0, |(last, at)| last + u32::from(index <= at));
        self.last = Some((chunk.snapshot, index));
        self.default_tid = self.default_tid.or(tid);
        self.chunks.entry(ring).or_default().push(chunk);
        self.count += 1;
        limits::CHUNKS.check(self.count)?;
        limits::RINGS.check(self.chunks.len())
    }

    /// Sorts the chunks, which the methods below need.
    pub fn settle(&mut self) {
        for chunks in self.chunks.values_mut() {
            chunks.sort_unstable_by_key(|chunk| (chunk.offset, chunk.size));
        }
    }

    pub fn is_per_thread(&self) -> bool {
        matches!(self.chunks.keys().next(), Some(Ring::Thread(_)))
    }

    pub fn ring_of(&self, origin: Origin) -> Ring {
        match self.is_per_thread() {
            true => Ring::Thread(origin.tid),
            false => Ring::Cpu(origin.cpu),
        }
    }

    pub fn chunks_of(&self, ring: Ring) -> &[Chunk] {
        self.chunks.get(&ring).map_or(&[], Vec::as_slice)
    }

    /// The chunk that has the trace of `aux`, and where the file has that. perf decodes a record
    /// only if one chunk has it all.
    pub fn locate(&self, aux: &Aux) -> Option<(&Chunk, Range<u64>)> {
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
        (chunk.offset <= range.start && range.end <= chunk.end())
            .then(|| (chunk, chunk.in_file(&range)))
    }
}
