// SPDX-License-Identifier: GPL-2.0

//! The trace units of the CPUs.

use super::{
    bus::{self, csdev},
    etf::Etf,
    ffi,
};
use kernel::{device::Device, prelude::*, sync::aref::ARef};

/// The status register of an ETMv4 or an ETE, the only per-CPU sources on arm64.
const TRCSTATR: u32 = 0x00c;
const TRCSTATR_IDLE: u32 = 1 << 0;
const TRCOSLSR: u32 = 0x304;
const TRCOSLSR_LOCKED: u32 = 1 << 1;
/// These are 0 if it has no OS lock.
const TRCOSLSR_MODEL: u32 = 0b1_1001;

/// A per-CPU source.
///
/// # Invariants
///
/// `device` is the `dev` field of a `struct coresight_device`, which is a source for `cpu`.
pub(super) struct Source {
    device: ARef<Device>,
    pub(super) cpu: c_int,
    /// Whether links lead from it to the sink that it was listed for.
    pub(super) has_route: bool,
    /// Those on that way.
    etfs: KVec<Etf>,
}

impl Source {
    /// Lists the sources for `cpu`, or for all CPUs, in the order of their CPUs.
    ///
    /// The nodes of a path are private to the CoreSight core, so this searches the bus.
    ///
    /// # Safety
    ///
    /// `sink` must be a registered CoreSight device, for which the core is setting up a ring.
    pub(super) unsafe fn list(
        sink: *mut ffi::coresight_device,
        cpu: Option<c_int>,
    ) -> Result<KVec<Self>> {
        let mut sources = KVec::new();
        // SAFETY: The sink is registered, so its bus is.
        for device in unsafe { bus::devices((*sink).dev.bus) }? {
            let raw = csdev(&device);
            // SAFETY: Every device on that bus is a CoreSight device, and we hold a reference.
            let own = unsafe {
                ffi::sluice_coresight_is_percpu_source(raw).then(|| ffi::sluice_source_cpu(raw))
            };
            if let Some(cpu) = own.filter(|&own| cpu.is_none_or(|cpu| cpu == own)) {
                let mut etfs = KVec::new();
                // SAFETY: The source is on the bus, and the caller guarantees the rest.
                let has_route = unsafe { Etf::find(raw, sink, &mut etfs) }?;
                // INVARIANT: Checked above.
                sources.push(
                    Self {
                        device,
                        cpu,
                        has_route,
                        etfs,
                    },
                    GFP_KERNEL,
                )?;
            }
        }
        sources.sort_unstable_by_key(|source| source.cpu);
        Ok(sources)
    }

    /// Returns whether the core has chosen `sink` for the events that name none.
    pub(super) fn defaults_to(&self, sink: &Device) -> bool {
        // SAFETY: By the type invariant this is a live source. Its sink is not accessed.
        unsafe { (&raw const (*csdev(&self.device)).def_sink).read_volatile() == csdev(sink) }
    }

    /// Returns whether the source is enabled, as it can be through sysfs when an event starts.
    pub(super) fn is_in_use(&self) -> bool {
        // SAFETY: By the type invariant this is a live source.
        let mode = unsafe { ffi::sluice_coresight_get_mode(csdev(&self.device)) };
        mode != ffi::cs_mode_CS_MODE_DISABLED
    }

    /// Returns whether the source is stopped and has sent all its trace.
    ///
    /// # Safety
    ///
    /// Must be called on the source's CPU with interrupts off, while it is part of a path.
    pub(super) unsafe fn is_idle(&self) -> bool {
        // SAFETY: By the type invariant this is a live source. The path keeps it powered, and pins
        // its driver and so the accessors.
        unsafe {
            let raw = csdev(&self.device);
            // A system register shows a change only after a context synchronisation.
            core::arch::asm!("isb", options(nostack, preserves_flags));
            ffi::sluice_csdev_read32(&raw mut (*raw).access, TRCSTATR) & TRCSTATR_IDLE != 0
        }
    }

    /// Returns whether its driver has saved it for a power-down. A pause makes it idle too, but only
    /// a save sets the OS lock.
    ///
    /// # Safety
    ///
    /// As for [`Source::is_idle`].
    pub(super) unsafe fn is_saved(&self) -> bool {
        // SAFETY: As there.
        unsafe {
            let status =
                || ffi::sluice_csdev_read32(&raw mut (*csdev(&self.device)).access, TRCOSLSR);
            self.is_idle() && (status() & TRCOSLSR_LOCKED != 0 || status() & TRCOSLSR_MODEL == 0)
        }
    }

    /// Returns whether an ETF keeps its trace.
    ///
    /// # Safety
    ///
    /// It must be part of a path to the sink that it was listed for.
    pub(super) unsafe fn is_diverted(&self) -> bool {
        // SAFETY: They are part of that path.
        self.etfs.iter().any(|etf| unsafe { etf.is_sink() })
    }

    /// Stops or restarts the source, if perf has enabled it. Returns false on a failure.
    ///
    /// # Safety
    ///
    /// Must be called on the source's CPU with interrupts off, while perf has a path from it.
    pub(super) unsafe fn set_running(&self, running: bool) -> bool {
        // SAFETY: By the type invariant this is a live source. perf changes its mode only on this
        // CPU. The path pins its driver, and with it the operations.
        unsafe {
            let raw = csdev(&self.device);
            if ffi::sluice_coresight_get_mode(raw) != ffi::cs_mode_CS_MODE_PERF {
                return true;
            }
            let operations = &*(*(*raw).ops).source_ops;
            match (running, operations.pause_perf, operations.resume_perf) {
                (false, Some(pause), _) => {
                    pause(raw);
                    true
                }
                // The ETM driver reports success even if the unit has not started in time.
                (true, _, Some(resume)) => resume(raw) == 0 && !self.is_idle(),
                _ => false,
            }
        }
    }
}
