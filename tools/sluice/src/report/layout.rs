// SPDX-License-Identifier: GPL-2.0

//! Turns the bytes of a record into an [`Event`].

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use anyhow::{Context, Result};
use byteorder::{ByteOrder, LittleEndian};
use linux_perf_event_reader::{
    CommonData, CpuMode, Endianness, EventRecord, Mmap2FileId, PerfEventAttr, PerfEventHeader,
    RawData, RawEventRecord, RecordParseInfo, RecordType, SampleFormat,
};

use super::event::{words, Aux, Event, Map, Origin, Task};
use super::limits;

const FINISHED_ROUND: RecordType = RecordType(68);
const AUXTRACE_INFO: RecordType = RecordType(70);
const HEADER_FEATURE: RecordType = RecordType(80);
/// perf also reports as lost the samples that the user's `--filter` dropped, with this in `misc`.
const FILTERED_BY_BPF: u16 = 1 << 15;
const MADE_UP: u16 = 1 << 13;
const PROT_EXEC: u32 = 4;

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
        limits::EVENT_IDS.check(self.by_id.len())
    }

    fn of(&self, body: &[u8]) -> Result<&RecordParseInfo> {
        let first = self.first.as_ref().context("no event is described")?;
        // Where the events differ, perf has each record end with its event's ID.
        let own = body
            .last_chunk()
            .filter(|_| first.sample_format.contains(SampleFormat::IDENTIFIER))
            .and_then(|id| self.by_id.get(&u64::from_le_bytes(*id)));
        Ok(own.unwrap_or(first))
    }

    fn common(&self, body: &[u8]) -> Result<CommonData> {
        CommonData::parse_nonsample(RawData::from(body), self.of(body)?)
            .context("a record is too short for its event")
    }

    /// For the records of tasks and their code.
    fn parse_task(&self, header: &PerfEventHeader, body: &[u8]) -> Result<Option<Event<'static>>> {
        let (kind, data) = (RecordType(header.type_), RawData::from(body));
        let record = RawEventRecord::new(kind, header.misc, data, *self.of(body)?).parse();
        let is_user = CpuMode::from_misc(header.misc) == CpuMode::User;
        let time = self.common(body)?.timestamp.unwrap_or(0);
        Ok(Some(
            match record.context("a record is too short for its type")? {
                EventRecord::Comm(comm) => Event::Named(task(comm.pid, comm.tid)),
                // perf also makes up such a record for each task that it finds running.
                EventRecord::Fork(fork) if header.misc & MADE_UP != 0 => {
                    Event::Named(task(fork.pid, fork.tid))
                }
                EventRecord::Fork(fork) => Event::Created {
                    task: task(fork.pid, fork.tid),
                    parent: fork.ppid as u32,
                    time: fork.timestamp,
                },
                EventRecord::Exit(exit) => Event::Exited(task(exit.pid, exit.tid), exit.timestamp),
                EventRecord::Mmap(m) if is_user && m.is_executable => {
                    let map = map(m.address, m.length, m.page_offset, m.path);
                    Event::Mapped(task(m.pid, m.tid), Map { time, ..map })
                }
                EventRecord::Mmap2(m) if is_user && m.protection & PROT_EXEC != 0 => {
                    let mut map = map(m.address, m.length, m.page_offset, m.path);
                    if let Mmap2FileId::BuildId(id) = m.file_id {
                        map.build_id = Some(hash(id));
                    }
                    Event::Mapped(task(m.pid, m.tid), Map { time, ..map })
                }
                _ => return Ok(None),
            },
        ))
    }

    fn origin(&self, body: &[u8]) -> Result<Origin> {
        let common = self.common(body)?;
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
            RecordType::ITRACE_START => {
                let [ids] = words(body)?;
                Event::Started(self.origin(body)?, task(ids as i32, (ids >> 32) as i32))
            }
            RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE => {
                // A task that is exiting may have no IDs left.
                let common = self.common(body)?;
                let ids = common.pid.zip(common.tid).filter(|&(_, tid)| tid >= 0);
                return Ok(ids.map(|(pid, tid)| Event::Switched(task(pid, tid))));
            }
            RecordType::COMM
            | RecordType::FORK
            | RecordType::EXIT
            | RecordType::MMAP
            | RecordType::MMAP2 => return self.parse_task(header, body),
            HEADER_FEATURE => {
                let [number] = words(body)?;
                Event::Feature(number, &body[8..])
            }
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

fn task(pid: i32, tid: i32) -> Task {
    Task {
        pid: pid as u32,
        tid: tid as u32,
    }
}

fn map(address: u64, length: u64, offset: u64, path: RawData) -> Map {
    let path = path.as_slice();
    let is_anonymous = path.starts_with(b"//anon") || path.starts_with(b"[anon");
    let is_file = path.starts_with(b"/") && !is_anonymous;
    Map {
        addresses: address..address.saturating_add(length),
        time: 0,
        contents: (is_file || is_anonymous)
            .then(|| hash((&path, is_file.then(|| address.wrapping_sub(offset))))),
        build_id: None,
        is_anonymous,
        is_vdso: *path == *b"[vdso]",
        execs: 0,
        is_loader: false,
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
