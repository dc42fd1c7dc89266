// SPDX-License-Identifier: GPL-2.0

//! Makes the current task run a callback, which may sleep, before its next user instruction.
//!
//! That is a task work, and mainline does not export `task_work_add`. But the last `fput` of a
//! file queues one, which calls the file's `release`. So a *ticket* is an anonymous file made in
//! advance. `fput` queues the work on the current task only outside interrupts; from an interrupt
//! we ask for a reschedule, and [`super::arrivals`] does the rest.
//!
//! A ticket pins the module, through its file operations, until its callback has returned.

mod ticket;

use super::{
    ffi,
    raw_lock::{new_raw_lock, RawLock},
    task,
};
use kernel::{
    interrupt::LocalInterruptDisabled,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Acquire, Atomic, Full},
        Arc,
    },
    task::Task,
    types::Opaque,
};
use ticket::Ticket;

/// The owner of a [`Holder`].
pub(crate) trait Keeper: Send + Sync + Sized + 'static {
    /// Returns the holder, which must always be the same.
    fn holder(&self) -> &Holder;

    /// Called in a task that has a ticket, before its next user instruction. It may sleep, and
    /// must end with [`Holder::dismiss`].
    fn keep(this: &Arc<Self>);
}

/// The outcome of [`Holder::hold`].
pub(crate) enum Outcome {
    /// The task has a ticket.
    Held,
    /// Not from this context. The task will pass through the scheduler: try again there.
    Rescheduling,
    /// There is no ticket left, or this task cannot take one.
    Impossible,
}

struct Tickets {
    /// Never grows beyond its capacity, which is zero while no [`Stock`] exists.
    spare: KVec<Ticket>,
    /// The addresses of the tasks that have one.
    issued: RBTree<usize, ()>,
}

/// The tickets of one [`Keeper`], and the place where their tasks sleep.
#[pin_data]
pub(crate) struct Holder {
    #[pin]
    tickets: RawLock<Tickets>,
    #[pin]
    sleepers: Opaque<ffi::wait_queue_head>,
    wakeups: Atomic<u32>,
}

// SAFETY: A wait queue can be used on any CPU.
unsafe impl Send for Holder {}
// SAFETY: A wait queue locks itself.
unsafe impl Sync for Holder {}

/// A point in the history of [`Holder::wake_all`].
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Wakeups(u32);

