// SPDX-License-Identifier: GPL-2.0

//! Facts about the current task.

use super::ffi;
use crate::logic::primitives;
use kernel::{
    prelude::*,
    str::{BStr, CString},
    sync::aref::ARef,
    task::Task,
    types::ScopeGuard,
};

/// Describes it. `reader` is the process that mapped its ring.
pub(crate) fn describe(reader: Option<&Process>) -> primitives::Task {
    // SAFETY: The current task is live, and only it changes its flags.
    unsafe {
        let flags = (*Task::current_raw()).flags;
        primitives::Task {
            exiting: flags & ffi::PF_EXITING != 0,
            killed: flags & ffi::PF_SIGNALED != 0 || ffi::sluice_fatal_signal_pending(),
            kernel_thread: flags & (ffi::PF_KTHREAD | ffi::PF_USER_WORKER) != 0,
            is_signalled: is_signalled(),
            is_stopping: pending_signals().is_some_and(|mask| mask & ffi::SLUICE_STOP_SIGNALS != 0),
            real_time: ffi::sluice_rt_or_dl_task(),
            reader: reader.is_some_and(Process::is_current),
        }
    }
}

/// Returns whether the kernel has something to do for it that needs none of its user code: to stop,
/// freeze, trap or kill it, or to run another task work.
fn is_signalled() -> bool {
    let (task, signals) = (Task::current_raw(), pending_signals());
    // SAFETY: The current task is live, and has its signal handlers if it has `signals`. Others
    // change `jobctl` and `ptrace`, hence the volatile reads.
    unsafe {
        let Some(signals) = signals else {
            return ffi::sluice_notify_signal_pending();
        };
        // A debugger sees each signal before its handler does.
        let is_traced = (&raw const (*task).ptrace).read_volatile() != 0;
        let mut numbers = (0..c_ulong::BITS).filter(|&bit| signals.wrapping_shr(bit) & 1 != 0);
        ffi::sluice_notify_signal_pending()
            || (&raw const (*task).jobctl).read_volatile() & ffi::SLUICE_JOBCTL_TRAPS != 0
            || ffi::sluice_freezing()
            || numbers.any(|bit| {
                is_traced || !ffi::sluice_signal_has_handler(bit.wrapping_add(1) as c_int)
            })
    }
}

/// Returns the mask of the signals that it could take, if it is going to look for any.
fn pending_signals() -> Option<c_ulong> {
    // SAFETY: The current task is live, and has its signal state until it exits.
    unsafe {
        let is_exiting = (*Task::current_raw()).flags & ffi::PF_EXITING != 0;
        (!is_exiting && ffi::sluice_task_sigpending()).then(|| ffi::sluice_unblocked_signals())
    }
}

/// Lets it sleep interruptibly although a signal is waiting for its handler, until the result is
/// dropped. A killable sleep would not end for a stop or a freezer.
pub(super) fn hide_handled_signals() -> impl Sized {
    // SAFETY: The task is running a task work with interrupts on. A sender holds the same lock, so
    // a signal is either seen here or sets the flag again.
    let was_pending = unsafe {
        ffi::sluice_lock_sighand();
        let was_pending = !is_signalled() && ffi::sluice_test_and_clear_sigpending();
        ffi::sluice_unlock_sighand();
        was_pending
    };
    // SAFETY: Setting the flag needlessly does no harm.
    was_pending.then(|| ScopeGuard::new(|| unsafe { ffi::sluice_set_sigpending() }))
}

/// Makes it pass through the scheduler before its next user instruction, and no sooner. An rseq
/// time slice extension could put that off, but arm64 has none.
pub(crate) fn reschedule() {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_set_need_resched_lazy() }
}

/// Returns whether it has been interrupted.
pub(crate) fn in_interrupt() -> bool {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_in_interrupt() }
}

/// Returns whether it is its CPU's idle task.
pub(crate) fn is_idle() -> bool {
    current!().pid() == 0
}

/// A thread.
pub(crate) struct Thread(pub(super) ARef<Task>);

impl PartialEq for Thread {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ptr() == other.0.as_ptr()
    }
}

impl Thread {
    /// Returns whether it has run its last user instruction.
    pub(crate) fn is_exiting(&self) -> bool {
        // SAFETY: We hold a reference to the task. It changes its flags, hence the volatile read.
        unsafe { (&raw const (*self.0.as_ptr()).flags).read_volatile() & ffi::PF_EXITING != 0 }
    }
}

/// A process, by an identity that cannot be reused the way that a PID can.
pub(crate) struct Process(ARef<Task>);

impl Process {
    /// Returns the process of the current task.
    pub(crate) fn current() -> Self {
        Self(current!().group_leader().into())
    }

    /// Returns whether the current task is one of its threads.
    pub(crate) fn is_current(&self) -> bool {
        core::ptr::eq(current!().group_leader(), &*self.0)
    }

    /// Returns its name, for messages.
    pub(crate) fn name(&self) -> Result<CString> {
        // SAFETY: We hold a reference to the task. It can rename itself, hence the volatile read.
        let name = unsafe { (&raw const (*self.0.as_ptr()).comm).read_volatile() };
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        CString::try_from_fmt(fmt!("{}", BStr::from_bytes(name)))
    }

    /// Returns its PID in the initial namespace, for messages.
    pub(crate) fn pid(&self) -> i32 {
        self.0.pid()
    }
}
