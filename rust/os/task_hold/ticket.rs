// SPDX-License-Identifier: GPL-2.0

//! An anonymous file whose `release` holds the task that put it.

use super::{restock, Keeper};
use crate::os::ffi;
use core::{marker::PhantomData, mem::ManuallyDrop};
use kernel::{error::from_err_ptr, prelude::*, rbtree::RBTreeNodeReservation, sync::Arc};

/// All that holding one task needs, so that doing it allocates nothing.
pub(super) struct Ticket {
    file: File,
    reservation: RBTreeNodeReservation<usize, ()>,
}

impl Ticket {
    pub(super) fn new<K: Keeper>(keeper: Arc<K>) -> Result<Self> {
        Ok(Self {
            reservation: RBTreeNodeReservation::new(GFP_KERNEL)?,
            file: File::new(keeper)?,
        })
    }

    pub(super) fn into_parts(self) -> (File, RBTreeNodeReservation<usize, ()>) {
        (self.file, self.reservation)
    }
}

/// It must be dropped where sleeping is allowed.
///
/// # Invariants
///
/// This is the only reference to the file. Its operations are those of an `Operations<K>`, and its
/// private data is an `Arc<K>`.
pub(super) struct File(*mut ffi::file);

// SAFETY: A file can be put on any CPU, and a `Keeper` is `Send`.
unsafe impl Send for File {}

impl File {
    fn new<K: Keeper>(keeper: Arc<K>) -> Result<Self> {
        let data = Arc::into_raw(keeper);
        // SAFETY: The name and the operations are static.
        let file = from_err_ptr(unsafe {
            ffi::anon_inode_getfile(
                c"[sluice]".as_char_ptr(),
                Operations::<K>::TABLE,
                data.cast_mut().cast(),
                0,
            )
        });
        // INVARIANT: The file is new, and has the reference.
        file.map(Self).inspect_err(|_| {
            // SAFETY: No file took the reference.
            drop(unsafe { Arc::from_raw(data) });
        })
    }

    /// Queues the release as a task work, if this is a user task outside interrupt context.
    pub(super) fn release_before_user_mode(self) {
        // SAFETY: The reference is ours, and is not used again.
        unsafe { ffi::fput(ManuallyDrop::new(self).0) }
    }
}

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

/// Marks a file that is released without having been issued.
const UNUSED: u32 = ffi::O_NONBLOCK;

struct Operations<K>(PhantomData<K>);

impl<K: Keeper> Operations<K> {
    const TABLE: &'static ffi::file_operations = &ffi::file_operations {
        owner: kernel::module::this_module::<crate::LocalModule>().as_ptr(),
        release: Some(Self::release),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// Only for the VFS to call, on the file of a [`File`].
    unsafe extern "C" fn release(_inode: *mut ffi::inode, file: *mut ffi::file) -> c_int {
        // SAFETY: By the invariant of `File`, the private data is an `Arc<K>`, and a file is
        // released once.
        let (keeper, flags) = unsafe {
            (
                Arc::<K>::from_raw((*file).private_data.cast()),
                (*file).f_flags,
            )
        };
        if flags & UNUSED == 0 && keeper.holder().is_holding_current() {
            // Without memory the stock shrinks, and at worst a task runs on and its loss is flagged.
            let _ = restock(&keeper);
            K::keep(&keeper);
        }
        0
    }
}
