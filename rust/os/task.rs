// SPDX-License-Identifier: GPL-2.0

//! Facts about the current task.

use super::ffi;
use crate::logic::primitives;
use kernel::{
    prelude::*,
    str::{BStr, CString},
    sync::aref::ARef,
    task::Task,
};

/// Describes it. `reader` is the process that mapped its ring.
pub(crate) fn describe(reader: Option<&Process>) -> primitives::Task {
    // SAFETY: The current task is live, and only it changes its flags. Others change `jobctl`, hence
    // the volatile read.
    unsafe {
        let flags = (*Task::current_raw()).flags;
        let jobctl = (&raw const (*Task::current_raw()).jobctl).read_volatile();
        primitives::Task {
            exiting: flags & ffi::PF_EXITING != 0,
            killed: ffi::sluice_fatal_signal_pending(),
            kernel_thread: flags & (ffi::PF_KTHREAD | ffi::PF_USER_WORKER) != 0,
            freezing: jobctl & ffi::SLUICE_JOBCTL_TRAP_FREEZE != 0 || ffi::sluice_freezing(),
            real_time: ffi::sluice_rt_or_dl_task(),
            reader: reader.is_some_and(Process::is_current),
        }
    }
}

/// Returns whether it is its CPU's idle task.
pub(crate) fn is_idle() -> bool {
    current!().pid() == 0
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
