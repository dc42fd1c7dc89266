// SPDX-License-Identifier: GPL-2.0

//! Keeps every task off one CPU. A capture takes whatever runs there, and perf would decode
//! another program's trace as the workload's.

use std::fs;

use anyhow::Result;
use rustix::thread::{sched_getaffinity, sched_setaffinity, CpuSet, Pid};

/// Lets the tasks back when dropped.
pub struct Eviction(Vec<(Pid, CpuSet)>);

impl Eviction {
    pub fn from(cpu: usize) -> Result<Self> {
        let processes = fs::read_dir("/proc")?.flatten();
        let tasks = processes.flat_map(|process| fs::read_dir(process.path().join("task")));
        // Tasks that have gone, or that can run nowhere else, are left alone.
        let evict = |task: fs::DirEntry| {
            let tid = Pid::from_raw(task.file_name().to_str()?.parse().ok()?)?;
            let allowed = sched_getaffinity(Some(tid)).ok()?;
            let mut others = allowed;
            others.unset(cpu);
            sched_setaffinity(Some(tid), &others).ok()?;
            Some((tid, allowed))
        };
        Ok(Self(tasks.flatten().flatten().filter_map(evict).collect()))
    }
}

impl Drop for Eviction {
    fn drop(&mut self) {
        // Backwards, because /proc/self lists this program a second time.
        for (tid, allowed) in self.0.iter().rev() {
            // It may have gone since.
            let _ = sched_setaffinity(Some(*tid), allowed);
        }
    }
}
