// SPDX-License-Identifier: GPL-2.0

//! Makes the current task run a callback, which may sleep, before its next user instruction.
//!
//! That is a task work, and mainline does not export `task_work_add`. But the last `fput` of a file
//! queues one, which calls the file's `release`. So this keeps a pool of anonymous files. `fput`
//! queues the work on the current task only outside interrupts; from an interrupt we ask for a
//! reschedule, and the caller asks again from the scheduler's hook.
//!
//! A file pins the module, through its operations, until its callback has returned.

use super::{
    ffi,
    irqs_off::IrqsOff,
    sync::{new_raw_lock, RawLock},
    task,
};
use core::{mem::ManuallyDrop, ops::Deref};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    rbtree::{RBTree, RBTreeNode, RBTreeNodeReservation},
    sync::{
        atomic::{Acquire, Atomic, Full},
        Arc,
    },
    task::Task,
    types::Opaque,
};

/// The callback.
pub(crate) trait Handler: Send + Sync + Sized + 'static {
    /// Called in a task that has queued a work. It may sleep.
    fn run(work: &mut Work<'_, Self>);
}

/// Marks a file that is released without having been queued.
const UNUSED: u32 = ffi::O_NONBLOCK;

/// It must be dropped where sleeping is allowed.
///
/// # Invariants
///
/// This is the only reference to the file. It has the operations of a `WithWorks<T>`, and its
/// private data is an `Arc` of that.
struct File(*mut ffi::file);

// SAFETY: A file can be put on any CPU, and a `Handler` is `Send`.
unsafe impl Send for File {}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: The reference is ours. Nothing depends on the release being deferred, and done
        // here it frees the module for unloading at once.
        unsafe {
            (*self.0).f_flags |= UNUSED;
            ffi::__fput_sync(self.0);
        }
    }
}

/// All that one work needs, so that queueing it allocates nothing.
type Spare = (File, RBTreeNodeReservation<usize, ()>);

struct Lists {
    /// Never grows beyond its capacity, which is zero while there is no [`Pool`].
    spare: KVec<Spare>,
    /// The addresses of the tasks that have a work queued or running.
    queued: RBTree<usize, ()>,
}

fn current_key() -> usize {
    Task::current_raw().addr()
}

/// A `T` with its task works, and a wait queue for them.
#[pin_data]
pub(crate) struct WithWorks<T> {
    inner: T,
    lists: RawLock<Lists>,
    #[pin]
    sleepers: Opaque<ffi::wait_queue_head>,
    wakeups: Atomic<u32>,
}

// SAFETY: A wait queue can be used on any CPU, and `T` is `Send`.
unsafe impl<T: Handler> Send for WithWorks<T> {}
// SAFETY: A wait queue locks itself, and `T` is `Sync`.
unsafe impl<T: Handler> Sync for WithWorks<T> {}

