// SPDX-License-Identifier: GPL-2.0

//! Builds perf.data files.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use anyhow::Result;
use sluice::report::{Allowance, Report};
use tempfile::NamedTempFile;
use zstd_safe::{CCtx, InBuffer, OutBuffer};

use crate::trace;

pub const TRUNCATED: u64 = 0x1;
pub const OVERWRITE: u64 = 0x2;
pub const PARTIAL: u64 = 0x4;
pub const COLLISION: u64 = 0x8;
pub const RAW: u64 = 0x100;

pub const ETMV4: u64 = 0x4040_4040_4040_4040;
pub const ETE: u64 = 0x5050_5050_5050_5050;
pub const TID: u64 = 77;
const EVENT_ID: u64 = 5;

/// The trace ID that the kernel announces for `cpu`.
pub fn id(cpu: u32) -> u8 {
    cpu as u8 + 2
}

/// The index of each CPU's `TRCCONFIGR` in [`info`].
pub const CONFIGR: [usize; 2] = [7, 18];
pub const INDEX: usize = 18;

/// As a file's sections have it.
pub fn string(text: &str) -> Vec<u8> {
    [
        &(text.len() as u32 + 1).to_le_bytes(),
        text.as_bytes(),
        &[0],
    ]
    .concat()
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    [
        &words(&[u64::from(kind) | ((body.len() as u64 + 8) << 48)]),
        body,
    ]
    .concat()
}

/// The description of two CPUs.
pub fn info(trace_type: u64, magic: u64, snapshot: bool) -> Vec<u64> {
    let unit = |cpu| {
        let (idr1, devarch) = match magic {
            ETE => (0x4100_fff0, 0x4770_5a13),
            _ => (0x4100_f443, 0),
        };
        [
            magic,
            cpu,
            8,
            0x841,
            0x10 + 2 * cpu,
            0x2800_0ea1,
            idr1,
            0x488,
            0,
            0xcc,
            devarch,
        ]
    };
    let header = [trace_type, 2, (9 << 32) | 2, snapshot.into()];
    [&header[..], &unit(0), &unit(1)].concat()
}

#[derive(Clone, Default)]
pub struct Recording {
    /// Each with whether the kernel wrote it, so that perf would compress it.
    records: Vec<(bool, Vec<u8>)>,
    heads: HashMap<u32, u64>,
    /// Whether there is one ring, and records have no time.
    pub per_thread: bool,
    pub time: u64,
    /// Of the records that follow, if not [`TID`].
    pub tid: Option<u64>,
    pub pid: Option<u64>,
    /// The event's, if not perf's default.
    pub config: Option<u64>,
    pub config1: u64,
    /// By number.
    pub features: BTreeMap<usize, Vec<u8>>,
}

impl Recording {
    pub fn described(info: &[u64]) -> Self {
        let mut recording = Self::default();
        recording.features.insert(INDEX, words(&[0]));
        recording.describe(info);
        recording
    }

    pub fn describe(&mut self, info: &[u64]) {
        self.user(70, &words(info));
    }

    /// One thread on two CPUs that share an ETR, with nothing to find.
    pub fn sound() -> Self {
        Self::etr().with_moving_thread()
    }

    pub fn with_moving_thread(mut self) -> Self {
        self.map(0x1000, "/program");
        self.run(0, &trace::visit(TID as u32, 0, 10));
        self.run(1, &trace::visit(TID as u32, 0, 20));
        self
    }

    /// Commits trace of `cpu` as the stock ETR driver does.
    pub fn run(&mut self, cpu: u32, bytes: &[u8]) {
        self.commit(cpu, 0, &trace::frames(id(cpu), bytes));
    }

    pub fn start(&mut self, cpu: u32) {
        self.kernel(12, cpu, &[self.ids()]);
    }

    fn ids(&self) -> u64 {
        (self.tid.unwrap_or(TID) << 32) | self.pid.unwrap_or(TID)
    }

    pub fn fork(&mut self, child: u64) {
        self.kernel(
            7,
            0,
            &[(TID << 32) | child, (TID << 32) | child, self.time + 1],
        );
    }

    /// Maps a page of code.
    pub fn map(&mut self, address: u64, path: &str) {
        self.map_pages(address, 1, path);
    }

    pub fn map_pages(&mut self, address: u64, pages: u64, path: &str) {
        let mut name = [0; 8];
        name[..path.len()].copy_from_slice(path.as_bytes());
        self.kernel(
            1,
            0,
            &[
                self.ids(),
                address,
                pages << 12,
                0,
                u64::from_le_bytes(name),
                0,
            ],
        );
        self.records.last_mut().unwrap().1[4] = 2;
    }

    pub fn made_by(mut self, line: &str) -> Self {
        let words = shlex::split(line).unwrap();
        let mut section = (words.len() as u32).to_le_bytes().to_vec();
        section.extend(words.iter().flat_map(|word| string(word)));
        self.features.insert(11, section);
        self
    }

    /// Two CPUs that share an ETR.
    pub fn etr() -> Self {
        Self::described(&info(3, ETMV4, false)).announced([1, 1])
    }

    pub fn announced(mut self, sinks: [u64; 2]) -> Self {
        for (cpu, sink) in (0..).zip(sinks) {
            self.kernel(21, cpu, &[(1 << 56) | (sink << 8) | u64::from(id(cpu))]);
        }
        self.start(0);
        self
    }

