// SPDX-License-Identifier: GPL-2.0

//! The PERF_RECORD_AUX records of a perf.data file, and copies of the file with some shortened.
//!
//! The framing is read here because no library says where in the file a record lies.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use byteorder::{LittleEndian, ReadBytesExt};
use linux_perf_event_reader::{
    AttrFlags, CommonData, Endianness, PerfEventAttr, PerfEventHeader, RawData, RecordParseInfo,
    RecordType,
};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

pub const TRUNCATED: u64 = 0x1;
const OVERWRITE: u64 = 0x2;
pub const PARTIAL: u64 = 0x4;
pub const COLLISION: u64 = 0x8;
/// The trace has no frames: it comes from a sink with one source.
pub const RAW: u64 = 0x100;

const FILE_HEADER_SIZE: u64 = 104;
const RECORD_HEADER_SIZE: u64 = 8;
const ID_INDEX: RecordType = RecordType(69);
const AUXTRACE: RecordType = RecordType(71);
const COMPRESSED: [RecordType; 2] = [RecordType(81), RecordType(83)];

#[derive(Clone, Copy, Debug, Default)]
pub struct AuxRecord {
    pub size: u64,
    pub flags: u64,
    /// The CPU whose ring holds it, or `None` if the rings belong to threads.
    pub ring: Option<u32>,
    pub time: Option<u64>,
    /// Its trace is not in the file, as when a snapshot's ring was overwritten.
    pub is_absent: bool,
    /// Its place in its ring's stream: where it starts, or in a snapshot where it ends.
    position: u64,
    tid: Option<i32>,
    /// Where in the file its size is stored; the flags follow.
    size_offset: u64,
}

impl AuxRecord {
    pub fn is_flagged(&self) -> bool {
        self.flags & (TRUNCATED | PARTIAL | COLLISION) != 0
    }

    /// The CPU whose own sink filled it. `None` for records that follow each other whatever the CPU.
    pub fn private_to(&self) -> Option<u32> {
        self.ring.filter(|_| self.flags & RAW != 0)
    }
}

/// A piece of a ring that perf has saved.
pub struct Piece {
    pub cpu: Option<u32>,
    tid: i32,
    /// Its place in its ring's stream.
    pub start: u64,
    pub size: u64,
    pub file_offset: u64,
}

impl Piece {
    fn holds(&self, record: &AuxRecord) -> bool {
        let is_same_ring = match self.cpu {
            Some(_) => record.ring == self.cpu,
            None => record.tid == Some(self.tid),
        };
        let (start, size) = if record.flags & OVERWRITE == 0 {
            (record.position, record.size)
        } else {
            // A snapshot that is shorter than its last record counts as that record.
            let size = record.size.min(self.size);
            (record.position.wrapping_sub(size), size)
        };
        let skipped = start.checked_sub(self.start);
        is_same_ring && skipped.is_some_and(|skipped| skipped.saturating_add(size) <= self.size)
    }
}

/// A moment at which a thread was running.
pub(crate) struct Sighting {
    pub tid: i32,
    pub cpu: Option<u32>,
    pub time: u64,
}

