// SPDX-License-Identifier: GPL-2.0

//! A perf event that traces one task on one CPU, and its two rings.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use byteorder::{ByteOrder, NativeEndian};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::param::page_size;
use rustix::process::Pid;

/// The same as perf's.
const DATA_RING: usize = 512 << 10;

/// What to ask of the `cs_etm` PMU.
#[derive(Clone, Copy)]
pub struct Config {
    pub pmu: u32,
    pub options: u64,
    pub sink_id: u64,
    pub ring_size: usize,
}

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
        self.flags & u64::from(abi::PERF_AUX_FLAG_PARTIAL | abi::PERF_AUX_FLAG_TRUNCATED) != 0
    }

    pub fn is_formatted(&self) -> bool {
        self.flags & u64::from(abi::PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW) == 0
    }
}

pub struct Event {
    aux: MmapRaw,
    data: MmapRaw,
    file: File,
    /// The kernel gives it when the source first starts.
    pub trace_id: Option<u8>,
}

/// The field of the ring's first page that has this name.
macro_rules! control {
    ($data:expr, $field:ident) => {
        // SAFETY: the mapping starts with that structure, and the kernel accesses it atomically.
        unsafe {
            let page = $data.as_mut_ptr().cast::<perf_event_mmap_page>();
            AtomicU64::from_ptr(&raw mut (*page).$field)
        }
    };
}

/// Copies `len` bytes from the ring that starts `skip` bytes into `map`.
fn copy(map: &MmapRaw, skip: usize, position: u64, len: usize) -> Vec<u8> {
    let size = map.len() - skip;
    let (start, len) = (position as usize % size, len.min(size));
    let first = len.min(size - start);
    // SAFETY: both pieces lie in the ring, and between its tail and its head, where the kernel
    // does not write.
    let piece = |at, len| unsafe { std::slice::from_raw_parts(map.as_ptr().add(skip + at), len) };
    [piece(start, first), piece(0, len - first)].concat()
}

impl Event {
    pub fn open(config: Config, pid: Pid, cpu: u32) -> Result<Self> {
        let mut attr = perf_event_attr {
            type_: config.pmu,
            size: size_of::<perf_event_attr>() as u32,
            config: config.options,
            sample_type: abi::PERF_SAMPLE_TIME.into(),
            ..Default::default()
        };
        attr.__bindgen_anon_4.config2 = config.sink_id;
        attr.set_disabled(1);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        attr.set_sample_id_all(1);
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attr` has the size that it states, and a result that is not negative is ours.
        let file = unsafe {
            match perf_event_open(&mut attr, pid.as_raw_pid(), cpu as i32, -1, flags) {
                ..0 => return Err(io::Error::last_os_error()).context("cannot open a perf event"),
                fd => File::from_raw_fd(fd),
            }
        };
        let map = |offset: usize, len| {
            let map = MmapOptions::new()
                .offset(offset as u64)
                .len(len)
                .map_raw(&file);
            map.context("cannot map a ring")
        };
        let data = map(0, page_size() + DATA_RING)?;
        control!(data, aux_offset).store(data.len() as u64, Ordering::Relaxed);
        control!(data, aux_size).store(config.ring_size as u64, Ordering::Relaxed);
        let event = Self {
            aux: map(data.len(), config.ring_size)?,
            data,
            file,
            trace_id: None,
        };
        event.enable();
        Ok(event)
    }

    fn enable(&self) {
        // SAFETY: it takes no pointer.
        unsafe { ioctls::ENABLE(self.file.as_raw_fd(), 0) };
    }

    /// Empties both rings.
    pub fn read(&mut self, keeps_trace: bool, records: &mut Vec<Record>) {
        // Read first, so that each record before it is in the data ring.
        let mut aux_tail = control!(self.data, aux_head).load(Ordering::Acquire);
        let head = control!(self.data, data_head).load(Ordering::Acquire);
        let tail = control!(self.data, data_tail).load(Ordering::Relaxed);
        let data = copy(&self.data, page_size(), tail, (head - tail) as usize);
        let (mut rest, mut is_truncated) = (data.as_slice(), false);
        while !rest.is_empty() {
            let record;
            (record, rest) = rest.split_at(NativeEndian::read_u16(&rest[6..]).into());
            let word = |index: usize| NativeEndian::read_u64(&record[8 * index..]);
            match NativeEndian::read_u32(record) {
                abi::PERF_RECORD_AUX => {
                    let [offset, size, flags, time] = [1, 2, 3, 4].map(word);
                    let kept = if keeps_trace { size as usize } else { 0 };
                    let trace = copy(&self.aux, 0, offset, kept);
                    aux_tail = aux_tail.max(offset + size);
                    is_truncated |= flags & u64::from(abi::PERF_AUX_FLAG_TRUNCATED) != 0;
                    records.push(Record {
                        time,
                        size,
                        flags,
                        trace,
                    });
                }
                abi::PERF_RECORD_AUX_OUTPUT_HW_ID => self.trace_id = Some(word(1) as u8),
                _ => {}
            }
        }
        control!(self.data, data_tail).store(head, Ordering::Release);
        control!(self.data, aux_tail).fetch_max(aux_tail, Ordering::Release);
        if is_truncated {
            self.enable();
        }
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
