// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `include/sluice_trace.h`.

use super::ffi;
use kernel::prelude::*;

/// Emits `sluice_switch`.
pub(crate) fn switch(sink: &CStr, sources: u32, paused_ns: u64) {
    // SAFETY: The string is terminated, and is copied before the call returns.
    unsafe { ffi::sluice_trace_switch(sink.as_char_ptr(), sources, paused_ns) }
}

/// Emits `sluice_commit`.
pub(crate) fn commit(sink: &CStr, len: usize, flags: u64, room: usize) {
    // SAFETY: The string is terminated, and is copied before the call returns.
    unsafe { ffi::sluice_trace_commit(sink.as_char_ptr(), len, flags, room) }
}

/// Emits `sluice_throttle`.
pub(crate) fn throttle(sink: &CStr, held_ns: u64) {
    // SAFETY: The string is terminated, and is copied before the call returns.
    unsafe { ffi::sluice_trace_throttle(sink.as_char_ptr(), held_ns) }
}

/// Emits `sluice_loss`.
pub(crate) fn loss(sink: &CStr, cause: &CStr, bytes: usize) {
    // SAFETY: The strings are terminated, and are copied before the call returns.
    unsafe { ffi::sluice_trace_loss(sink.as_char_ptr(), cause.as_char_ptr(), bytes) }
}