impl<T: Handler> WithWorks<T> {
    const OPERATIONS: &'static ffi::file_operations = &ffi::file_operations {
        owner: kernel::module::this_module::<crate::LocalModule>().as_ptr(),
        release: Some(Self::release),
        ..pin_init::zeroed()
    };

    /// Queues a work for the current task, unless it has one. In an interrupt this only makes it
    /// pass through the scheduler. Returns false if the pool is empty, or the task cannot take one.
    pub(crate) fn queue(&self, irqs_off: &IrqsOff) -> bool {
        // The release of a kernel thread's or an exiting task's file would go to a shared worker.
        if !task::describe(None).has_user_code_left() {
            return false;
        }
        self.lists.with(irqs_off, |lists| {
            if lists.queued.get(&current_key()).is_some() {
                return true;
            }
            // SAFETY: The functions have no requirement but that interrupts are off.
            unsafe {
                if ffi::sluice_in_hardirq() {
                    ffi::sluice_set_need_resched();
                    return true;
                }
                // The test that `fput` makes. On `PREEMPT_RT` it holds for a task that was
                // preempted with bottom halves off, which another reschedule would not change.
                if ffi::sluice_in_interrupt() {
                    return false;
                }
            }
            let Some((file, node)) = lists.spare.pop() else {
                return false;
            };
            lists.queued.insert(node.into_node(current_key(), ()));
            // SAFETY: The reference is ours, and is not used again. The release is deferred.
            unsafe { ffi::fput(ManuallyDrop::new(file).0) };
            true
        })
    }

    /// Returns how often [`WithWorks::wake_all`] has been called.
    pub(crate) fn wakeups(&self) -> u32 {
        self.wakeups.load(Acquire)
    }

    /// Ends every [`WithWorks::sleep`].
    pub(crate) fn wake_all(&self) {
        self.wakeups.fetch_add(1, Full);
        let (queue, no_key) = (self.sleepers.get(), core::ptr::null_mut());
        // SAFETY: The wait queue is initialised.
        unsafe { ffi::__wake_up(queue, ffi::TASK_NORMAL, 0, no_key) };
    }

    /// Sleeps for at most `duration_ns`, and not at all if there have been more than `wakeups`. A
    /// new signal ends the sleep, and the freezer may take the task during it.
    pub(crate) fn sleep(&self, duration_ns: u64, wakeups: u32) {
        // An interruptible sleep would end at once for a signal that is waiting for this work.
        let state = if current!().signal_pending() {
            ffi::TASK_UNINTERRUPTIBLE | ffi::TASK_WAKEKILL | ffi::TASK_NOLOAD
        } else {
            ffi::TASK_INTERRUPTIBLE
        };
        let mut duration = i64::try_from(duration_ns).unwrap_or(i64::MAX);
        let (queue, entry) = (self.sleepers.get(), Opaque::uninit());
        // SAFETY: `entry` is initialised first, and stays in place until `finish_wait` has taken it
        // off the queue.
        unsafe {
            ffi::init_wait_entry(entry.get(), 0);
            ffi::prepare_to_wait(queue, entry.get(), (state | ffi::TASK_FREEZABLE) as c_int);
            if self.wakeups() == wakeups {
                ffi::schedule_hrtimeout(&mut duration, ffi::hrtimer_mode_HRTIMER_MODE_REL);
            }
            ffi::finish_wait(queue, entry.get());
        }
    }

    fn lists<R>(&self, f: impl FnOnce(&mut Lists) -> R) -> R {
        IrqsOff::with(|irqs_off| self.lists.with(irqs_off, f))
    }

    /// Replaces the files that have been used.
    fn refill(this: &Arc<Self>) -> Result {
        while this.lists(|lists| lists.spare.len() < lists.spare.capacity()) {
            let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
            let (name, data) = (c"[sluice]".as_char_ptr(), Arc::into_raw(this.clone()));
            // SAFETY: The name and the operations are static. If no file takes the reference, it is
            // still ours.
            let file = unsafe {
                from_err_ptr(ffi::anon_inode_getfile(
                    name,
                    Self::OPERATIONS,
                    data.cast_mut().cast(),
                    0,
                ))
                .inspect_err(|_| drop(Arc::from_raw(data)))
            };
            // INVARIANT: The file is new, and has the reference.
            let spare = (File(file?), node);
            drop(this.lists(|lists| lists.spare.push_within_capacity(spare)));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Only for the VFS to call, on the file of a [`File`].
    unsafe extern "C" fn release(_inode: *mut ffi::inode, file: *mut ffi::file) -> c_int {
        // SAFETY: By the invariant of `File`, the private data is an `Arc<Self>`, and a file is
        // released once.
        let (this, flags) = unsafe {
            (
                Arc::<Self>::from_raw((*file).private_data.cast()),
                (*file).f_flags,
            )
        };
        if flags & UNUSED == 0 && this.lists(|lists| lists.queued.get(&current_key()).is_some()) {
            // Without memory the pool shrinks, and at worst a task runs on and its loss is flagged.
            let _ = Self::refill(&this);
            T::run(&mut Work {
                owner: &this,
                done: None,
            });
        }
        0
    }
}

impl<T> Deref for WithWorks<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

/// A work that is running.
pub(crate) struct Work<'a, T> {
    /// What it was queued on.
    pub(crate) owner: &'a WithWorks<T>,
    /// Kept until interrupts are on again.
    done: Option<RBTreeNode<usize, ()>>,
}

impl<T> Work<'_, T> {
    /// Notes that the work will not keep its task any longer, so that another can be queued.
    pub(crate) fn complete(&mut self, irqs_off: &IrqsOff) {
        let lists = &self.owner.lists;
        self.done = lists.with(irqs_off, |lists| lists.queued.remove_node(&current_key()));
    }
}

/// Keeps a [`WithWorks`] supplied with files. Dropping it wakes every work.
pub(crate) struct Pool<T: Handler>(Arc<WithWorks<T>>);

impl<T: Handler> Pool<T> {
    /// Makes it possible to queue `count` works at once.
    pub(crate) fn new(inner: T, count: usize) -> Result<Self> {
        let lists = Lists {
            spare: KVec::with_capacity(count, GFP_KERNEL)?,
            queued: RBTree::new(),
        };
        let lists = new_raw_lock!(lists, c"sluice_task_works")?;
        let works = pin_init!(WithWorks {
            inner,
            lists,
            sleepers <- Opaque::ffi_init(|slot| {
                let (name, key) = (c"sluice_sleepers".as_char_ptr(), kernel::static_lock_class!());
                // SAFETY: `slot` is writable, and the name and the key are static.
                unsafe { ffi::__init_waitqueue_head(slot, name, key.as_ptr()) }
            }),
            wakeups: Atomic::new(0),
        });
        let pool = Self(Arc::pin_init(works, GFP_KERNEL)?);
        WithWorks::refill(&pool.0)?;
        Ok(pool)
    }

    /// Returns what it supplies.
    pub(crate) fn works(&self) -> &Arc<WithWorks<T>> {
        &self.0
    }
}

impl<T: Handler> Drop for Pool<T> {
    fn drop(&mut self) {
        drop(self.0.lists(|lists| core::mem::take(&mut lists.spare)));
        self.0.wake_all();
    }
}
