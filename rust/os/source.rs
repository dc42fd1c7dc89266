// SPDX-License-Identifier: GPL-2.0

//! The trace units of the CPUs.

use super::ffi;
use kernel::{container_of, device::Device, prelude::*, sync::aref::ARef};

/// A per-CPU source.
///
/// # Invariants
///
/// `device` is the `dev` field of a `struct coresight_device`, which is a source for `cpu`.
pub(super) struct Source {
    device: ARef<Device>,
    cpu: c_int,
}

struct Search {
    cpu: Option<c_int>,
    found: KVec<Source>,
}

impl Source {
    /// Lists the sources for `cpu`, or for all CPUs, in the order of their CPUs.
    ///
    /// The nodes of a path are private to the CoreSight core, so this searches the bus.
    ///
    /// # Safety
    ///
    /// `sink` must be a registered CoreSight device.
    pub(super) unsafe fn list(
        sink: *mut ffi::coresight_device,
        cpu: Option<c_int>,
    ) -> Result<KVec<Self>> {
        let mut search = Search {
            cpu,
            found: KVec::new(),
        };
        // SAFETY: The sink's bus is the CoreSight bus, and the data is the `Search` that `visit`
        // expects.
        kernel::error::to_result(unsafe {
            ffi::bus_for_each_dev(
                (*sink).dev.bus,
                core::ptr::null_mut(),
                (&raw mut search).cast(),
                Some(Self::visit),
            )
        })?;
        search.found.sort_unstable_by_key(|source| source.cpu);
        Ok(search.found)
    }

    /// # Safety
    ///
    /// Only as the callback of the search in [`Source::list`].
    unsafe extern "C" fn visit(device: *mut ffi::device, search: *mut c_void) -> c_int {
        // SAFETY: `list` passes a `Search`. The bus keeps `device` alive during the call, and all
        // its devices are CoreSight devices.
        let (search, source) = unsafe {
            let raw = container_of!(device, ffi::coresight_device, dev);
            if !ffi::sluice_coresight_is_percpu_source(raw) {
                return 0;
            }
            // INVARIANT: Checked above.
            let source = Self {
                device: Device::get_device(device),
                cpu: (*raw).cpu,
            };
            (&mut *search.cast::<Search>(), source)
        };
        if search.cpu.is_some_and(|cpu| cpu != source.cpu) {
            return 0;
        }
        search
            .found
            .push(source, GFP_KERNEL)
            .map_or(ENOMEM.to_errno(), |()| 0)
    }

    /// Finds the source for `cpu` in the result of [`Source::list`].
    pub(super) fn of_cpu(sources: &[Self], cpu: u32) -> Option<&Self> {
        let index = sources.binary_search_by_key(&(cpu as c_int), |source| source.cpu);
        sources.get(index.ok()?)
    }

    /// Stops or restarts the source, if it is enabled on `path`.
    ///
    /// # Safety
    ///
    /// Must be called on the source's CPU with interrupts off, and `path` must not be null.
    pub(super) unsafe fn set_running(&self, path: *mut ffi::coresight_path, running: bool) {
        let device = core::ptr::from_ref::<Device>(&self.device).cast_mut();
        // SAFETY: By the type invariant this is a live source. Its `path` changes only on this CPU.
        // While that is set, the path pins the source's driver, and with it the operations.
        unsafe {
            let raw = container_of!(device.cast::<ffi::device>(), ffi::coresight_device, dev);
            if (*raw).path != path {
                return;
            }
            let operations = &*(*(*raw).ops).source_ops;
            match (running, operations.pause_perf, operations.resume_perf) {
                (false, Some(pause), _) => pause(raw),
                (true, _, Some(resume)) => _ = resume(raw),
                _ => {}
            }
        }
    }
}
