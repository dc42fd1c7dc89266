// SPDX-License-Identifier: GPL-2.0

//! The system registers of a TRBE, and the memory that they may be aimed at.

use super::{ffi, ring_view::RingView};
use core::arch::asm;
use kernel::{cpu::CpuId, interrupt::LocalInterruptDisabled, page::PAGE_SIZE, sync::Arc};

/// Reads a system register that exists on this CPU. Not every assembler knows these by name.
macro_rules! read {
    ($name:ident) => {{
        let value: u64;
        asm!(concat!("mrs {}, ", name!($name)), out(reg) value, options(nostack, preserves_flags));
        value
    }};
}

macro_rules! write {
    ($name:ident, $value:expr) => {
        asm!(concat!("msr ", name!($name), ", {:x}"), in(reg) $value, options(nostack, preserves_flags))
    };
}

#[rustfmt::skip]
macro_rules! name {
    (TRBLIMITR) => { "S3_0_C9_C11_0" };
    (TRBPTR) => { "S3_0_C9_C11_1" };
    (TRBBASER) => { "S3_0_C9_C11_2" };
    (TRBSR) => { "S3_0_C9_C11_3" };
    (TRBTRG) => { "S3_0_C9_C11_6" };
    (TRBIDR) => { "S3_0_C9_C11_7" };
    (ID_AA64DFR0) => { "ID_AA64DFR0_EL1" };
    (MIDR) => { "MIDR_EL1" };
}

const ID_AA64DFR0_TRACE_BUFFER: u64 = 0xf << 44;
const TRBIDR_OWNED: u64 = 1 << 4;
const TRBLIMITR_ENABLE: u64 = 1 << 0;
/// The fill and trigger modes. The other fields would make the addresses physical.
const TRBLIMITR_MODES: u64 = 0xf << 1;

/// Returns whether the kernel is unmapped while user code runs, and with it any [`RingView`].
pub(crate) fn has_page_table_isolation() -> bool {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_kernel_unmapped_at_el0() }
}

/// `ISB`.
pub(crate) fn synchronise_context() {
    // SAFETY: A barrier has no requirement.
    unsafe { asm!("isb", options(nostack, preserves_flags)) }
}

/// `TSB CSYNC`.
pub(crate) fn synchronise_trace() {
    // SAFETY: A barrier has no requirement.
    unsafe { asm!("hint #18", options(nostack, preserves_flags)) }
}

/// `DSB NSH`.
pub(crate) fn synchronise_data() {
    // SAFETY: A barrier has no requirement.
    unsafe { asm!("dsb nsh", options(nostack, preserves_flags)) }
}

/// The registers that identify a TRBE.
pub(crate) struct Identity {
    /// `TRBIDR_EL1`.
    pub(crate) trbidr: u64,
    /// `MIDR_EL1`.
    pub(crate) midr: u32,
}

/// The TRBE of one CPU. On any other CPU, or with interrupts on, its methods do nothing.
///
/// # Invariants
///
/// While `usable` is set, `cpu` has a TRBE that is ours. That writes only while `enabled` is set,
/// and then only inside `view`, even if it overruns its limit by a page.
pub(crate) struct TraceBuffer {
    cpu: u32,
    usable: bool,
    view: Option<Arc<RingView>>,
    /// The write pointer that was set since the last enable.
    aimed_at: Option<usize>,
    enabled: bool,
}

impl TraceBuffer {
    /// Describes the TRBE that `cpu` may have.
    pub(crate) fn new(cpu: u32) -> Self {
        Self {
            cpu,
            usable: false,
            view: None,
            aimed_at: None,
            enabled: false,
        }
    }

    /// Looks for the TRBE, on its CPU.
    pub(crate) fn identify(&mut self, _irqs_off: &LocalInterruptDisabled) -> Option<Identity> {
        // SAFETY: Every CPU has the first two registers, and the third is read only if it exists.
        let (trbidr, midr) = unsafe {
            let exists = read!(ID_AA64DFR0) & ID_AA64DFR0_TRACE_BUFFER != 0;
            if !exists || CpuId::current().as_u32() != self.cpu {
                return None;
            }
            (read!(TRBIDR), read!(MIDR) as u32)
        };
        // INVARIANT: Checked above.
        self.usable = trbidr & TRBIDR_OWNED == 0;
        Some(Identity { trbidr, midr })
    }

