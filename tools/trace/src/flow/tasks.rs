// SPDX-License-Identifier: GPL-2.0

//! The threads of a recording, as perf's records describe them.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::file::{limits, Task};

/// A thread. The kernel can give its `tid` to several in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId {
    pub tid: u32,
    /// How many had the ID before. For the idle tasks, which all have 0, the source.
    pub life: u32,
}

/// What the records say of a thread.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub pid: u32,
    /// The last that it had.
    pub name: String,
    pub(super) process: usize,
    created: u64,
    /// If it is the first of a process, its parent, and how many tasks that had created before.
    pub(super) parent: Option<(ThreadId, u32)>,
    /// For each task that it created, when, and whether that is a process.
    pub(super) children: Vec<(u64, bool)>,
    pub(super) exited: Option<u64>,
}

#[derive(Default)]
pub struct Tasks {
    lives: FxHashMap<u32, Vec<Thread>>,
    count: usize,
    /// The number of the latest process with each ID.
    processes: FxHashMap<u32, usize>,
    process_count: usize,
    /// For each CPU, when each thread came to it. The trace need not name them.
    arrivals: FxHashMap<u32, Vec<(u64, u32)>>,
}

impl Tasks {
    /// Returns the number of its process.
    pub fn add(&mut self, task: Task) -> Result<usize> {
        Ok(self.latest(task)?.0.process)
    }

    /// The same.
    pub fn add_named(&mut self, task: Task, name: String) -> Result<usize> {
        let (thread, _) = self.latest(task)?;
        // A thread that runs a new program takes the ID of its leader, which has exited.
        (thread.name, thread.exited) = (name, None);
        Ok(thread.process)
    }

    pub fn add_arrival(&mut self, cpu: u32, task: Task, time: u64) -> Result<()> {
        let arrivals = self.arrivals.entry(cpu).or_default();
        if arrivals.last().is_none_or(|&(_, last)| last != task.tid) {
            arrivals.push((time, task.tid));
        }
        limits::CPUS.check(self.arrivals.len())?;
        self.add(task).map(drop)
    }

    /// The thread that `cpu` had at `time`, by those arrivals.
    pub fn running(&self, cpu: u32, time: u64) -> Option<u32> {
        let arrivals = self.arrivals.get(&cpu)?;
        let count = arrivals.partition_point(|&(arrival, _)| arrival <= time);
        Some(arrivals[count.saturating_sub(1)].1)
    }

    pub fn add_exited(&mut self, task: Task, time: u64) -> Result<()> {
        self.latest(task)?.0.exited = Some(time);
        Ok(())
    }

    /// For a new process, returns its number and its parent's.
    pub fn add_created(
        &mut self,
        task: Task,
        parent: Task,
        time: u64,
    ) -> Result<Option<(usize, usize)>> {
        let is_process = task.pid != parent.pid;
        let (creator, id) = self.latest(parent)?;
        let thread = Thread {
            name: creator.name.clone(),
            created: time,
            parent: is_process.then_some((id, creator.children.len() as u32)),
            ..Thread::default()
        };
        creator.children.push((time, is_process));
        let inherited = creator.process;
        if is_process {
            self.processes.remove(&task.pid);
        }
        let process = self.insert(task, thread)?;
        Ok(is_process.then_some((process, inherited)))
    }

    fn insert(&mut self, task: Task, thread: Thread) -> Result<usize> {
        let process = *self.processes.entry(task.pid).or_insert_with(|| {
            self.process_count += 1;
            self.process_count - 1
        });
        let thread = Thread {
            pid: task.pid,
            process,
            ..thread
        };
        self.lives.entry(task.tid).or_default().push(thread);
        self.count += 1;
        limits::THREADS.check(self.count)?;
        Ok(process)
    }

    fn latest(&mut self, task: Task) -> Result<(&mut Thread, ThreadId)> {
        if !self.lives.contains_key(&task.tid) {
            self.insert(task, Thread::default())?;
        }
        let lives = self.lives.entry(task.tid).or_default();
        let life = lives.len() - 1;
        Ok((
            &mut lives[life],
            ThreadId {
                tid: task.tid,
                life: life as u32,
            },
        ))
    }

    /// The thread that had `tid` at the time that `time` gives.
    pub fn identify(&self, tid: u32, time: impl FnOnce() -> u64) -> ThreadId {
        let life = match self.lives.get(&tid).map(Vec::as_slice) {
            Some([_, later @ ..]) if !later.is_empty() => {
                let time = time();
                later.partition_point(|thread| thread.created <= time)
            }
            _ => 0,
        };
        ThreadId {
            tid,
            life: life as u32,
        }
    }

    pub fn get(&self, id: ThreadId) -> Option<&Thread> {
        self.lives
            .get(&id.tid)
            .filter(|_| id.tid != 0)?
            .get(id.life as usize)
    }

    /// The threads with `tid`, and those from which they may have got their stacks.
    pub fn lineage(&self, tid: u32) -> Vec<u32> {
        let mut tids = vec![tid];
        for mut thread in self.lives.get(&tid).into_iter().flatten() {
            while let Some((parent, _)) = thread.parent.filter(|(id, _)| !tids.contains(&id.tid)) {
                tids.push(parent.tid);
                thread = self.get(parent).unwrap_or(thread);
            }
        }
        tids
    }
}
