// SPDX-License-Identifier: GPL-2.0

//! A perf event.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Error, Read, Result};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::file::Record;

/// What to ask of an event.
#[derive(Clone, Copy)]
pub struct Attributes(pub perf_event_attr);

impl Attributes {
    /// For a disabled event of `pmu` that sees only user code, and whose records are [`Record`]s.
    pub fn new(pmu: u32, config: u64) -> Self {
        let mut attr = perf_event_attr {
            type_: pmu,
            size: size_of::<perf_event_attr>() as u32,
            config,
            sample_type: Record::SAMPLE_TYPE,
            read_format: abi::PERF_FORMAT_LOST.into(),
            ..Default::default()
        };
        attr.__bindgen_anon_1.sample_period = 1;
        attr.set_disabled(1);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        attr.set_sample_id_all(1);
        Self(attr)
    }

    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: the structure has no padding, and started as zeros.
        unsafe { std::slice::from_raw_parts((&raw const self.0).cast(), size_of_val(&self.0)) }
    }
}

/// It is closed when this is dropped, and its ring is unmapped.
pub struct Event(pub(super) File);

fn check(result: i32) -> Result<i32> {
    (result >= 0)
        .then_some(result)
        .ok_or_else(Error::last_os_error)
}

impl Event {
    /// Follows the thread `tid`, or this one if that is 0, on `cpu` or else on all.
    pub fn open(Attributes(mut attr): Attributes, tid: u32, cpu: Option<u32>) -> Result<Self> {
        let (cpu, flags) = (cpu.map_or(-1, |cpu| cpu as i32), abi::PERF_FLAG_FD_CLOEXEC);
        attr.size = size_of_val(&attr) as u32;
        // SAFETY: `attr` has the size that it states, and a result that is not negative is ours.
        unsafe {
            let fd = check(perf_event_open(
                &mut attr,
                tid as i32,
                cpu,
                -1,
                flags.into(),
            ))?;
            Ok(Self(File::from_raw_fd(fd)))
        }
    }

    pub fn enable(&self) -> Result<()> {
        // SAFETY: it takes no pointer.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// When it returns, the last source of a sink has delivered all its trace.
    pub fn disable(&self) -> Result<()> {
        // SAFETY: it takes no pointer.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// How many of its records have found the data ring full. A `PERF_RECORD_LOST` tells of those
    /// only once another record has fitted.
    pub fn lost(&self) -> Result<u64> {
        let mut count_and_lost = [0; 16];
        (&self.0).read_exact(&mut count_and_lost)?;
        Ok((u128::from_le_bytes(count_and_lost) >> 64) as u64)
    }

    /// Sends its records and its trace to the ring of `owner`, which must be on the same CPU.
    pub fn redirect(&self, owner: &Self) -> Result<()> {
        // SAFETY: it takes no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
