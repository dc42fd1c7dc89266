// SPDX-License-Identifier: GPL-2.0

//! Makes the current task run a callback, which may sleep, before its next user instruction.
//!
//! That is a task work, and mainline does not export `task_work_add`. But the last `fput` of a file
//! queues one, which calls the file's `release`. So this keeps a pool of anonymous files. `fput`
//! queues the work on the current task only outside interrupts. From an interrupt, or while the
//! pool is empty, we ask for a reschedule, and the caller asks again from the scheduler's hook.

mod file;

pub(crate) use file::Operations;

use super::{
    ffi,
    irqs_off::IrqsOff,
    sync::{new_raw_lock, RawLock},
    task,
};
use file::{Queued, Release, Spare};
use kernel::{
    impl_has_work, new_work,
    prelude::*,
    rbtree::{RBTree, RBTreeNode, RBTreeNodeReservation},
    sync::Arc,
    task::Task,
    workqueue::{self, WorkItem},
};

impl Operations {
    /// Allocates them.
    pub(crate) fn new() -> Result<Self> {
        Self::of::<Works>()
    }
}

/// The callback.
pub(crate) trait Handler: Send + Sync {
    /// Called in a task that has queued a work. It may sleep.
    fn run(&self, work: &mut Work<'_>);
}

struct Lists {
    /// All that a work needs, so that queueing it allocates nothing. It never grows beyond its
    /// capacity, which is zero once the [`Pool`] is gone.
    spare: KVec<(Spare, RBTreeNodeReservation<usize, Queued<Works>>)>,
    /// The last attempt to add to that found no memory.
    is_starved: bool,
    /// The works that are queued or running, by the address of their task.
    queued: RBTree<usize, Queued<Works>>,
}

impl Lists {
    /// The part of [`Works::queue`] for a task that has user code left, and no work.
    fn add(&mut self, works: &Arc<Works>) -> bool {
        if self.spare.is_empty() && self.is_starved {
            return false;
        }
        match (!task::in_interrupt()).then(|| self.spare.pop()).flatten() {
            Some((file, node)) => {
                // SAFETY: Both are checked. `Works::run` removes the node before it returns, and
                // no other operations are made.
                let file = unsafe { file.queue(works.clone()) };
                self.queued.insert(node.into_node(current_key(), file));
            }
            None => task::reschedule(),
        }
        true
    }
}

fn current_key() -> usize {
    Task::current_raw().addr()
}

/// The task works of one callback.
#[pin_data]
pub(crate) struct Works {
    handler: Arc<dyn Handler>,
    lists: RawLock<Lists>,
    /// A task replaces its file when its work runs. This is for those that block in the kernel
    /// before they get there.
    #[pin]
    refill_work: workqueue::Work<Self>,
}

impl_has_work! {
    impl HasWork<Self> for Works { self.refill_work }
}

impl WorkItem for Works {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let is_starved = this.refill().is_err();
        this.lists(|lists| lists.is_starved = is_starved);
    }
}

impl Works {
    /// Queues a work for the current task unless it has one, or else makes it pass through the
    /// scheduler. `may_wake` says that none of the scheduler's locks is held. Returns false if the
    /// task cannot take a work, or there is no memory for one.
    pub(crate) fn queue(this: &Arc<Self>, irqs_off: &IrqsOff, may_wake: bool) -> bool {
        // The release of a kernel thread's or an exiting task's file would go to a shared worker.
        if !task::describe(None).has_user_code_left() {
            return false;
        }
        let (will_wait, runs_short) = this.lists.with(irqs_off, |lists| {
            let will_wait = lists.queued.get(&current_key()).is_some() || lists.add(this);
            (will_wait, lists.spare.len() < lists.spare.capacity() / 2)
        });
        if runs_short && may_wake {
            let _already_queued = workqueue::system_highpri().enqueue(this.clone());
        }
        will_wait
    }

    fn lists<R>(&self, f: impl FnOnce(&mut Lists) -> R) -> R {
        IrqsOff::with(|irqs_off| self.lists.with(irqs_off, f))
    }

    /// Replaces the files that have been used.
    fn refill(&self) -> Result {
        while self.lists(|lists| lists.spare.len() < lists.spare.capacity()) {
            let spare = (Spare::new()?, RBTreeNodeReservation::new(GFP_KERNEL)?);
            drop(self.lists(|lists| {
                lists.is_starved = false;
                lists.spare.push_within_capacity(spare)
            }));
        }
        Ok(())
    }
}

impl Release for Works {
    fn run(&self) {
        // The worker tries again if the pool runs short.
        let _ = self.refill();
        let mut work = Work {
            works: self,
            done: None,
        };
        self.handler.run(&mut work);
        if work.done.is_none() {
            IrqsOff::with(|irqs_off| work.complete(irqs_off));
        }
    }
}

/// A work that is running.
pub(crate) struct Work<'a> {
    works: &'a Works,
    /// Kept until interrupts are on again.
    done: Option<RBTreeNode<usize, Queued<Works>>>,
}

impl Work<'_> {
    /// Notes that the work will not keep its task any longer, so that another can be queued.
    pub(crate) fn complete(&mut self, irqs_off: &IrqsOff) {
        let lists = &self.works.lists;
        self.done = lists.with(irqs_off, |lists| lists.queued.remove_node(&current_key()));
    }
}

/// Keeps [`Works`] supplied with files. Dropping it cancels the works that have not begun.
pub(crate) struct Pool(Arc<Works>);

impl Pool {
    /// Keeps `count` works at hand.
    pub(crate) fn new(handler: Arc<dyn Handler>, count: usize) -> Result<Self> {
        let lists = Lists {
            spare: KVec::with_capacity(count, GFP_KERNEL)?,
            is_starved: false,
            queued: RBTree::new(),
        };
        let lists = new_raw_lock!(lists, "sluice_task_works")?;
        let works = pin_init!(Works {
            handler,
            lists,
            refill_work <- new_work!("sluice_refill"),
        });
        let pool = Self(Arc::pin_init(works, GFP_KERNEL)?);
        pool.0.refill()?;
        Ok(pool)
    }

    /// Returns what it supplies.
    pub(crate) fn works(&self) -> &Arc<Works> {
        &self.0
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        drop(self.0.lists(|lists| {
            lists.queued.values_mut().for_each(Queued::cancel);
            core::mem::take(&mut lists.spare)
        }));
        // SAFETY: The work item is initialised.
        unsafe { ffi::flush_work(workqueue::Work::raw_get(&self.0.refill_work)) };
    }
}
