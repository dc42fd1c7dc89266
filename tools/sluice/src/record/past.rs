// SPDX-License-Identifier: GPL-2.0

//! The threads and the code that the records so far leave, in memory that does not grow with time.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use sluice_trace::file::{Event, Mapping, Record, Task};

/// In nanoseconds. A sink ends a record after about half of this.
const LONGEST_RECORD: u64 = 200_000_000;
const MOST_CHANGES: usize = 64 << 10;

#[derive(Default)]
struct Process {
    /// Their names, by ID.
    threads: BTreeMap<u32, String>,
    /// By their starts. None overlaps another.
    code: BTreeMap<u64, Mapping>,
}

impl Process {
    fn map(&mut self, new: Mapping) {
        let (start, end) = (new.addresses.start, new.addresses.end);
        let below = self.code.range(..end).rev().map(|(_, old)| old);
        let covered: Vec<_> = below
            .take_while(|old| old.addresses.end > start)
            .cloned()
            .collect();
        for old in covered {
            self.code.remove(&old.addresses.start);
            for addresses in [old.addresses.start..start, end..old.addresses.end] {
                if !addresses.is_empty() {
                    let offset = old.offset + (addresses.start - old.addresses.start);
                    let rest = Mapping {
                        addresses,
                        offset,
                        ..old.clone()
                    };
                    self.code.insert(rest.addresses.start, rest);
                }
            }
        }
        self.code.insert(start, new);
    }
}

#[derive(Default)]
pub struct Past {
    processes: BTreeMap<u32, Process>,
    /// What has changed since. The trace that is kept may have begun before some of it.
    changes: VecDeque<Record>,
}

impl Past {
    /// Takes the records in the order of their times.
    pub fn add(&mut self, record: Record) -> Result<()> {
        use Event::{Created, Exited, Mapped, Named};
        let horizon = record.time().saturating_sub(LONGEST_RECORD);
        if let Some(Named(..) | Created { .. } | Exited(..) | Mapped(..)) = record.event()? {
            self.changes.push_back(record);
        }
        let old = self
            .changes
            .partition_point(|change| change.time() <= horizon);
        let old = old.max(self.changes.len().saturating_sub(MOST_CHANGES));
        let old = Vec::from_iter(self.changes.drain(..old));
        old.iter().try_for_each(|change| self.apply(change))
    }

    fn apply(&mut self, record: &Record) -> Result<()> {
        match record.event()? {
            Some(Event::Named(task, name)) => {
                let process = self.processes.entry(task.pid).or_default();
                if name.is_exec {
                    *process = Process::default();
                }
                process.threads.insert(task.tid, name.text);
            }
            Some(Event::Created { task, parent, .. }) => {
                let parent_process = self.processes.get(&parent.pid);
                let name = parent_process.and_then(|process| process.threads.get(&parent.tid));
                let name = name.cloned().unwrap_or_default();
                if task.pid != parent.pid {
                    let code = parent_process.map(|process| process.code.clone());
                    let (threads, code) = (BTreeMap::new(), code.unwrap_or_default());
                    self.processes.insert(task.pid, Process { threads, code });
                }
                self.processes
                    .entry(task.pid)
                    .or_default()
                    .threads
                    .insert(task.tid, name);
            }
            Some(Event::Exited(task, _)) => {
                let threads = &mut self.processes.entry(task.pid).or_default().threads;
                threads.remove(&task.tid);
                if threads.is_empty() {
                    self.processes.remove(&task.pid);
                }
            }
            Some(Event::Mapped(task, mapping)) => {
                self.processes.entry(task.pid).or_default().map(mapping)
            }
            _ => {}
        }
        Ok(())
    }

    /// Records that say the same.
    pub fn records(&self) -> impl Iterator<Item = Record> + '_ {
        let settled = self.processes.iter().flat_map(|(&pid, process)| {
            let names = process.threads.iter();
            let names = names.map(move |(&tid, name)| Record::of_name(Task { pid, tid }, name));
            names.chain(
                process
                    .code
                    .values()
                    .map(move |code| Record::of_mapping(pid, code)),
            )
        });
        settled.chain(self.changes.iter().cloned())
    }
}
