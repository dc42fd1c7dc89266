// SPDX-License-Identifier: GPL-2.0

//! The tasks of a recording and their code, as perf's own records describe them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;

use super::event::{Map, Task};
use super::limits;

/// How many ancestors a process is searched through for the code that it inherited.
const GENERATIONS: usize = 16;

#[derive(Default)]
pub struct Tasks {
    /// The process of each thread.
    pids: BTreeMap<u32, u32>,
    /// The threads for which the trace was started, or that perf saw on a CPU.
    pub scheduled: BTreeSet<u32>,
    /// The threads that were created during the recording.
    pub created: BTreeSet<u32>,
    parents: BTreeMap<u32, u32>,
    maps: BTreeMap<u32, Vec<Map>>,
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

    pub fn add_created(&mut self, task: Task, parent: u32) -> Result<()> {
        self.created.insert(task.tid);
        if task.pid == task.tid {
            self.parents.insert(task.pid, parent);
        }
        self.add(task)
    }

    pub fn add_map(&mut self, task: Task, map: Map) -> Result<()> {
        self.maps.entry(task.pid).or_default().push(map);
        self.map_count += 1;
        limits::MAPS.check(self.map_count)?;
        limits::THREADS.check(self.maps.len())?;
        self.add(task)
    }

    pub fn pid_of(&self, tid: u32) -> Option<u32> {
        self.pids.get(&tid).copied()
    }

    /// The mappings of `pid`, and then those of the nearest ancestor that has any.
    fn maps_of(&self, pid: u32) -> [&[Map]; 2] {
        let ancestors = std::iter::successors(self.parents.get(&pid), |pid| self.parents.get(pid));
        let inherited = ancestors
            .take(GENERATIONS)
            .find_map(|pid| self.maps.get(pid));
        [self.maps.get(&pid), inherited].map(|maps| maps.map_or(&[][..], Vec::as_slice))
    }

    pub fn has_maps(&self, pid: u32) -> bool {
        self.maps_of(pid).iter().any(|maps| !maps.is_empty())
    }

    pub fn has_anonymous_code(&self, pid: u32) -> bool {
        self.maps
            .get(&pid)
            .is_some_and(|maps| maps.iter().any(|map| map.is_anonymous))
    }

    /// Sorts the mappings, for [`Self::replaced_code`].
    pub fn settle(&mut self) {
        for maps in self.maps.values_mut() {
            maps.sort_unstable_by_key(|map| map.addresses.start);
        }
    }

    /// Addresses at which `pid` has had the code of two files, if there are any.
    pub fn replaced_code(&self, pid: u32) -> Option<Range<u64>> {
        let [own, inherited] = self.maps_of(pid);
        let mut files = own.iter().filter(|map| map.contents.is_some());
        let mut furthest = files.next()?;
        for map in std::iter::once(furthest).chain(files) {
            let next = inherited.partition_point(|other| other.addresses.start < map.addresses.end);
            let before = next.checked_sub(1).map(|index| &inherited[index]);
            if let Some(clash) = [Some(furthest), before]
                .into_iter()
                .flatten()
                .find_map(|other| map.clash(other))
            {
                return Some(clash);
            }
            if map.addresses.end > furthest.addresses.end {
                furthest = map;
            }
        }
        None
    }
}
