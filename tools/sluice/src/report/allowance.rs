// SPDX-License-Identifier: GPL-2.0

//! What a cure may ask for.

use std::fs;

use rustix::process::{getrlimit, Resource};
use rustix::thread::{capabilities, CapabilitySet};

/// The bytes that perf may lock for all the rings of a recording.
#[derive(Clone, Copy)]
pub struct Allowance(pub u64);

impl Allowance {
    /// That of this user on this machine.
    pub fn current() -> Self {
        let setting = |name| {
            let text = fs::read_to_string(format!("/proc/sys/kernel/perf_event_{name}"));
            text.ok()?.trim().parse::<i64>().ok()
        };
        let spare = Self::spare_memory();
        let is_free = setting("paranoid").is_some_and(|level| level < 0)
            || capabilities(None)
                .is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
        let own = getrlimit(Resource::Memlock).current.filter(|_| !is_free);
        // The kernel grants that much for each online CPU, of which this counts on only one.
        let shared = setting("mlock_kb").map_or(0, |kib| kib.unsigned_abs() << 10);
        Self(own.map_or(spare, |own| own.saturating_add(shared).min(spare)))
    }

    /// The most that even root should lock.
    pub(crate) fn spare_memory() -> u64 {
        let memory = rustix::system::sysinfo();
        memory.totalram * u64::from(memory.mem_unit) / 4
    }

    /// The largest power of two that each of so many `rings` can have, beside `other` bytes.
    pub(super) fn largest(self, rings: u64, other: u64) -> u64 {
        /// Each ring also has its user page, which is at most this large.
        const PAGE: u64 = 64 << 10;
        let each = (self.0 / rings.max(1)).saturating_sub(other.saturating_add(PAGE));
        each.checked_ilog2().map_or(0, |bits| 1 << bits)
    }
}