    /// Changes the memory that the TRBE may write to, unless it is enabled. `view` must not be the
    /// last reference to a view by the time that it is replaced.
    pub(crate) fn set_view(&mut self, view: Option<Arc<RingView>>) {
        if !self.enabled {
            self.view = view;
            self.aimed_at = None;
        }
    }

    /// Sets the base and the write pointer of the disabled TRBE, as offsets into the view.
    pub(crate) fn aim(&mut self, base: usize, pointer: usize) {
        let Some(view) = self
            .view
            .as_ref()
            .filter(|_| self.is_here() && !self.enabled)
        else {
            return;
        };
        if base % PAGE_SIZE == 0 && base <= pointer && pointer < view.len() {
            // SAFETY: The TRBE is here and disabled, and both addresses are in the view.
            unsafe {
                write!(TRBBASER, view.address().wrapping_add(base));
                write!(TRBPTR, view.address().wrapping_add(pointer));
            }
            self.aimed_at = Some(pointer);
        }
    }

    /// Enables the TRBE that has just been aimed, up to the offset `limit`.
    pub(crate) fn enable(&mut self, limit: usize, modes: u64) {
        let (Some(pointer), Some(view)) = (self.aimed_at.take(), &self.view) else {
            return;
        };
        if self.is_here() && limit % PAGE_SIZE == 0 && pointer < limit && limit < view.len() {
            let limit = view.address().wrapping_add(limit) as u64;
            self.enabled = true;
            // SAFETY: The TRBE is here. Base, pointer and limit are in order, and the view goes on
            // for a page after the limit.
            unsafe {
                write!(
                    TRBLIMITR,
                    limit | (modes & TRBLIMITR_MODES) | TRBLIMITR_ENABLE
                );
                ffi::sluice_kvm_enable_trbe();
            }
        }
    }

    /// Disables the TRBE. What it still holds is written to the old view, which is unmapped only
    /// after a grace period and a barrier.
    pub(crate) fn disable(&mut self) {
        if self.is_here() {
            // SAFETY: The TRBE is here, and this can only end its writes.
            unsafe {
                write!(TRBLIMITR, read!(TRBLIMITR) & !TRBLIMITR_ENABLE);
                ffi::sluice_kvm_disable_trbe();
            }
            self.enabled = false;
        }
    }

    /// Returns the write pointer as an offset into the view, if it is in there.
    pub(crate) fn pointer(&self) -> Option<usize> {
        let view = self.view.as_ref().filter(|_| self.is_here())?;
        // SAFETY: The TRBE is here.
        let pointer = unsafe { read!(TRBPTR) } as usize;
        (pointer.checked_sub(view.address())).filter(|&offset| offset < view.len())
    }

    /// Reads `TRBSR_EL1`.
    pub(crate) fn status(&self) -> u64 {
        if !self.is_here() {
            return 0;
        }
        // SAFETY: The TRBE is here.
        unsafe { read!(TRBSR) }
    }

    /// Writes `TRBSR_EL1` of the disabled TRBE.
    pub(crate) fn set_status(&mut self, status: u64) {
        if self.is_here() && !self.enabled {
            // SAFETY: The TRBE is here, and the register has no say in where it writes.
            unsafe { write!(TRBSR, status) }
        }
    }

    /// Reads `TRBTRG_EL1`.
    pub(crate) fn trigger(&self) -> u32 {
        if !self.is_here() {
            return 0;
        }
        // SAFETY: The TRBE is here.
        (unsafe { read!(TRBTRG) }) as u32
    }

    /// Writes `TRBTRG_EL1`.
    pub(crate) fn set_trigger(&mut self, bytes: u32) {
        if self.is_here() {
            // SAFETY: The TRBE is here, and the register has no say in where it writes.
            unsafe { write!(TRBTRG, u64::from(bytes)) }
        }
    }

    fn is_here(&self) -> bool {
        // SAFETY: The function has no requirement.
        let pinned = unsafe { ffi::sluice_irqs_disabled() };
        self.usable && pinned && CpuId::current().as_u32() == self.cpu
    }
}

impl Drop for TraceBuffer {
    fn drop(&mut self) {
        if self.enabled {
            core::mem::forget(self.view.take());
        }
    }
}
