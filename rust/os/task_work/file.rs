// SPDX-License-Identifier: GPL-2.0

//! The anonymous files whose release runs a task work.
//!
//! A task can block in the kernel for ever with such a file queued, and nothing can take that back.
//! So a file does not pin the module. If any is left when the module goes, its operations are left
//! too, and lead to a function of the kernel that does no harm.

use crate::os::{compat::ModuleRef, ffi};
use core::{marker::PhantomData, mem::ManuallyDrop, ptr::null_mut};
use kernel::{
    c_str,
    error::from_err_ptr,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};

/// The address of the module's [`Operations`], or 0 unless they exist.
static OPERATIONS: Atomic<usize> = Atomic::new(0);

/// How many files have yet to return from [`release`].
static FILES: Atomic<isize> = Atomic::new(0);

/// What a queued file stands for.
pub(super) trait Release: Send + Sync {
    /// Called in the task that queued the file. It may sleep.
    fn run(&self);
}

/// Makes files possible. The module has one, which must outlive every [`Pool`](super::Pool).
pub(crate) struct Operations(());

impl Operations {
    /// Allocates them, for files that stand for a `W`.
    pub(super) fn of<W: Release>() -> Result<Self> {
        let operations = ffi::file_operations {
            release: Some(release::<W>),
            ..Default::default()
        };
        let operations = KBox::into_raw(KBox::new(operations, GFP_KERNEL)?);
        OPERATIONS.store(operations as usize, Relaxed);
        Ok(Self(()))
    }
}

impl Drop for Operations {
    fn drop(&mut self) {
        let operations = OPERATIONS.xchg(0, Full) as *mut ffi::file_operations;
        // SAFETY: They are ours, and others only read them. A task that has read the old function
        // cannot sleep until it is done with the module and the operations, because `release` no
        // longer gets a reference to the module. So the grace period outlasts it.
        unsafe {
            (&raw mut (*operations).release).write_volatile(Some(ffi::nonseekable_open));
            ffi::sluice_synchronize_rcu_tasks();
            match FILES.load(Relaxed) {
                0 => drop(KBox::from_raw(operations)),
                _ => ffi::sluice_kmemleak_not_leak(operations.cast()),
            }
        }
    }
}

/// A file that has not been queued. It must be dropped where sleeping is allowed.
///
/// # Invariants
///
/// This is the only reference to the file. It has the module's operations, and no private data.
pub(super) struct Spare(*mut ffi::file);

// SAFETY: A file can be put on any CPU.
unsafe impl Send for Spare {}

impl Spare {
    pub(super) fn new() -> Result<Self> {
        let name = c_str!("[sluice]").as_char_ptr();
        let operations = OPERATIONS.load(Relaxed) as *const ffi::file_operations;
        if operations.is_null() {
            return Err(ENODEV);
        }
        // SAFETY: The name is copied, and the operations are kept while `FILES` counts the file.
        let file = unsafe { ffi::anon_inode_getfile(name, operations, null_mut(), 0) };
        let file = from_err_ptr(file)?;
        FILES.fetch_add(1, Full);
        // INVARIANT: The file is new.
        Ok(Self(file))
    }

    /// Has the current task run a work of `works` on its way to user mode.
    ///
    /// # Safety
    ///
    /// The task must have user code left, and must not be in an interrupt. The result must be
    /// dropped or cancelled before that work returns. The operations must be for a `W`.
    pub(super) unsafe fn queue<W>(self, works: Arc<W>) -> Queued<W> {
        let file = ManuallyDrop::new(self).0;
        // SAFETY: The reference is ours. The release is deferred to this task.
        unsafe {
            (*file).private_data = Arc::into_raw(works).cast_mut().cast();
            ffi::fput(file);
        }
        // INVARIANT: The caller guarantees it.
        Queued(file, PhantomData)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        // SAFETY: The reference is ours, and nothing depends on the release being deferred.
        unsafe { ffi::__fput_sync(self.0) }
    }
}

/// A file that a task has queued.
///
/// # Invariants
///
/// It is null, or the file stands for a `W` and its release has not returned.
pub(super) struct Queued<W>(*mut ffi::file, PhantomData<fn() -> W>);

// SAFETY: The private data can be taken on any CPU.
unsafe impl<W: Release> Send for Queued<W> {}

impl<W> Queued<W> {
    /// Makes the work do nothing, unless it has begun. The caller must hold the works too.
    pub(super) fn cancel(&mut self) {
        let file = core::mem::replace(&mut self.0, null_mut());
        // SAFETY: By the type invariant, the file is live.
        // INVARIANT: Its release may return from here on, so it has been forgotten.
        drop((!file.is_null()).then(|| unsafe { take_works::<W>(file) }));
    }
}

/// # Safety
///
/// `file` must be live, and have operations for a `W`.
unsafe fn take_works<W>(file: *mut ffi::file) -> Option<Arc<W>> {
    // SAFETY: The file is live. Once it is queued, its private data changes only here.
    let data = unsafe { Atomic::<usize>::from_ptr((&raw mut (*file).private_data).cast()) };
    let data = data.xchg(0, Full) as *const W;
    // SAFETY: Private data that is not null is an `Arc<W>`, which is now ours.
    (!data.is_null()).then(|| unsafe { Arc::from_raw(data) })
}

/// # Safety
///
/// Only for the VFS to call, through the module's operations.
unsafe extern "C" fn release<W: Release>(_inode: *mut ffi::inode, file: *mut ffi::file) -> c_int {
    // `Operations` keeps the module until this returns or sleeps. A module that is going has no
    // pool left, so the file has no works.
    if let Some(_module) = ModuleRef::get() {
        // SAFETY: The file is live.
        unsafe { take_works::<W>(file) }.inspect(|works| works.run());
    }
    FILES.fetch_add(-1, Full);
    0
}
