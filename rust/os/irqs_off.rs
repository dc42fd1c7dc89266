// SPDX-License-Identifier: GPL-2.0

//! Proof that no interrupt can come on this CPU.
//!
//! perf can pause or stop an event from a pseudo-NMI, and that takes the driver's locks. So every
//! lock and every per-CPU variable asks for this proof, and no NMI can find one of them in use.
//! Tracepoints and breakpoints are not masked.

use super::ffi;
use core::arch::asm;
use kernel::types::NotThreadSafe;

/// # Invariants
///
/// Interrupts and pseudo-NMIs are masked for as long as it is borrowed.
pub(crate) struct IrqsOff(NotThreadSafe);

impl IrqsOff {
    /// Runs `f` with both masked.
    pub(crate) fn with<R>(f: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: Interrupts are off between the two calls, and then as they were.
        unsafe {
            let flags = ffi::sluice_local_irq_save();
            let result = Self::assume(f);
            ffi::sluice_local_irq_restore(flags);
            result
        }
    }

    /// Runs `f` with pseudo-NMIs masked too.
    ///
    /// # Safety
    ///
    /// Interrupts must be off.
    pub(super) unsafe fn assume<R>(f: impl FnOnce(&Self) -> R) -> R {
        let saved: u64;
        // Unlike `local_daif_restore`, this leaves the priority mask alone, and so works in an NMI.
        // SAFETY: Masking is always safe.
        unsafe {
            asm!("mrs {}, daif", "msr daifset, #3", out(reg) saved, options(nostack, preserves_flags))
        };
        // INVARIANT: Masked above.
        let result = f(&Self(NotThreadSafe));
        // SAFETY: This is the caller's state, in which interrupts are off.
        unsafe { asm!("msr daif, {}", in(reg) saved, options(nostack, preserves_flags)) };
        result
    }
}