/// The trace of a task that was dismissed. Drop it with interrupts on.
#[must_use]
pub(crate) struct Stub(#[expect(dead_code, reason = "only dropped")] Option<RBTreeNode<usize, ()>>);

fn current_key() -> usize {
    Task::current_raw().addr()
}

impl Holder {
    /// Creates a holder with no tickets.
    pub(crate) fn new() -> impl PinInit<Self> {
        let tickets = Tickets {
            spare: KVec::new(),
            issued: RBTree::new(),
        };
        pin_init!(Self {
            tickets <- new_raw_lock!(tickets, c"sluice_tickets"),
            sleepers <- Opaque::ffi_init(|slot| {
                let (name, key) = (c"sluice_sleepers".as_char_ptr(), kernel::static_lock_class!());
                // SAFETY: `slot` is writable, and the name and the key are static.
                unsafe { ffi::__init_waitqueue_head(slot, name, key.as_ptr()) }
            }),
            wakeups: Atomic::new(0),
        })
    }

    /// Gives the current task a ticket, unless it has one.
    pub(crate) fn hold(&self, _irqs_off: &LocalInterruptDisabled) -> Outcome {
        // The release of their files would go to a shared worker.
        if task::is_kernel_thread() || task::is_exiting() {
            return Outcome::Impossible;
        }
        let mut tickets = self.tickets.lock();
        if tickets.issued.get(&current_key()).is_some() {
            return Outcome::Held;
        }
        if tickets.spare.is_empty() {
            return Outcome::Impossible;
        }
        // SAFETY: The functions have no requirement but that interrupts are off.
        unsafe {
            if ffi::sluice_in_hardirq() {
                ffi::sluice_set_need_resched();
                return Outcome::Rescheduling;
            }
            // The test that `fput` makes. On `PREEMPT_RT` it holds for a task that was preempted
            // with bottom halves off, which another reschedule would not change.
            if ffi::sluice_in_interrupt() {
                return Outcome::Impossible;
            }
        }
        let Some(ticket) = tickets.spare.pop() else {
            return Outcome::Impossible;
        };
        let (file, reservation) = ticket.into_parts();
        tickets
            .issued
            .insert(reservation.into_node(current_key(), ()));
        drop(tickets);
        file.release_before_user_mode();
        Outcome::Held
    }

    /// Ends the current task's hold. With interrupts off from the decision to this call, no
    /// [`Holder::hold`] can count on a ticket that is spent.
    pub(crate) fn dismiss(&self, _irqs_off: &LocalInterruptDisabled) -> Stub {
        Stub(self.tickets.lock().issued.remove_node(&current_key()))
    }

    /// Returns the value to pass to [`Holder::sleep`].
    pub(crate) fn wakeups(&self) -> Wakeups {
        Wakeups(self.wakeups.load(Acquire))
    }

    /// Ends every [`Holder::sleep`].
    pub(crate) fn wake_all(&self) {
        self.wakeups.fetch_add(1, Full);
        // SAFETY: The wait queue is initialised.
        unsafe {
            ffi::__wake_up(
                self.sleepers.get(),
                ffi::TASK_NORMAL,
                0,
                core::ptr::null_mut(),
            )
        };
    }

    /// Sleeps for at most `duration_ns`, and not at all if [`Holder::wake_all`] was called `since`.
    /// A new signal ends the sleep, and the freezer may take the task during it.
    pub(crate) fn sleep(&self, duration_ns: u64, since: Wakeups) {
        // An interruptible sleep would end at once for a signal that is waiting for the hold.
        let state = if current!().signal_pending() {
            ffi::TASK_UNINTERRUPTIBLE | ffi::TASK_WAKEKILL | ffi::TASK_NOLOAD
        } else {
            ffi::TASK_INTERRUPTIBLE
        };
        let mut duration = i64::try_from(duration_ns).unwrap_or(i64::MAX);
        let entry = Opaque::<ffi::wait_queue_entry>::uninit();
        // SAFETY: `entry` is initialised first, and stays in place until `finish_wait` has taken it
        // off the queue.
        unsafe {
            ffi::init_wait_entry(entry.get(), 0);
            ffi::prepare_to_wait(
                self.sleepers.get(),
                entry.get(),
                (state | ffi::TASK_FREEZABLE) as c_int,
            );
            if self.wakeups() == since {
                ffi::schedule_hrtimeout(&mut duration, ffi::hrtimer_mode_HRTIMER_MODE_REL);
            }
            ffi::finish_wait(self.sleepers.get(), entry.get());
        }
    }

    fn is_holding_current(&self) -> bool {
        self.tickets.lock().issued.get(&current_key()).is_some()
    }

    fn needs_ticket(&self) -> bool {
        let tickets = self.tickets.lock();
        tickets.spare.len() < tickets.spare.capacity()
    }
}

/// Replaces the tickets that were used.
fn restock<K: Keeper>(keeper: &Arc<K>) -> Result {
    while keeper.holder().needs_ticket() {
        let ticket = Ticket::new(keeper.clone())?;
        let surplus = keeper
            .holder()
            .tickets
            .lock()
            .spare
            .push_within_capacity(ticket);
        drop(surplus);
    }
    Ok(())
}

/// The stock of tickets of a [`Keeper`]. Dropping it wakes the tasks that are held.
pub(crate) struct Stock<K: Keeper>(Arc<K>);

impl<K: Keeper> Stock<K> {
    /// Makes at least `tickets`, in place of any that `keeper` has.
    pub(crate) fn new(keeper: Arc<K>, tickets: usize) -> Result<Self> {
        let stock = Self(keeper);
        stock.replace(KVec::with_capacity(tickets, GFP_KERNEL)?);
        restock(&stock.0)?;
        Ok(stock)
    }

    fn replace(&self, mut spare: KVec<Ticket>) {
        // The old tickets are dropped on return, outside the lock.
        core::mem::swap(&mut self.0.holder().tickets.lock().spare, &mut spare);
    }
}

impl<K: Keeper> Drop for Stock<K> {
    fn drop(&mut self) {
        self.replace(KVec::new());
        self.0.holder().wake_all();
    }
}
