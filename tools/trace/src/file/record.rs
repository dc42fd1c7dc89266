// SPDX-License-Identifier: GPL-2.0

//! A record as the kernel writes it to a data ring, or as a recorder makes it up.

use std::sync::LazyLock;

use anyhow::Result;
use byteorder::{ByteOrder, LittleEndian};
use linux_perf_event_reader::PerfEventHeader;
use perf_event_open_sys::bindings as abi;

use super::layout::Layouts;
use super::{Aux, Event, Mapping, Origin, Task};

const HEADER_SIZE: usize = PerfEventHeader::STRUCT_SIZE;
/// The fields of [`Record::SAMPLE_TYPE`].
const TRAILER_SIZE: usize = 32;

/// The bytes of one record, whose event has `sample_id_all` and [`Record::SAMPLE_TYPE`].
#[derive(Clone, Debug)]
pub struct Record(Vec<u8>);

pub(super) fn to_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Puts a header before `body`, and pads that to whole words.
pub(super) fn with_header(kind: u32, misc: u32, body: &[u8]) -> Vec<u8> {
    let size = HEADER_SIZE + body.len().next_multiple_of(8);
    let header = u64::from(kind) | (u64::from(misc) << 32) | ((size as u64) << 48);
    let mut bytes = [&header.to_le_bytes(), body].concat();
    bytes.resize(size, 0);
    bytes
}

pub(super) fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | (u64::from(high) << 32)
}

impl Record {
    /// The thread, the time, the CPU and the event's ID.
    pub const SAMPLE_TYPE: u64 = (abi::PERF_SAMPLE_TID
        | abi::PERF_SAMPLE_TIME
        | abi::PERF_SAMPLE_CPU
        | abi::PERF_SAMPLE_IDENTIFIER) as u64;

    /// Parts what a data ring holds.
    pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = Self> + '_ {
        std::iter::from_fn(move || {
            let size = LittleEndian::read_u16(bytes.get(6..HEADER_SIZE)?);
            let record;
            (record, bytes) = bytes.split_at_checked(size.into())?;
            (record.len() >= HEADER_SIZE + TRAILER_SIZE).then(|| Self(record.to_vec()))
        })
    }

    /// Its time is 0 if it has none, as for all that is older than a recording.
    pub fn new(kind: u32, misc: u32, body: &[u8], pid: u32, origin: Origin) -> Self {
        let Origin { time, cpu, tid } = origin;
        let mut body = body.to_vec();
        body.resize(body.len().next_multiple_of(8), 0);
        body.extend(to_bytes(&[
            pair(pid, tid),
            time.unwrap_or(0),
            cpu.into(),
            0,
        ]));
        Self(with_header(kind, misc, &body))
    }

    pub fn of_aux(pid: u32, aux: Aux) -> Self {
        let body = to_bytes(&[aux.offset, aux.size, aux.flags]);
        Self::new(abi::PERF_RECORD_AUX, 0, &body, pid, aux.origin)
    }

    pub fn of_trace_id(cpu: u32, sink: u32, id: u8) -> Self {
        /// The minor version that has a sink.
        const VERSION: u64 = 1 << 56;
        let body = (VERSION | (u64::from(sink) << 8) | u64::from(id)).to_le_bytes();
        let (time, tid) = (None, 0);
        let origin = Origin { time, cpu, tid };
        Self::new(abi::PERF_RECORD_AUX_OUTPUT_HW_ID, 0, &body, 0, origin)
    }

    /// The sum of all losses in the data rings, with those that have a record of their own.
    pub fn of_losses(count: u64) -> Self {
        let (time, cpu, tid) = (None, 0, 0);
        let origin = Origin { time, cpu, tid };
        Self::new(
            abi::PERF_RECORD_LOST_SAMPLES,
            0,
            &count.to_le_bytes(),
            0,
            origin,
        )
    }

    /// For a thread that is older than the recording.
    pub fn of_name(task: Task, name: &str) -> Self {
        /// With the 0 that ends it.
        const MOST: usize = 16;
        let name = &name.as_bytes()[..name.len().min(MOST - 1)];
        Self::of_task(abi::PERF_RECORD_COMM, 0, task, &[name, &[0]].concat())
    }

    /// For code that is older than the recording.
    pub fn of_mapping(pid: u32, mapping: &Mapping) -> Self {
        const READ_AND_EXECUTE: u32 = 5;
        const PRIVATE: u32 = 2;
        let (mut misc, mut identity) = (abi::PERF_RECORD_MISC_USER, [0; 24]);
        if let Some(id) = mapping.build_id.as_ref().filter(|id| id.len() <= 20) {
            misc |= abi::PERF_RECORD_MISC_MMAP_BUILD_ID;
            identity[0] = id.len() as u8;
            identity[4..][..id.len()].copy_from_slice(id);
        }
        let (start, end) = (mapping.addresses.start, mapping.addresses.end);
        let body: [&[u8]; 5] = [
            &to_bytes(&[start, end - start, mapping.offset]),
            &identity,
            &pair(READ_AND_EXECUTE, PRIVATE).to_le_bytes(),
            &mapping.path,
            &[0],
        ];
        let task = Task { pid, tid: pid };
        Self::of_task(abi::PERF_RECORD_MMAP2, misc, task, &body.concat())
    }

    fn of_task(kind: u32, misc: u32, Task { pid, tid }: Task, rest: &[u8]) -> Self {
        let body = [&pair(pid, tid).to_le_bytes(), rest].concat();
        let (time, cpu) = (None, 0);
        Self::new(kind, misc, &body, pid, Origin { time, cpu, tid })
    }

    fn kind(&self) -> u32 {
        LittleEndian::read_u32(&self.0)
    }

    /// Whether an event has overflowed, as a breakpoint does when it is hit.
    pub fn is_sample(&self) -> bool {
        self.kind() == abi::PERF_RECORD_SAMPLE
    }

    /// One of the first three fields. A sample has the ID before them, and the rest after them.
    fn field(&self, index: usize) -> u64 {
        let first = match self.is_sample() {
            true => HEADER_SIZE + 8,
            false => self.0.len() - TRAILER_SIZE,
        };
        LittleEndian::read_u64(&self.0[first + 8 * index..])
    }

    /// The thread that was running.
    pub fn task(&self) -> Task {
        let (pid, tid) = (self.field(0) as u32, (self.field(0) >> 32) as u32);
        Task { pid, tid }
    }

    /// In nanoseconds of perf's clock.
    pub fn time(&self) -> u64 {
        self.field(1)
    }

    /// What it says, if that bears on the trace.
    pub fn event(&self) -> Result<Option<Event<'_>>> {
        static LAYOUTS: LazyLock<Layouts> = LazyLock::new(|| {
            const SAMPLE_ID_ALL: u64 = 1 << 18;
            let mut attr = [0; 8];
            (attr[0], attr[3], attr[5]) = (pair(0, 64), Record::SAMPLE_TYPE, SAMPLE_ID_ALL);
            let mut layouts = Layouts::default();
            layouts.add(&to_bytes(&attr)).expect("it is whole");
            layouts
        });
        let header = PerfEventHeader::parse::<_, LittleEndian>(self.0.as_slice())?;
        LAYOUTS.parse(&header, &self.0[HEADER_SIZE..])
    }

    /// All but the event's ID.
    pub(super) fn without_id(&self) -> &[u8] {
        &self.0[..self.0.len() - 8]
    }
}
