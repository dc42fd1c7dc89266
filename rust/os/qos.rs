// SPDX-License-Identifier: GPL-2.0

//! Keeps CPUs out of the idle states that are slow to wake from.

use super::ffi;
use core::ptr::NonNull;
use kernel::prelude::*;

/// # Invariants
///
/// The pointer is to a request that has been added.
pub(crate) struct CpuLatencyRequest(NonNull<c_void>);

// SAFETY: The request can be removed on any CPU.
unsafe impl Send for CpuLatencyRequest {}

impl CpuLatencyRequest {
    /// Asks that every CPU wake within `microseconds`.
    pub(crate) fn new(microseconds: i32) -> Result<Self> {
        // SAFETY: The function has no requirement.
        let request = unsafe { ffi::sluice_cpu_latency_add(microseconds) };
        NonNull::new(request).map(Self).ok_or(ENOMEM)
    }
}

impl Drop for CpuLatencyRequest {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the request is ours to remove.
        unsafe { ffi::sluice_cpu_latency_remove(self.0.as_ptr()) }
    }
}
