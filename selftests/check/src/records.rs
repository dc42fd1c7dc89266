// SPDX-License-Identifier: GPL-2.0

//! The PERF_RECORD_AUX records of a perf.data file, and copies of the file with some shortened.
//!
//! The framing is read here because no library says where in the file a record lies.

use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use byteorder::{LittleEndian, ReadBytesExt};
use linux_perf_event_reader::{
    CommonData, Endianness, PerfEventAttr, PerfEventHeader, RawData, RecordParseInfo, RecordType,
};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

pub const TRUNCATED: u64 = 0x1;
pub const PARTIAL: u64 = 0x4;
pub const COLLISION: u64 = 0x8;

const FILE_HEADER_SIZE: u64 = 104;
const RECORD_HEADER_SIZE: u64 = 8;
const AUXTRACE: RecordType = RecordType(71);
const COMPRESSED: [RecordType; 2] = [RecordType(81), RecordType(83)];

#[derive(Clone, Copy, Debug, Default)]
pub struct AuxRecord {
    pub size: u64,
    pub flags: u64,
    /// The CPU whose ring holds it, or `None` if the rings belong to threads.
    pub ring: Option<u32>,
    /// Where in the file its size is stored; the flags follow.
    size_offset: u64,
}

impl AuxRecord {
    pub fn is_flagged(&self) -> bool {
        self.flags & (TRUNCATED | PARTIAL | COLLISION) != 0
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
    /// Overflows of perf's data ring, which may have swallowed AUX records.
    pub data_ring_overflows: u64,
}

pub struct Records {
    path: PathBuf,
    /// In the order in which the driver committed them.
    pub list: Vec<AuxRecord>,
    data_ring_overflows: u64,
}

impl Records {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path).with_context(|| format!("cannot read the recording {}", path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        let (parse_info, data) = read_file_header(&mut file)?;
        let mut timed = Vec::new();
        let mut data_ring_overflows = 0;
        let mut has_cpu_rings = false;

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
                    let common = CommonData::parse_nonsample(RawData::from(fields), &parse_info)?;
                    let [_, size, flags] = read_words(&mut fields)?;
                    let size_offset = offset + RECORD_HEADER_SIZE + 8;
                    timed.push((
                        common.timestamp,
                        AuxRecord {
                            size,
                            flags,
                            ring: common.cpu,
                            size_offset,
                        },
                    ));
                }
                AUXTRACE => {
                    let [trace_size, _, _, _, cpu] = read_words(&mut fields)?;
                    ensure!(
                        trace_size < data.end - offset,
                        "corrupt record at byte {offset}"
                    );
                    has_cpu_rings |= cpu as u32 != u32::MAX;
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

        timed.sort_by_key(|&(time, _)| time);
        let list = timed.into_iter().map(|(_, record)| AuxRecord {
            ring: record.ring.filter(|_| has_cpu_rings),
            ..record
        });
        Ok(Self {
            path: path.to_owned(),
            list: list.collect(),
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
            data_ring_overflows: self.data_ring_overflows,
        }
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

    /// A copy of the file in which perf decodes only the records in `span`.
    pub(crate) fn copy_with_only(&self, span: Range<usize>) -> Result<NamedTempFile> {
        self.edited_copy(|index, record| {
            if !span.contains(&index) {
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

/// Returns how to parse the trace event's records, and where the records lie.
fn read_file_header(file: &mut BufReader<File>) -> Result<(RecordParseInfo, Range<u64>)> {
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
    let [_, attrs, _, data, data_size] = read_words(file)?;
    ensure!(data_size > 0, "perf record did not finish it");
    let data = data..data.saturating_add(data_size);
    ensure!(
        data.end <= file.get_ref().metadata()?.len(),
        "it is cut short"
    );

    // perf puts the trace event first.
    file.seek(SeekFrom::Start(attrs))?;
    let (attr, _) = PerfEventAttr::parse::<_, LittleEndian>(file)?;
    Ok((RecordParseInfo::new(&attr, Endianness::LittleEndian), data))
}
