// SPDX-License-Identifier: GPL-2.0

//! The data ring and the AUX ring of an event.

#![allow(unsafe_code)]

use std::io::Result;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::param::page_size;

use super::Event;
use crate::file::Record;

/// Positions in the AUX ring count from its first byte ever, as those in the records do.
pub struct Ring {
    aux: MmapRaw,
    data: MmapRaw,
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
fn copy(map: &MmapRaw, skip: usize, position: u64, len: u64) -> Vec<u8> {
    let size = map.len() - skip;
    let (start, len) = (position as usize % size, size.min(len as usize));
    let first = len.min(size - start);
    let mut bytes = Vec::<u8>::with_capacity(len);
    // SAFETY: both pieces lie in the ring, and together they fill the vector.
    unsafe {
        let (from, to) = (map.as_ptr().add(skip), bytes.as_mut_ptr());
        to.copy_from_nonoverlapping(from.add(start), first);
        to.add(first).copy_from_nonoverlapping(from, len - first);
        bytes.set_len(len);
    }
    bytes
}

impl Ring {
    /// In bytes. It is the same as perf's.
    pub const DATA_SIZE: usize = 512 << 10;

    /// The AUX ring has `size` bytes, a power of two. A snapshot's is overwritten, and never freed.
    pub fn map(event: &Event, size: u64, is_snapshot: bool) -> Result<Self> {
        let mut options = MmapOptions::new();
        let data = options
            .len(page_size() + Self::DATA_SIZE)
            .map_raw(&event.0)?;
        control!(data, aux_offset).store(data.len() as u64, Relaxed);
        control!(data, aux_size).store(size, Relaxed);
        options.offset(data.len() as u64).len(size as usize);
        let aux = match is_snapshot {
            true => options.map_raw_read_only(&event.0)?,
            false => options.map_raw(&event.0)?,
        };
        Ok(Self { aux, data })
    }

    /// Empties the data ring.
    pub fn take_records(&self) -> Vec<Record> {
        let head = control!(self.data, data_head).load(Acquire);
        let tail = control!(self.data, data_tail).load(Relaxed);
        let bytes = copy(&self.data, page_size(), tail, head - tail);
        control!(self.data, data_tail).store(head, Release);
        Record::split(&bytes).collect()
    }

    pub fn size(&self) -> u64 {
        self.aux.len() as u64
    }

    /// Where the trace ends. The record of the last piece may come a moment later.
    pub fn head(&self) -> u64 {
        control!(self.data, aux_head).load(Acquire)
    }

    /// Up to where the trace has been freed.
    pub fn tail(&self) -> u64 {
        control!(self.data, aux_tail).load(Relaxed)
    }

    pub fn trace(&self, position: u64, size: u64) -> Vec<u8> {
        copy(&self.aux, 0, position, size)
    }

    /// Lets the kernel use again all that lies before `position`.
    pub fn free(&self, position: u64) {
        control!(self.data, aux_tail).fetch_max(position, Release);
    }

    /// How perf's clock follows from the CPU's counter, as a [`Header`](crate::file::Header) has it.
    pub fn clock(&self) -> Option<[u64; 6]> {
        // SAFETY: the mapping starts with that structure, all of whose fields take any bits.
        let page = || unsafe {
            self.data
                .as_ptr()
                .cast::<perf_event_mmap_page>()
                .read_volatile()
        };
        loop {
            let found = page();
            if found.lock % 2 == 0 && page().lock == found.lock {
                // SAFETY: the same.
                let can = unsafe { found.__bindgen_anon_1.__bindgen_anon_1 };
                return (can.cap_user_time_zero() == 1).then_some([
                    found.time_shift.into(),
                    found.time_mult.into(),
                    found.time_zero,
                    found.time_cycles,
                    found.time_mask,
                    1 | (can.cap_user_time_short() << 8),
                ]);
            }
        }
    }
}
