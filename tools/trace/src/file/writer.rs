// SPDX-License-Identifier: GPL-2.0

//! Writes a perf.data file that has one `cs_etm` event.

use std::fs::File;
use std::io::{BufWriter, Result, Write};
use std::os::unix::fs::FileExt;

use super::features::{ARCHITECTURE, CPU_COUNTS, EVENT_NAMES, KERNEL_RELEASE, TRACE_INDEX};
use super::record::{pair, to_bytes, with_header, Record};
use super::Metadata;

const FINISHED_ROUND: u32 = 68;
const AUXTRACE_INFO: u32 = 70;
const AUXTRACE: u32 = 71;
const TIME_CONV: u32 = 79;

const HEADER_SIZE: u64 = 104;
const SECTION_SIZE: u64 = 16;
const AUXTRACE_SIZE: u64 = 48;
/// Every record gets this ID, whichever of the recorder's events wrote it.
const EVENT_ID: u64 = 1;

/// What a file says of its recording.
pub struct Header {
    /// The event's `perf_event_attr`.
    pub attributes: Vec<u8>,
    /// The event as perf's command line would have it.
    pub name: String,
    pub metadata: Metadata,
    /// The body of a PERF_RECORD_TIME_CONV, if the kernel gives one.
    pub clock: Option<[u64; 6]>,
    /// As `uname -r` prints it.
    pub release: String,
    /// The process that gets any trace which names no thread.
    pub pid: u32,
}

/// Until [`finish`](Self::finish) has succeeded, the file says that it is not finished.
pub struct Writer {
    file: BufWriter<File>,
    header: Header,
    position: u64,
    /// Where each piece of trace is announced.
    index: Vec<u64>,
}

fn string(text: &str) -> Vec<u8> {
    let size = (text.len() + 1).next_multiple_of(64);
    let mut bytes = [&(size as u32).to_le_bytes(), text.as_bytes()].concat();
    bytes.resize(4 + size, 0);
    bytes
}

impl Writer {
    /// `file` must be empty.
    pub fn new(file: File, header: Header) -> Result<Self> {
        let mut writer = Self {
            file: BufWriter::with_capacity(64 << 10, file),
            header,
            position: 0,
            index: Vec::new(),
        };
        let Header {
            attributes,
            metadata,
            clock,
            ..
        } = &writer.header;
        let start = [
            writer.file_header(0, 0),
            to_bytes(&[EVENT_ID]),
            attributes.clone(),
            to_bytes(&[HEADER_SIZE, 8]),
            clock.map_or(Vec::new(), |body| {
                with_header(TIME_CONV, 0, &to_bytes(&body))
            }),
            with_header(AUXTRACE_INFO, 0, &to_bytes(&metadata.words())),
        ];
        writer.put(&start.concat())?;
        writer.file.flush()?;
        Ok(writer)
    }

    fn entry_size(&self) -> u64 {
        self.header.attributes.len() as u64 + SECTION_SIZE
    }

    fn data_start(&self) -> u64 {
        HEADER_SIZE + 8 + self.entry_size()
    }

    fn file_header(&self, data_size: u64, features: u64) -> Vec<u8> {
        let (magic, entry) = (u64::from_le_bytes(*b"PERFILE2"), self.entry_size());
        let words: [&[u64]; 4] = [
            &[magic, HEADER_SIZE, entry],
            &[HEADER_SIZE + 8, entry],
            &[self.data_start(), data_size, 0, 0],
            &[features, 0, 0, 0],
        ];
        to_bytes(&words.concat())
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.position += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    /// In bytes, so far.
    pub fn size(&self) -> u64 {
        self.position
    }

    pub fn record(&mut self, record: &Record) -> Result<()> {
        self.put(record.without_id())?;
        self.put(&EVENT_ID.to_le_bytes())
    }

    /// Adds the `size` bytes that the ring of `cpu` has at `offset`. `pieces` must give just those.
    pub fn trace(
        &mut self,
        cpu: u32,
        offset: u64,
        size: u64,
        pieces: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<()> {
        let padded = size.next_multiple_of(8);
        let body = [padded, offset, 0, pair(cpu, self.header.pid), cpu.into()];
        self.index.push(self.position);
        self.put(&with_header(AUXTRACE, 0, &to_bytes(&body)))?;
        for piece in pieces {
            self.put(piece.as_ref())?;
        }
        self.put(&[0; 8][..(padded - size) as usize])
    }

    /// Says that each ring has been read once more, so that a reader can put records in order.
    pub fn end_round(&mut self) -> Result<()> {
        self.put(&with_header(FINISHED_ROUND, 0, &[]))
    }

    /// In the order of their numbers.
    fn features(&self) -> [(u64, Vec<u8>); 5] {
        let header = &self.header;
        let units = &header.metadata.units;
        let cpus = units.keys().last().map_or(0, |last| last + 1);
        let event: [&[u8]; 5] = [
            &pair(1, header.attributes.len() as u32).to_le_bytes(),
            &header.attributes,
            &1u32.to_le_bytes(),
            &string(&header.name),
            &EVENT_ID.to_le_bytes(),
        ];
        let mut index = vec![self.index.len() as u64];
        index.extend(self.index.iter().flat_map(|&at| [at, AUXTRACE_SIZE]));
        [
            (KERNEL_RELEASE, string(&header.release)),
            (ARCHITECTURE, string("aarch64")),
            (CPU_COUNTS, to_bytes(&[pair(cpus, units.len() as u32)])),
            (EVENT_NAMES, event.concat()),
            (TRACE_INDEX, to_bytes(&index)),
        ]
    }

    /// The data rings have `lost` so many records in all.
    pub fn finish(mut self, lost: u64) -> Result<()> {
        if lost > 0 {
            self.record(&Record::of_losses(lost))?;
        }
        let (data_size, features) = (self.position - self.data_start(), self.features());
        let mut start = self.position + SECTION_SIZE * features.len() as u64;
        for (_, body) in &features {
            self.put(&to_bytes(&[start, body.len() as u64]))?;
            start += body.len() as u64;
        }
        features.iter().try_for_each(|(_, body)| self.put(body))?;
        self.file.flush()?;
        // A network's disk may turn out to be full only now.
        self.file.get_ref().sync_data()?;
        let bits = features.iter().map(|(number, _)| 1 << number).sum();
        (self.file.get_ref()).write_all_at(&self.file_header(data_size, bits), 0)
    }
}
