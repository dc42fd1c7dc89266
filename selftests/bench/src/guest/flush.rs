// SPDX-License-Identifier: GPL-2.0

//! Flushes the stock driver by disabling and enabling perf's events on a timer.
//!
//! It uses perf's own descriptors. Through `perf record --control` the events would stay off while
//! perf writes out the ring.

use anyhow::{ensure, Result};
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::process::{pidfd_getfd, pidfd_open, Pid, PidfdFlags, PidfdGetfdFlags};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Child;
use std::{fs, io, time::Duration};

const PERF_EVENT_IOC_ENABLE: libc::Ioctl = 0x2400;
const PERF_EVENT_IOC_DISABLE: libc::Ioctl = 0x2401;
const ITSELF: libc::pid_t = 0;

pub fn until_exit(perf: &Child, period: Duration) -> Result<()> {
    let process = pidfd_open(Pid::from_child(perf), PidfdFlags::empty())?;
    let period = Timespec::try_from(period)?;
    let runs_after_period = || -> Result<bool> {
        Ok(poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&period))? == 0)
    };
    // A timer that had to wait for the workload's time slice would be milliseconds late.
    schedule(ITSELF, libc::SCHED_FIFO, 2)?;
    let mut events = Vec::new();
    while runs_after_period()? {
        if events.is_empty() && workload_has_started(perf) {
            events = trace_events(perf, &process)?;
            // So would the reader. Only now, so that the workload does not inherit it.
            schedule(perf.id().try_into()?, libc::SCHED_FIFO, 1)?;
        }
        // A shared ETR is flushed only when its last source stops.
        for request in [PERF_EVENT_IOC_DISABLE, PERF_EVENT_IOC_ENABLE] {
            events.iter().try_for_each(|fd| control(fd, request))?;
        }
    }
    ensure!(!events.is_empty(), "found no event to flush");
    schedule(ITSELF, libc::SCHED_OTHER, 0)
}

/// Until its `exec` the child is a copy of perf, which must not be traced.
fn workload_has_started(perf: &Child) -> bool {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", perf.id()));
    children.unwrap_or_default().split_whitespace().any(|pid| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| !name.starts_with("perf"))
    })
}

/// perf opens the trace event on each CPU, and then a side-band event on each.
fn trace_events(perf: &Child, process: &OwnedFd) -> Result<Vec<OwnedFd>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(format!("/proc/{}/fd", perf.id()))? {
        let entry = entry?;
        if fs::read_link(entry.path()).is_ok_and(|to| to.ends_with("anon_inode:[perf_event]")) {
            numbers.push(entry.file_name().to_string_lossy().parse()?);
        }
    }
    numbers.sort();
    let cpus = std::thread::available_parallelism()?.get();
    ensure!(numbers.len() == 2 * cpus, "perf has events {numbers:?}");
    let take = |&number| Ok(pidfd_getfd(process, number, PidfdGetfdFlags::empty())?);
    numbers[..cpus].iter().map(take).collect()
}

#[allow(unsafe_code)]
fn control(event: &OwnedFd, request: libc::Ioctl) -> Result<()> {
    // SAFETY: Neither request takes a pointer.
    check(unsafe { libc::ioctl(event.as_raw_fd(), request, 0) })
}

#[allow(unsafe_code)]
fn schedule(task: libc::pid_t, policy: libc::c_int, sched_priority: libc::c_int) -> Result<()> {
    // SAFETY: The parameter outlives the call.
    check(unsafe { libc::sched_setscheduler(task, policy, &libc::sched_param { sched_priority }) })
}

fn check(result: libc::c_int) -> Result<()> {
    ensure!(result == 0, io::Error::last_os_error());
    Ok(())
}