impl Sighting {
    fn of(record: &CommonData) -> Option<Self> {
        Some(Self {
            tid: record.tid?,
            cpu: record.cpu,
            time: record.timestamp?,
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub bytes: u64,
    pub records: u64,
    /// Records with any of the three flags below.
    pub flagged: u64,
    pub truncated: u64,
    pub partial: u64,
    pub collision: u64,
    /// TRUNCATED records without bytes, after which perf never enables the event again.
    pub empty_truncated: u64,
    /// PARTIAL records without bytes.
    pub empty_partial: u64,
    /// Overflows of perf's data ring, which may have swallowed AUX records.
    pub data_ring_overflows: u64,
}

/// The records of one sink.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub records: u64,
    pub flagged: u64,
}

pub struct Records {
    path: PathBuf,
    /// In the order in which the driver committed them.
    pub list: Vec<AuxRecord>,
    pub pieces: Vec<Piece>,
    /// One for each context switch and each commit, or none if switches were not recorded.
    pub(crate) sightings: Vec<Sighting>,
    data_ring_overflows: u64,
}

impl Records {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path).with_context(|| format!("cannot read the recording {}", path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        let (layouts, data) = read_file_header(&mut file)?;
        let (mut list, mut sightings) = (Vec::new(), Vec::new());
        let mut data_ring_overflows = 0;
        let mut pieces = Vec::new();
        let mut cpu_of_event = HashMap::new();

        let mut offset = file.seek(SeekFrom::Start(data.start))?;
        while offset < data.end {
            let header = PerfEventHeader::parse::<_, LittleEndian>(&mut file)?;
            let body_size = u64::from(header.size).checked_sub(RECORD_HEADER_SIZE);
            let body_size =
                body_size.with_context(|| format!("corrupt record at byte {offset}"))?;
            let mut body = vec![0; body_size as usize];
            file.read_exact(&mut body)?;
            let mut fields = body.as_slice();
            match RecordType(header.type_) {
                RecordType::AUX => {
                    let common = CommonData::parse_nonsample(RawData::from(fields), &layouts.aux)?;
                    let [position, size, flags] = read_words(&mut fields)?;
                    list.push(AuxRecord {
                        size,
                        flags,
                        ring: common.cpu,
                        time: common.timestamp,
                        is_absent: false,
                        position,
                        tid: common.tid,
                        size_offset: offset + RECORD_HEADER_SIZE + 8,
                    });
                    sightings.extend(layouts.switch.and(Sighting::of(&common)));
                }
                RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE => {
                    let layout = layouts.switch.context("no event asked for its switches")?;
                    let common = CommonData::parse_nonsample(RawData::from(fields), &layout)?;
                    let cpu = common
                        .cpu
                        .or_else(|| cpu_of_event.get(&common.id?).copied());
                    sightings.extend(Sighting::of(&CommonData { cpu, ..common }));
                }
                ID_INDEX => {
                    let [events] = read_words(&mut fields)?;
                    for _ in 0..events {
                        let [id, _, cpu, _] = read_words(&mut fields)?;
                        cpu_of_event.extend(u32::try_from(cpu).map(|cpu| (id, cpu)));
                    }
                }
                AUXTRACE => {
                    let [trace_size, start, _, index_and_tid, cpu] = read_words(&mut fields)?;
                    ensure!(
                        trace_size < data.end - offset,
                        "corrupt record at byte {offset}"
                    );
                    pieces.push(Piece {
                        cpu: Some(cpu as u32).filter(|&cpu| cpu != u32::MAX),
                        tid: (index_and_tid >> 32) as i32,
                        start,
                        size: trace_size,
                        file_offset: offset,
                    });
                    file.seek_relative(trace_size as i64)?;
                    offset += trace_size;
                }
                RecordType::LOST => data_ring_overflows += 1,
                other => ensure!(
                    !COMPRESSED.contains(&other),
                    "it is compressed: record without -z"
                ),
            }
            offset += u64::from(header.size);
        }

        list.sort_by_key(|record| record.time);
        let has_cpu_rings = pieces.iter().any(|piece| piece.cpu.is_some());
        for record in &mut list {
            record.is_absent = !pieces.iter().any(|piece| piece.holds(record));
            record.ring = record.ring.filter(|_| has_cpu_rings);
        }
        Ok(Self {
            path: path.to_owned(),
            list,
            pieces,
            sightings,
            data_ring_overflows,
        })
    }

    pub fn totals(&self) -> Totals {
        let count =
            |is: &dyn Fn(&AuxRecord) -> bool| self.list.iter().filter(|r| is(r)).count() as u64;
        Totals {
            bytes: self
                .list
                .iter()
                .fold(0, |sum, record| record.size.saturating_add(sum)),
            records: self.list.len() as u64,
            flagged: count(&AuxRecord::is_flagged),
            truncated: count(&|record| record.flags & TRUNCATED != 0),
            partial: count(&|record| record.flags & PARTIAL != 0),
            collision: count(&|record| record.flags & COLLISION != 0),
            empty_truncated: count(&|record| record.flags & TRUNCATED != 0 && record.size == 0),
            empty_partial: count(&|record| record.flags & PARTIAL != 0 && record.size == 0),
            data_ring_overflows: self.data_ring_overflows,
        }
    }

    /// One for each ring of per-CPU sinks, and one for all other rings.
    pub fn by_sink(&self) -> Vec<Tally> {
        let mut sinks = BTreeMap::<_, Tally>::new();
        for record in &self.list {
            let tally = sinks.entry(record.private_to()).or_default();
            tally.records += 1;
            tally.flagged += u64::from(record.is_flagged());
        }
        sinks.into_values().collect()
    }

    /// A copy of the file in which `edit` has changed sizes and flags. perf decodes only the first
    /// `size` bytes of a record.
    pub fn edited_copy(&self, edit: impl Fn(usize, &mut AuxRecord)) -> Result<NamedTempFile> {
        let copy = NamedTempFile::new()?;
        fs::copy(&self.path, &copy)?;
        for (index, mut record) in self.list.iter().copied().enumerate() {
            edit(index, &mut record);
            let words = [record.size, record.flags].map(u64::to_le_bytes);
            copy.as_file()
                .write_all_at(words.as_flattened(), record.size_offset)?;
        }
        Ok(copy)
    }

    /// A copy of the file in which perf decodes only the `chosen` records, which are in order.
    pub(crate) fn copy_with_only(&self, chosen: &[usize]) -> Result<NamedTempFile> {
        self.edited_copy(|index, record| {
            if chosen.binary_search(&index).is_err() {
                record.size = 0;
            }
        })
    }
}

fn read_words<const N: usize>(from: &mut impl Read) -> Result<[u64; N]> {
    let mut words = [0; N];
    from.read_u64_into::<LittleEndian>(&mut words)
        .context("it is cut short")?;
    Ok(words)
}

/// How to parse each kind of record that is read here.
struct Layouts {
    aux: RecordParseInfo,
    switch: Option<RecordParseInfo>,
}

/// Also returns where the records lie.
fn read_file_header(file: &mut BufReader<File>) -> Result<(Layouts, Range<u64>)> {
    let [magic] = read_words(file)?;
    ensure!(
        &magic.to_le_bytes() == b"PERFILE2",
        "it is not a little-endian perf.data file"
    );
    let [header_size] = read_words(file)?;
    ensure!(
        header_size >= FILE_HEADER_SIZE,
        "it was recorded to a pipe, which perf cannot decode"
    );
    let [attr_size, attrs, attrs_size, data, data_size] = read_words(file)?;
    ensure!(data_size > 0, "perf record did not finish it");
    let data = data..data.saturating_add(data_size);
    ensure!(
        data.end <= file.get_ref().metadata()?.len(),
        "it is cut short"
    );

    let mut events = Vec::new();
    for index in 0..attrs_size.checked_div(attr_size).unwrap_or(0) {
        file.seek(SeekFrom::Start(attrs.saturating_add(index * attr_size)))?;
        events.push(PerfEventAttr::parse::<_, LittleEndian>(&mut *file)?.0);
    }
    let layout = |attr| RecordParseInfo::new(attr, Endianness::LittleEndian);
    let has_switches = |attr: &&PerfEventAttr| attr.flags.contains(AttrFlags::CONTEXT_SWITCH);
    let layouts = Layouts {
        // perf puts the trace event first.
        aux: layout(events.first().context("it has no event")?),
        switch: events.iter().find(has_switches).map(layout),
    };
    Ok((layouts, data))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(cpu: Option<u32>, flags: u64, position: u64, size: u64) -> bool {
        let piece = Piece {
            cpu,
            tid: 7,
            start: 1000,
            size: 100,
            file_offset: 0,
        };
        let (ring, tid) = (Some(1), Some(7));
        piece.holds(&AuxRecord {
            size,
            flags,
            ring,
            position,
            tid,
            ..AuxRecord::default()
        })
    }

    #[test]
    fn a_piece_holds_the_whole_records_of_its_ring() {
        let at = |position| holds(Some(1), 0, position, 50);
        assert_eq!([999, 1000, 1050, 1051].map(at), [false, true, true, false]);
        assert!(holds(None, 0, 1000, 50) && !holds(Some(2), 0, 1000, 50));
    }

    #[test]
    fn a_record_of_a_snapshot_is_placed_by_its_end() {
        let at = |position| holds(None, OVERWRITE, position, 50);
        assert_eq!([1049, 1050, 1100, 1101].map(at), [false, true, true, false]);
        assert!(holds(None, OVERWRITE, 1100, 500));
    }
}