    /// Two CPUs, each with a whole record.
    pub fn flawless() -> Self {
        let mut recording = Self::etr();
        for cpu in 0..2 {
            recording.commit(cpu, 0, &trace::frames(id(cpu), &trace::whole(140)));
        }
        recording
    }

    pub fn user(&mut self, kind: u32, body: &[u8]) {
        self.records.push((false, record(kind, body)));
    }

    /// Adds bytes that belong to the last record, but not to its size.
    pub fn append(&mut self, bytes: &[u8]) {
        self.records.push((false, bytes.to_vec()));
    }

    pub fn kernel(&mut self, kind: u32, cpu: u32, fields: &[u64]) {
        self.time += 1_000_000;
        let time = if self.per_thread {
            vec![]
        } else {
            vec![self.time]
        };
        let body = [fields, &[self.ids()], &time, &[cpu.into(), EVENT_ID]].concat();
        self.records.push((true, record(kind, &words(&body))));
    }

    /// As perf's closing count of what a BPF filter dropped.
    pub fn filtered(&mut self, samples: u64) {
        self.user(13, &words(&[samples, 0, 0, 0, EVENT_ID]));
        self.records.last_mut().unwrap().1[5] = 0x80;
    }

    pub fn aux(&mut self, cpu: u32, offset: u64, size: u64, flags: u64) {
        self.kernel(11, cpu, &[offset, size, flags]);
    }

    pub fn chunk(&mut self, cpu: u32, offset: u64, bytes: &[u8]) {
        let mut bytes = bytes.to_vec();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let cpu = if self.per_thread { u32::MAX } else { cpu };
        self.user(
            71,
            &words(&[
                bytes.len() as u64,
                offset,
                0,
                (self.tid.unwrap_or(TID) << 32) | u64::from(cpu & 1),
                cpu.into(),
            ]),
        );
        self.append(&bytes);
    }

    pub fn round(&mut self) {
        self.user(68, &[]);
    }

    /// Moves the head of `cpu`'s ring, and returns where it was.
    pub fn advance(&mut self, cpu: u32, len: usize) -> u64 {
        let ring = if self.per_thread { 0 } else { cpu };
        let head = self.heads.entry(ring).or_default();
        *head += len as u64;
        *head - len as u64
    }

    /// A record and its trace, in a round of their own.
    pub fn commit(&mut self, cpu: u32, flags: u64, bytes: &[u8]) {
        let offset = self.advance(cpu, bytes.len());
        self.aux(cpu, offset, bytes.len() as u64, flags);
        self.chunk(cpu, offset, bytes);
        self.round();
    }

    /// As `perf record -z` would write it, with cuts in the middle of records.
    pub fn compressed(mut self, kind: u32) -> Self {
        let mut context = CCtx::create();
        for (from_kernel, bytes) in std::mem::take(&mut self.records) {
            if !from_kernel {
                self.append(&bytes);
                continue;
            }
            for piece in bytes.chunks(29) {
                let mut packed = Vec::with_capacity(256);
                let mut output = OutBuffer::around(&mut packed);
                context
                    .compress_stream(&mut output, &mut InBuffer::around(piece))
                    .unwrap();
                assert_eq!(context.flush_stream(&mut output), Ok(0));
                if kind == 83 {
                    packed = [words(&[packed.len() as u64]), packed].concat();
                    packed.resize(packed.len().next_multiple_of(8), 0);
                }
                self.user(kind, &packed);
            }
        }
        self
    }

    fn attr(&self) -> Vec<u8> {
        let time = if self.per_thread { 0 } else { 0x4 };
        words(&[
            (64 << 32) | 9,
            self.config.unwrap_or(1 << 4),
            1,
            0x1_0083 | time,
            0,
            1 << 18,
            0,
            self.config1,
        ])
    }

    fn data(&self) -> Vec<u8> {
        let pieces: Vec<_> = self
            .records
            .iter()
            .map(|(_, bytes)| bytes.as_slice())
            .collect();
        pieces.concat()
    }

    /// The header, an ID, the event, the records and the features.
    pub fn file(&self) -> Vec<u8> {
        let data = self.data();
        let size = data.len() as u64;
        let mut header = [104, 80, 112, 80, 192, size, 0, 0, 0, 0, 0, 0, EVENT_ID];
        let (mut table, mut at) = (Vec::new(), 192 + size + 16 * self.features.len() as u64);
        for (number, section) in &self.features {
            header[8 + number / 64] |= 1 << (number % 64);
            table.extend([at, section.len() as u64]);
            at += section.len() as u64;
        }
        [
            b"PERFILE2".to_vec(),
            words(&header),
            self.attr(),
            words(&[104, 8]),
            data,
            words(&table),
            self.features.values().flatten().copied().collect(),
        ]
        .concat()
    }

    pub fn pipe(&self) -> Vec<u8> {
        let event = record(64, &[self.attr(), words(&[EVENT_ID])].concat());
        [b"PERFILE2".to_vec(), words(&[16]), event, self.data()].concat()
    }

    pub fn report(&self) -> Report {
        report_of(&self.file()).unwrap()
    }
}

pub fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub fn report_of(bytes: &[u8]) -> Result<Report> {
    Report::of(saved(bytes).path(), Allowance(u64::MAX))
}
