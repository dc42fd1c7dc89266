// SPDX-License-Identifier: GPL-2.0

//! The tasks of a recording and their code, as perf's own records describe them.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::ops::Range;

use anyhow::Result;
use sluice_trace::file::{limits, Task};

use super::map::Map;

/// How many ancestors a process is searched through for the code that it inherited.
const GENERATIONS: usize = 16;

/// How many of a process's mappings are compared with an address.
const MOST_OVERLAPS: usize = 256;

/// An exec ends by mapping the loader and then the vDSO.
fn mark_execs(maps: &mut [(Map, u64)]) {
    maps.sort_by_key(|(map, _)| map.time);
    let mut execs = 0;
    for index in 0..maps.len() {
        let precedes_vdso = maps.get(index + 1).is_some_and(|(next, _)| next.is_vdso);
        let map = &mut maps[index].0;
        map.is_loader = precedes_vdso && map.time > 0;
        execs += usize::from(map.is_loader);
        map.execs = execs;
    }
}

#[derive(Default)]
pub struct Tasks {
    /// The process of each thread.
    pids: BTreeMap<u32, u32>,
    /// The threads for which the trace was started, or that perf saw on a CPU.
    pub scheduled: BTreeSet<u32>,
    /// When each ID was last given to a new thread, and when a thread with it first exited.
    pub created: BTreeMap<u32, u64>,
    exited: BTreeMap<u32, u64>,
    /// Each with the time of the fork.
    parents: BTreeMap<u32, (u32, u64)>,
    /// Each with the furthest end of those up to it.
    maps: BTreeMap<u32, Vec<(Map, u64)>>,
    map_count: usize,
}

impl Tasks {
    pub fn add(&mut self, Task { pid, tid }: Task) -> Result<()> {
        self.pids.insert(tid, pid);
        limits::THREADS.check(self.pids.len())
    }

    pub fn add_scheduled(&mut self, task: Task) -> Result<()> {
        self.scheduled.insert(task.tid);
        self.add(task)
    }

    pub fn add_created(&mut self, task: Task, parent: u32, time: u64) -> Result<()> {
        let last = self.created.entry(task.tid).or_default();
        *last = time.max(*last);
        if task.pid == task.tid {
            self.parents.insert(task.pid, (parent, time));
        }
        self.add(task)
    }

    pub fn add_exited(&mut self, task: Task, time: u64) -> Result<()> {
        let first = self.exited.entry(task.tid).or_insert(time);
        *first = time.min(*first);
        self.add(task)
    }

    pub fn add_map(&mut self, task: Task, map: Map) -> Result<()> {
        self.maps.entry(task.pid).or_default().push((map, 0));
        self.map_count += 1;
        limits::MAPS.check(self.map_count)?;
        limits::THREADS.check(self.maps.len())?;
        self.add(task)
    }

    pub fn pid_of(&self, tid: u32) -> u32 {
        self.pids.get(&tid).copied().unwrap_or(tid)
    }

    /// Whether `tid` has named two threads.
    pub fn is_reused(&self, tid: u32) -> bool {
        let times = self.created.get(&tid).zip(self.exited.get(&tid));
        times.is_some_and(|(created, exited)| created > exited)
    }

    /// Sorts the mappings, which the methods below need.
    pub fn settle(&mut self) {
        for maps in self.maps.values_mut() {
            mark_execs(maps);
            maps.sort_unstable_by_key(|(map, _)| map.addresses.start);
            let mut furthest = 0;
            for (map, reach) in maps {
                furthest = map.addresses.end.max(furthest);
                *reach = furthest;
            }
        }
    }

    /// The mappings that `pid` has made or inherited at `addresses`.
    fn maps_at(&self, pid: u32, addresses: Range<u64>) -> impl Iterator<Item = &Map> {
        let lineage = successors(Some((pid, u64::MAX)), |(pid, _)| {
            self.parents.get(pid).copied()
        });
        lineage.take(GENERATIONS).flat_map(move |(pid, until)| {
            let maps = self.maps.get(&pid).map_or(&[][..], Vec::as_slice);
            let Range { start, end } = addresses;
            let below = &maps[..maps.partition_point(|(map, _)| map.addresses.start < end)];
            let near = below
                .iter()
                .rev()
                .take_while(move |(_, reach)| *reach > start);
            (near.take(MOST_OVERLAPS).map(|(map, _)| map))
                .filter(move |map| map.addresses.end > start && map.time <= until)
        })
    }

    fn own_maps(&self, pid: u32) -> impl Iterator<Item = &Map> {
        self.maps
            .get(&pid)
            .into_iter()
            .flatten()
            .map(|(map, _)| map)
    }

    pub fn is_mapped(&self, pid: u32, address: u64) -> bool {
        self.maps_at(pid, address..address.saturating_add(1))
            .next()
            .is_some()
    }

    pub fn has_anonymous_code(&self, pid: u32) -> bool {
        self.own_maps(pid).any(|map| map.is_anonymous)
    }

    /// An address at which `pid` has had different code at different times, if there is any.
    pub fn replaced_code(&self, pid: u32) -> Option<u64> {
        self.own_maps(pid).find_map(|map| {
            let mut others = self.maps_at(pid, map.addresses.clone());
            let other = others.find(|other| other.differs_from(map))?;
            Some(other.addresses.start.max(map.addresses.start))
        })
    }
}
