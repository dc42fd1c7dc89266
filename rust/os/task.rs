// SPDX-License-Identifier: GPL-2.0

//! Facts about the current task.

use super::ffi;
use kernel::{
    prelude::*,
    str::{BStr, CString},
    sync::aref::ARef,
    task::Task,
};

fn has_flag(flags: u32) -> bool {
    // SAFETY: The current task is live, and only it changes its flags.
    (unsafe { (*Task::current_raw()).flags }) & flags != 0
}

/// Returns whether it is exiting.
pub(crate) fn is_exiting() -> bool {
    has_flag(ffi::PF_EXITING)
}

/// Returns whether it never leaves the kernel.
pub(crate) fn is_kernel_thread() -> bool {
    has_flag(ffi::PF_KTHREAD | ffi::PF_USER_WORKER)
}

/// Returns whether it has a fatal signal pending.
pub(crate) fn is_killed() -> bool {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_fatal_signal_pending() }
}

/// Returns whether the system freezer or a cgroup freezer is waiting for it.
pub(crate) fn is_freezing() -> bool {
    // SAFETY: The current task is live. Others change `jobctl`, hence the volatile read.
    unsafe {
        let jobctl = (&raw const (*Task::current_raw()).jobctl).read_volatile();
        jobctl & ffi::SLUICE_JOBCTL_TRAP_FREEZE != 0 || ffi::sluice_freezing()
    }
}

/// Returns whether it runs at a real-time or deadline priority.
pub(crate) fn is_real_time() -> bool {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_rt_or_dl_task() }
}

/// Returns whether it is its CPU's idle task.
pub(crate) fn is_idle() -> bool {
    current!().pid() == 0
}

/// A process, by an identity that cannot be reused the way that a PID can.
#[derive(Clone)]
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

    /// Returns how often its first thread has gone to sleep.
    pub(crate) fn sleeps(&self) -> usize {
        // SAFETY: We hold a reference to the task. Its CPU counts on, hence the volatile read.
        unsafe { (&raw const (*self.0.as_ptr()).nvcsw).read_volatile() }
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
