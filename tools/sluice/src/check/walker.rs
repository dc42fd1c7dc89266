// SPDX-License-Identifier: GPL-2.0

//! A child process that runs a walk on one CPU. Sluice never throttles the reader's own process.

#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::mm::{mmap_anonymous, munmap, MapFlags, ProtFlags};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};
use rustix::thread::{sched_setaffinity, CpuSet};

use super::walk::{self, Walk};

/// A word that a child shares with its parent.
struct SharedWord(*mut AtomicU64);

impl SharedWord {
    fn new() -> Result<Self> {
        let (access, size) = (ProtFlags::READ | ProtFlags::WRITE, size_of::<AtomicU64>());
        // SAFETY: the kernel chooses the address.
        let word = unsafe { mmap_anonymous(std::ptr::null_mut(), size, access, MapFlags::SHARED) }?;
        Ok(Self(word.cast()))
    }

    fn get(&self) -> &AtomicU64 {
        // SAFETY: the mapping is aligned and zeroed, and lasts as long as `self`.
        unsafe { &*self.0 }
    }
}

impl Drop for SharedWord {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it any longer.
        let _ = unsafe { munmap(self.0.cast(), size_of::<AtomicU64>()) };
    }
}

/// It is killed when dropped.
pub struct Walker {
    pub pid: Pid,
    exit: OwnedFd,
    start: UnixStream,
    elapsed_ns: SharedWord,
}

impl Walker {
    /// Returns once the child is on `cpu`, and about to wait for [`Walker::start`].
    pub fn spawn(walk: Walk, cpu: u32) -> Result<Self> {
        let (mut start, mut childs_end) = UnixStream::pair()?;
        let elapsed_ns = SharedWord::new()?;
        let mut cpus = CpuSet::new();
        cpus.set(cpu as usize);
        // SAFETY: the child makes only system calls.
        let pid = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()).context("cannot start a process"),
            pid => Pid::from_raw(pid),
        };
        let Some(pid) = pid else {
            drop(start);
            let mut wait = || -> io::Result<()> {
                process::set_parent_process_death_signal(Some(Signal::KILL))?;
                sched_setaffinity(None, &cpus)?;
                // A fork leaves these unmapped, and a fault would count as the walk's time.
                std::hint::black_box(walk::code().map(|code| code[0]));
                elapsed_ns.get().store(0, Ordering::Relaxed);
                childs_end.write_all(&[0])?;
                childs_end.read_exact(&mut [0])
            };
            match wait() {
                Ok(()) => walk::run(walk, elapsed_ns.get()),
                // SAFETY: it takes no pointer.
                Err(_) => unsafe { libc::_exit(1) },
            }
        };
        drop(childs_end);
        let is_ready = start.read_exact(&mut [0]);
        let walker = Self {
            pid,
            exit: process::pidfd_open(pid, PidfdFlags::empty())?,
            start,
            elapsed_ns,
        };
        is_ready.with_context(|| format!("cannot run a process on CPU {cpu}"))?;
        Ok(walker)
    }

    pub fn start(&mut self) -> Result<()> {
        Ok(self.start.write_all(&[0])?)
    }

    /// It becomes readable once the child has exited, and its trace is in the ring.
    pub fn exit(&self) -> BorrowedFd<'_> {
        self.exit.as_fd()
    }

    /// How long the walk took, if it has ended.
    pub fn elapsed(&self) -> Option<Duration> {
        let nanos = self.elapsed_ns.get().load(Ordering::Relaxed);
        (nanos > 0).then(|| Duration::from_nanos(nanos))
    }
}

impl Drop for Walker {
    fn drop(&mut self) {
        // Neither can fail for a child that has not been waited for.
        let _ = process::kill_process(self.pid, Signal::KILL);
        let _ = process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}
