// SPDX-License-Identifier: GPL-2.0

//! Logging of what user space can provoke, and of what nothing should.

use super::ffi;

/// Returns whether the module may log another such line now. Advice has a limit of its own, so that
/// it cannot crowd out the cause of a refusal.
pub(crate) fn ratelimit(is_advice: bool) -> bool {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_ratelimit(is_advice) }
}

/// Reports the module's first broken invariant, with a backtrace.
#[cold]
pub(crate) fn warn_once(what: &'static str) {
    // SAFETY: The string has this length.
    unsafe { ffi::sluice_warn_once(what.as_ptr(), what.len() as i32) }
}
