// SPDX-License-Identifier: GPL-2.0

//! The records that bear on a trace's completeness.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};
use byteorder::{ByteOrder, LittleEndian, ReadBytesExt};
use linux_perf_event_reader::{
    CommonData, Endianness, PerfEventAttr, PerfEventHeader, RawData, RecordParseInfo, RecordType,
    SampleFormat,
};

const FINISHED_ROUND: RecordType = RecordType(68);
const AUXTRACE_INFO: RecordType = RecordType(70);

/// perf also reports as lost the samples that the user's `--filter` dropped, with this in `misc`.
const FILTERED_BY_BPF: u16 = 1 << 15;

pub enum Event<'a> {
    Aux(Aux),
    Chunk(Ring, Chunk),
    /// The body of the record that describes the trace units.
    Info(&'a [u8]),
    TraceId {
        cpu: u32,
        sink: u32,
        id: u8,
    },
    Started {
        time: Option<u64>,
    },
    Lost {
        origin: Origin,
        records: u64,
    },
    /// All that one event lost, which perf adds at the end.
    LostInAll {
        origin: Origin,
        records: u64,
    },
    /// perf has read each of its rings once more.
    Round,
}

/// When and where a record was written, as far as the recording says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub time: Option<u64>,
    pub cpu: u32,
    pub tid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ring {
    Cpu(u32),
    Thread(u32),
}

/// A PERF_RECORD_AUX: the driver's word that it put trace in a ring.
#[derive(Clone, Copy, Debug)]
pub struct Aux {
    pub origin: Origin,
    pub offset: u64,
    pub size: u64,
    flags: u64,
}

impl Aux {
    pub const TRUNCATED: u64 = 0x1;
    /// In a snapshot ring. The offset is then that of the record's end.
    pub const OVERWRITE: u64 = 0x2;
    pub const PARTIAL: u64 = 0x4;
    pub const COLLISION: u64 = 0x8;
    /// From one source, without formatter frames.
    pub const RAW: u64 = 0x100;

    pub fn has(&self, flags: u64) -> bool {
        self.flags & flags != 0
    }
}

/// A PERF_RECORD_AUXTRACE: bytes that perf copied from a ring to the file.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub offset: u64,
    pub size: u64,
    position: u64,
}

impl Chunk {
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    /// Where in the file the chunk has its part of the ring's bytes `range`.
    pub fn in_file(&self, range: &Range<u64>) -> Range<u64> {
        let place = |at: u64| self.position + (at.clamp(self.offset, self.end()) - self.offset);
        place(range.start)..place(range.end)
    }
}

/// `position` is that of the bytes which follow the record.
pub fn parse_chunk(body: &[u8], position: u64) -> Result<(Ring, Chunk)> {
    let [size, offset, _, index_and_tid, cpu] = words(body)?;
    let ring = match cpu as u32 {
        u32::MAX => Ring::Thread((index_and_tid >> 32) as u32),
        cpu => Ring::Cpu(cpu),
    };
    let chunk = Chunk {
        offset,
        size,
        position,
    };
    Ok((ring, chunk))
}

fn words<const N: usize>(mut body: &[u8]) -> Result<[u64; N]> {
    let mut words = [0; N];
    body.read_u64_into::<LittleEndian>(&mut words)
        .ok()
        .context("a record is too short for its type")?;
    Ok(words)
}

/// Which fields end the records of each of the recording's events.
#[derive(Clone, Default)]
pub struct Layouts {
    first: Option<RecordParseInfo>,
    by_id: HashMap<u64, RecordParseInfo>,
}

impl Layouts {
    /// Takes a `perf_event_attr` and the IDs that follow it.
    pub fn add(&mut self, mut description: &[u8]) -> Result<()> {
        let (attr, _) = PerfEventAttr::parse::<_, LittleEndian>(&mut description)
            .context("the file is corrupt: cannot read the description of an event")?;
        let layout = RecordParseInfo::new(&attr, Endianness::LittleEndian);
        self.first.get_or_insert(layout);
        let ids = description.chunks_exact(8).map(LittleEndian::read_u64);
        self.by_id.extend(ids.map(|id| (id, layout)));
        Ok(())
    }

    fn origin(&self, body: &[u8]) -> Result<Origin> {
        let first = self.first.as_ref().context("no event is described")?;
        // Where the events differ, perf has each record end with its event's ID.
        let own = body
            .last_chunk()
            .filter(|_| first.sample_format.contains(SampleFormat::IDENTIFIER))
            .and_then(|id| self.by_id.get(&u64::from_le_bytes(*id)));
        let common = CommonData::parse_nonsample(RawData::from(body), own.unwrap_or(first))
            .context("a record is too short for its event")?;
        Ok(Origin {
            time: common.timestamp,
            cpu: common.cpu.unwrap_or(0),
            tid: common.tid.unwrap_or(-1) as u32,
        })
    }

    pub fn parse<'a>(&self, header: &PerfEventHeader, body: &'a [u8]) -> Result<Option<Event<'a>>> {
        Ok(Some(match RecordType(header.type_) {
            RecordType::AUX => {
                let [offset, size, flags] = words(body)?;
                Event::Aux(Aux {
                    origin: self.origin(body)?,
                    offset,
                    size,
                    flags,
                })
            }
            RecordType::AUX_OUTPUT_HW_ID => {
                let [value] = words(body)?;
                Event::TraceId {
                    cpu: self.origin(body)?.cpu,
                    sink: (value >> 8) as u32,
                    id: value as u8,
                }
            }
            RecordType::ITRACE_START => Event::Started {
                time: self.origin(body)?.time,
            },
            RecordType::LOST => {
                let [_, records] = words(body)?;
                let origin = self.origin(body)?;
                Event::Lost { origin, records }
            }
            RecordType::LOST_SAMPLES if header.misc & FILTERED_BY_BPF == 0 => {
                let [records] = words(body)?;
                let origin = self.origin(body)?;
                Event::LostInAll { origin, records }
            }
            AUXTRACE_INFO => Event::Info(body),
            FINISHED_ROUND => Event::Round,
            _ => return Ok(None),
        }))
    }
}
