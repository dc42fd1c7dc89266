// SPDX-License-Identifier: GPL-2.0

//! The system registers of a TRBE, and the memory that they may be aimed at.

use super::{ffi, irqs_off::IrqsOff, log, ring_view::RingView};
use crate::logic::hw::port::{Barrier, TrbePort};
use crate::logic::hw::trbe::{Caps, Unsupported};
use core::{arch::asm, ops::Range};
use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Full},
        Arc,
    },
};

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

/// Set while an [`Exclusive`] exists.
static TAKEN: Atomic<u32> = Atomic::new(0);

/// The right to the TRBEs, which every [`TraceBuffer`] shares.
struct Exclusive;

impl Drop for Exclusive {
    fn drop(&mut self) {
        TAKEN.xchg(0, Full);
    }
}

/// The TRBE of one CPU. On any other CPU, or with interrupts on, its methods do nothing.
///
/// # Invariants
///
/// There is at most one for `cpu`. While `usable` is set, that has a TRBE that is ours. It writes
/// only while `enabled` is set, and then only inside `view`, even if it overruns its limit by a page.
pub(crate) struct TraceBuffer {
    cpu: u32,
    usable: bool,
    /// What its limit must be a multiple of.
    granule: usize,
    view: Option<Arc<RingView>>,
    enabled: bool,
    _all: Arc<Exclusive>,
}

impl TraceBuffer {
    /// Describes the TRBE that each CPU may have, from CPU 0 on. Fails with `EBUSY` while any of an
    /// earlier call is left.
    pub(crate) fn all() -> Result<impl Iterator<Item = Self>> {
        if TAKEN.xchg(1, Full) != 0 {
            return Err(EBUSY);
        }
        let all = Arc::new(Exclusive, GFP_KERNEL)?;
        // SAFETY: The function has no requirement.
        let granule = match unsafe { ffi::sluice_system_supports_4kb_granule() } {
            true => kernel::sizes::SZ_4K,
            false => PAGE_SIZE,
        };
        // INVARIANT: Each number is given out once.
        Ok((0..nr_cpu_ids()).map(move |cpu| Self {
            cpu,
            usable: false,
            granule,
            view: None,
            enabled: false,
            _all: all.clone(),
        }))
    }

    /// Looks for the TRBE, on its CPU.
    pub(crate) fn identify(&mut self, _irqs_off: &IrqsOff) -> Option<Result<Caps, Unsupported>> {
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
        Some(Caps::probe(trbidr, midr, self.granule))
    }

    /// Changes the memory that the TRBE may write to, unless it is enabled. `view` must not be the
    /// last reference to a view by the time that it is replaced.
    pub(crate) fn set_view(&mut self, view: Option<Arc<RingView>>) {
        match self.enabled {
            true => log::warn_once("the ring changes under an enabled TRBE"),
            false => self.view = view,
        }
    }

    fn is_here(&self) -> bool {
        // SAFETY: The function has no requirement.
        let pinned = unsafe { ffi::sluice_irqs_disabled() };
        self.usable && pinned && CpuId::current().as_u32() == self.cpu
    }
}

impl TrbePort for TraceBuffer {
    const PAGE: usize = PAGE_SIZE;

    fn enable(&mut self, window: Range<usize>, modes: u64) -> bool {
        let fits = |view: &&Arc<RingView>| {
            window.end & self.granule.wrapping_sub(1) == 0
                && window.start < window.end
                && window.end <= view.len().saturating_sub(PAGE_SIZE)
        };
        let Some(base) = self.view.as_ref().filter(fits).map(|view| view.address()) else {
            return false;
        };
        if self.enabled || !self.is_here() {
            return false;
        }
        self.enabled = true;
        let limit = base.wrapping_add(window.end) as u64 | (modes & TRBLIMITR_MODES);
        // SAFETY: The TRBE is here and disabled. Base, pointer and limit are in order, and the view
        // goes on for a page after the limit. It sees the new addresses before it is enabled.
        unsafe {
            write!(TRBBASER, base);
            write!(TRBPTR, base.wrapping_add(window.start));
            self.barrier(Barrier::Context);
            write!(TRBLIMITR, limit | TRBLIMITR_ENABLE);
            ffi::sluice_kvm_enable_trbe();
        }
        self.barrier(Barrier::Context);
        true
    }

    fn disable(&mut self) {
        if !self.is_here() {
            return;
        }
        // One that we did not enable may be aimed at another kernel's memory.
        if self.enabled {
            self.barrier(Barrier::Trace);
            self.barrier(Barrier::Data);
        }
        // SAFETY: The TRBE is here, and this can only end its writes.
        unsafe {
            write!(TRBLIMITR, read!(TRBLIMITR) & !TRBLIMITR_ENABLE);
            ffi::sluice_kvm_disable_trbe();
        }
        // With erratum 2064142, the next window's addresses would be lost without this.
        self.barrier(Barrier::Trace);
        self.barrier(Barrier::Data);
        self.barrier(Barrier::Context);
        // INVARIANT: It is drained, and the disable has taken effect.
        self.enabled = false;
    }

    fn pointer(&self) -> Option<usize> {
        let view = self.view.as_ref().filter(|_| self.is_here())?;
        // SAFETY: The TRBE is here.
        let pointer = unsafe { read!(TRBPTR) } as usize;
        (pointer.checked_sub(view.address())).filter(|&offset| offset < view.len())
    }

    fn status(&self) -> u64 {
        if !self.is_here() {
            return 0;
        }
        // SAFETY: The TRBE is here.
        unsafe { read!(TRBSR) }
    }

    fn set_status(&mut self, status: u64) {
        if self.is_here() && !self.enabled {
            // SAFETY: The TRBE is here, and the register has no say in where it writes.
            unsafe { write!(TRBSR, status) }
        }
    }

    fn trigger(&self) -> u32 {
        if !self.is_here() {
            return 0;
        }
        // SAFETY: The TRBE is here.
        (unsafe { read!(TRBTRG) }) as u32
    }

    fn set_trigger(&mut self, bytes: u32) {
        if self.is_here() {
            // SAFETY: The TRBE is here, and the register has no say in where it writes.
            unsafe { write!(TRBTRG, u64::from(bytes)) }
        }
    }

    fn barrier(&self, barrier: Barrier) {
        // SAFETY: A barrier has no requirement.
        unsafe {
            match barrier {
                Barrier::Context => asm!("isb", options(nostack, preserves_flags)),
                Barrier::Trace => asm!("hint #18", options(nostack, preserves_flags)),
                Barrier::Data => asm!("dsb nsh", options(nostack, preserves_flags)),
            }
        }
    }
}

impl Drop for TraceBuffer {
    fn drop(&mut self) {
        if self.enabled {
            core::mem::forget((self.view.take(), self._all.clone()));
        }
    }
}
