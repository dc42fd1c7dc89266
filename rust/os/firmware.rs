// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate's firmware nodes lack.

use super::ffi;
use core::ptr::NonNull;
use kernel::{c_str, device::property::FwNode, error::from_err_ptr, prelude::*, sync::aref::ARef};

/// Returns whether `property` of `node` is a reference to `target`.
pub(crate) fn refers_to(node: &FwNode, property: &CStr, target: &FwNode) -> bool {
    let raw = core::ptr::from_ref(node).cast();
    // SAFETY: A `FwNode` is a live `struct fwnode_handle`, and the name is terminated.
    let found = from_err_ptr(unsafe { ffi::fwnode_find_reference(raw, property.as_char_ptr(), 0) });
    found.ok().and_then(NonNull::new).is_some_and(|found| {
        // SAFETY: The search has returned a counted reference, which is now ours.
        let found: ARef<FwNode> = unsafe { ARef::from_raw(found.cast()) };
        core::ptr::eq(&*found, target)
    })
}

/// Returns whether `node` is compatible with `name`.
pub(crate) fn is_compatible(node: &FwNode, name: &CStr) -> bool {
    node.property_match_string(c_str!("compatible"), name)
        .is_ok()
}
