// SPDX-License-Identifier: GPL-2.0

//! Turns the bytes of a record into an [`Event`].

use std::collections::HashMap;

use anyhow::{Context, Result};
use byteorder::{ByteOrder, LittleEndian};
use linux_perf_event_reader::{
    CommonData, CpuMode, Endianness, EventRecord, Mmap2FileId, PerfEventAttr, PerfEventHeader,
    RawData, RawEventRecord, RecordParseInfo, RecordType, SampleFormat,
};

use super::event::{words, Aux, Event, Mapping, Name, Origin, Task, TimeConversion};
use super::limits;

const HEADER_BUILD_ID: RecordType = RecordType(67);
const FINISHED_ROUND: RecordType = RecordType(68);
const AUXTRACE_INFO: RecordType = RecordType(70);
const TIME_CONV: RecordType = RecordType(79);
const HEADER_FEATURE: RecordType = RecordType(80);
/// perf also reports as lost the samples that the user's `--filter` dropped, with this in `misc`.
const FILTERED_BY_BPF: u16 = 1 << 15;
const MADE_UP: u16 = 1 << 13;
const SWITCH_OUT: u16 = 1 << 13;
const PROT_EXEC: u32 = 4;

/// Which fields end the records of each of the recording's events.
#[derive(Clone, Default)]
pub struct Layouts {
    first: Option<RecordParseInfo>,
    by_id: HashMap<u64, RecordParseInfo>,
    /// By event ID. The event that perf adds to follow tasks puts no CPU in its records.
    cpus: HashMap<u64, u32>,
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

    /// Takes the body of a PERF_RECORD_ID_INDEX.
    pub fn add_cpus(&mut self, body: &[u8]) -> Result<()> {
        const ENTRY_SIZE: usize = 32;
        let [count] = words(body)?;
        for entry in body[8..].chunks_exact(ENTRY_SIZE).take(count as usize) {
            let [id, _, cpu] = words(entry)?;
            self.cpus.extend(u32::try_from(cpu).map(|cpu| (id, cpu)));
        }
        limits::EVENT_IDS.check(self.cpus.len())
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
        let time = self.common(body)?.timestamp;
        Ok(Some(
            match record.context("a record is too short for its type")? {
                EventRecord::Comm(comm) => {
                    let name = Name {
                        text: String::from_utf8_lossy(&comm.name.as_slice()).into_owned(),
                        time,
                        is_exec: comm.is_execve,
                    };
                    Event::Named(task(comm.pid, comm.tid), name)
                }
                // perf also makes up such a record for each task that it finds running.
                EventRecord::Fork(fork) if header.misc & MADE_UP != 0 => {
                    Event::Found(task(fork.pid, fork.tid))
                }
                EventRecord::Fork(fork) => Event::Created {
                    task: task(fork.pid, fork.tid),
                    parent: task(fork.ppid, fork.ptid),
                    time,
                },
                EventRecord::Exit(exit) => Event::Exited(task(exit.pid, exit.tid), time),
                EventRecord::Mmap(m) if is_user && m.is_executable => {
                    let mapping = mapping(m.address, m.length, m.page_offset, m.path, time);
                    Event::Mapped(task(m.pid, m.tid), mapping)
                }
                EventRecord::Mmap2(m) if is_user && m.protection & PROT_EXEC != 0 => {
                    let mut mapping = mapping(m.address, m.length, m.page_offset, m.path, time);
                    if let Mmap2FileId::BuildId(id) = m.file_id {
                        mapping.build_id = Some(id);
                    }
                    Event::Mapped(task(m.pid, m.tid), mapping)
                }
                _ => return Ok(None),
            },
        ))
    }

    fn origin(&self, body: &[u8]) -> Result<Origin> {
        let common = self.common(body)?;
        let of_event = || self.cpus.get(&common.id?).copied();
        Ok(Origin {
            time: common.timestamp,
            cpu: common.cpu.or_else(of_event).unwrap_or(0),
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
                let (common, origin) = (self.common(body)?, self.origin(body)?);
                let ids = common.pid.zip(common.tid).filter(|&(_, tid)| tid >= 0);
                return Ok(ids.map(|(pid, tid)| Event::Switched {
                    task: task(pid, tid),
                    origin,
                    has_left: header.misc & SWITCH_OUT != 0,
                }));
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
            TIME_CONV => {
                let [shift, factor, zero] = words(body)?;
                Event::Clock(TimeConversion {
                    shift,
                    factor,
                    zero,
                })
            }
            HEADER_BUILD_ID => Event::BuildId {
                misc: header.misc,
                body,
            },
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

fn mapping(address: u64, length: u64, offset: u64, path: RawData, time: Option<u64>) -> Mapping {
    Mapping {
        addresses: address..address.saturating_add(length),
        time,
        offset,
        path: path.as_slice().into_owned(),
        build_id: None,
    }
}
