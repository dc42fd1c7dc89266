// SPDX-License-Identifier: GPL-2.0

//! A perf event that traces one task on one CPU.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use rustix::process::Pid;
use sluice_trace::file::{self, Aux};
use sluice_trace::live::{self, Attributes, Ring};

/// A `PERF_RECORD_AUX`.
pub struct Record {
    pub time: u64,
    pub size: u64,
    pub flags: u64,
    /// Empty unless it was asked for.
    pub trace: Vec<u8>,
}

impl Record {
    pub fn is_flagged(&self) -> bool {
        self.flags & (Aux::PARTIAL | Aux::TRUNCATED) != 0
    }

    pub fn is_formatted(&self) -> bool {
        self.flags & Aux::RAW == 0
    }
}

pub struct Event {
    ring: Ring,
    event: live::Event,
    /// The kernel gives it when the source first starts.
    pub trace_id: Option<u8>,
}

impl Event {
    pub fn open(attributes: Attributes, ring_size: usize, pid: Pid, cpu: u32) -> Result<Self> {
        let event = live::Event::open(attributes, pid.as_raw_pid() as u32, Some(cpu));
        let event = event.context("cannot open a perf event")?;
        let ring = Ring::map(&event, ring_size as u64, false).context("cannot map a ring")?;
        event.enable()?;
        Ok(Self {
            ring,
            event,
            trace_id: None,
        })
    }

    /// Empties both rings.
    pub fn read(&mut self, keeps_trace: bool, records: &mut Vec<Record>) -> Result<()> {
        // Read first, so that each record before it is in the data ring.
        let (mut end, mut is_truncated) = (self.ring.head(), false);
        for record in self.ring.take_records() {
            match record.event()? {
                Some(file::Event::Aux(aux)) => {
                    end = end.max(aux.offset + aux.size);
                    is_truncated |= aux.has(Aux::TRUNCATED);
                    records.push(Record {
                        time: record.time(),
                        size: aux.size,
                        flags: aux.flags,
                        trace: (self.ring).trace(aux.offset, aux.size * u64::from(keeps_trace)),
                    });
                }
                Some(file::Event::TraceId { id, .. }) => self.trace_id = Some(id),
                _ => {}
            }
        }
        self.ring.free(end);
        if is_truncated {
            self.event.enable()?;
        }
        Ok(())
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
