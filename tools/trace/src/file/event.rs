// SPDX-License-Identifier: GPL-2.0

//! The records that bear on a trace.

use std::ops::Range;

use anyhow::{Context, Result};
use byteorder::{LittleEndian, ReadBytesExt};

/// A record of a recording.
pub enum Event<'a> {
    Aux(Aux),
    Chunk {
        ring: Ring,
        /// The ring's place in the order in which perf reads them.
        index: u32,
        /// The thread that perf opened the ring for.
        tid: Option<u32>,
        chunk: Chunk,
    },
    /// The body of the record that describes the trace units.
    Info(&'a [u8]),
    TraceId {
        cpu: u32,
        sink: u32,
        id: u8,
    },
    /// A source is about to start.
    Started(Origin, Task),
    /// A traced task has come to a CPU, or left it.
    Switched {
        task: Task,
        origin: Origin,
        has_left: bool,
    },
    /// perf has found a task running.
    Found(Task),
    Named(Task, Name),
    Created {
        task: Task,
        parent: Task,
        time: Option<u64>,
    },
    Exited(Task, Option<u64>),
    Mapped(Task, Mapping),
    /// In pipe mode, an entry of [`BUILD_IDS`](super::features::BUILD_IDS), without its header.
    BuildId {
        misc: u16,
        body: &'a [u8],
    },
    Clock(TimeConversion),
    /// In pipe mode, one of the sections that end a file: its number and its bytes.
    Feature(u64, &'a [u8]),
    /// In pipe mode, the `perf_event_attr` of an event.
    Attributes(&'a [u8]),
    /// Some of the records are compressed.
    Compressed,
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

/// A thread, and its process.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

/// A task's new name.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub time: Option<u64>,
    /// It has it from a program that it is about to run.
    pub is_exec: bool,
}

/// A mapping of user code.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub addresses: Range<u64>,
    /// 0 for one that is older than the recording.
    pub time: Option<u64>,
    /// Where it starts in its file.
    pub offset: u64,
    pub path: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
}

impl Mapping {
    pub fn is_anonymous(&self) -> bool {
        self.path.starts_with(b"//anon") || self.path.starts_with(b"[anon")
    }

    pub fn is_file(&self) -> bool {
        self.path.starts_with(b"/") && !self.is_anonymous()
    }

    pub fn is_vdso(&self) -> bool {
        self.path == b"[vdso]"
    }
}

/// The time of the records is `zero`, plus the CPU's counter times `factor`, shifted right.
#[derive(Clone, Copy, Debug)]
pub struct TimeConversion {
    pub shift: u64,
    pub factor: u64,
    pub zero: u64,
}

/// Whose AUX ring it is.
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
    pub flags: u64,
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

    /// Whether the driver says that trace was lost at one of its edges.
    pub fn is_flagged(&self) -> bool {
        self.has(Self::TRUNCATED | Self::PARTIAL | Self::COLLISION)
    }
}

/// A PERF_RECORD_AUXTRACE: bytes that perf copied from a ring to the file.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub offset: u64,
    pub size: u64,
    pub position: u64,
    /// The number of the snapshot that it belongs to.
    pub snapshot: u32,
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
pub fn parse_chunk(body: &[u8], position: u64) -> Result<Event<'static>> {
    let [size, offset, _, index_and_tid, cpu] = words(body)?;
    let ring = match cpu as u32 {
        u32::MAX => Ring::Thread((index_and_tid >> 32) as u32),
        cpu => Ring::Cpu(cpu),
    };
    let chunk = Chunk {
        offset,
        size,
        position,
        snapshot: 0,
    };
    Ok(Event::Chunk {
        ring,
        index: index_and_tid as u32,
        tid: Some((index_and_tid >> 32) as u32).filter(|&tid| tid != u32::MAX),
        chunk,
    })
}

pub fn words<const N: usize>(mut body: &[u8]) -> Result<[u64; N]> {
    let mut words = [0; N];
    body.read_u64_into::<LittleEndian>(&mut words)
        .ok()
        .context("a record is too short for its type")?;
    Ok(words)
}
