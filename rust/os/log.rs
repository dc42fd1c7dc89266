// SPDX-License-Identifier: GPL-2.0

//! Logging of what user space can provoke.

use super::ffi;

/// Returns whether the module may log another such line now.
pub(crate) fn ratelimit() -> bool {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_ratelimit() }
}
