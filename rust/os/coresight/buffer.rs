// SPDX-License-Identifier: GPL-2.0

//! Offers a ring to each sink that its event can reach.
//!
//! The core calls `alloc_buffer` only on the sink of the first CPU. An event that follows a task
//! then takes the ring to the default sink of whichever CPU the task runs on.

use super::sink::{Ops, Sink, SinkDevice};
use crate::logic::ring::Ring;
use crate::os::{bus, event::Buffer, ffi, mmio::Powered, ring_view::RingPages, source::Source};
use core::marker::PhantomData;
use kernel::{
    container_of,
    device::Device,
    page::PAGE_SIZE,
    prelude::*,
    sync::{aref::ARef, Arc, UniqueArc},
};

/// The arguments of `alloc_buffer`.
///
/// # Invariants
///
/// perf is setting up the AUX area of the ring of `event`, with the `nr_pages` pages in `pages`.
pub(super) struct Request {
    pub(super) event: *mut ffi::perf_event,
    pub(super) pages: *mut *mut c_void,
    pub(super) nr_pages: usize,
    pub(super) overwrite: bool,
}

/// A ring that one sink has accepted, for itself and for those that share its events.
struct Binding<T: Sink> {
    buffer: Arc<Buffer<T::Data>>,
    ops: Arc<Ops<T>>,
    _power: Option<Powered>,
}

impl<T: Sink> Drop for Binding<T> {
    fn drop(&mut self) {
        self.ops.sink.ring_unmapped(&self.buffer.data);
    }
}

/// What the core keeps for a ring, as its `sink_config`. Drop it where sleeping is allowed.
#[repr(C)]
pub(super) struct Config<T: Sink> {
    /// An address that only sinks of one `T` share. It comes first in every `Config`.
    kind: *const c_void,
    pub(super) ring: *mut ffi::perf_buffer,
    bindings: KVec<Binding<T>>,
    /// The other sinks that its paths end at.
    reachable: KVec<Arc<Ops<T>>>,
}

impl<T: Sink> Config<T> {
    /// Fails if `first` refuses the ring. Another sink that does so refuses the event later.
    ///
    /// # Safety
    ///
    /// `first` must be the device of a registered `T`, to which the core has built a path.
    pub(super) unsafe fn new(first: *mut ffi::coresight_device, request: Request) -> Result<Self> {
        // SAFETY: By the invariant of `Request`, the event is live.
        let (ring, can_roam) = unsafe {
            let event = request.event;
            let can_roam = ffi::sluice_event_cpu(event) < 0 && !ffi::sluice_event_names_sink(event);
            (ffi::sluice_event_rb(event), can_roam)
        };
        let mut config = Self {
            // SAFETY: The caller guarantees the device.
            kind: unsafe { kind(first) },
            ring,
            bindings: KVec::new(),
            reachable: KVec::new(),
        };
        // SAFETY: The caller guarantees the device, and the path powers it.
        unsafe { config.bind(first, &request, None) }?;
        if !can_roam {
            return Ok(config);
        }

        // SAFETY: The device is registered.
        for (device, parent) in unsafe { default_sinks_like(first) }? {
            // SAFETY: The same driver has registered it, so it is a `T`, and we hold a reference.
            let (raw, ops) = unsafe {
                let raw = container_of!(bus::raw(&device), ffi::coresight_device, dev);
                (raw, Ops::<T>::of(raw))
            };
            config.reachable.push(ops.into(), GFP_KERNEL)?;
            if config.buffer(&ops).is_some() {
                continue;
            }
            // There is no path to it if all its CPUs are offline.
            if let Ok(power) = Powered::new(&parent) {
                // SAFETY: It is a registered `T`, and powered.
                let _refused = unsafe { config.bind(raw, &request, Some(power)) };
            }
        }
        Ok(config)
    }

    /// Returns the buffer that `device` is to use for the ring of `config`, if it has accepted that.
    ///
    /// # Safety
    ///
    /// `device` must be that of a registered `T`, and `config` null or a live `Config` of any type.
    pub(super) unsafe fn find(
        device: *mut ffi::coresight_device,
        config: *const c_void,
    ) -> Option<Arc<Buffer<T::Data>>> {
        // SAFETY: The caller guarantees both. A `Config` of this kind is a `Self`.
        unsafe {
            let is_own = *config.cast::<*const c_void>().as_ref()? == kind(device);
            is_own.then(|| (*config.cast::<Self>()).buffer(&Ops::of(device)).cloned())?
        }
    }

    fn buffer(&self, ops: &Ops<T>) -> Option<&Arc<Buffer<T::Data>>> {
        let is_own = |binding: &&Binding<T>| Arc::ptr_eq(&binding.ops.events, &ops.events);
        Some(&self.bindings.iter().find(is_own)?.buffer)
    }

    /// # Safety
    ///
    /// `device` must be that of a registered `T`, and stay powered until `self` is dropped.
    unsafe fn bind(
        &mut self,
        device: *mut ffi::coresight_device,
        request: &Request,
        power: Option<Powered>,
    ) -> Result {
        // SAFETY: The caller guarantees the device, and the invariant of `Request` the rest.
        let (ops, sources, ring, pages) = unsafe {
            let cpu = Some(ffi::sluice_event_cpu(request.event)).filter(|&cpu| cpu >= 0);
            (
                Ops::<T>::of(device),
                Source::list(device, cpu)?,
                Ring {
                    size: request.nr_pages.wrapping_mul(PAGE_SIZE),
                    aux_watermark: ffi::sluice_event_aux_watermark(request.event) as usize,
                    overwrite: request.overwrite,
                    task_bound: ffi::sluice_event_follows_task(request.event),
                    traces_kernel: !ffi::sluice_event_excludes_kernel(request.event),
                },
                core::slice::from_raw_parts(request.pages, request.nr_pages),
            )
        };
        // Allocated first, so that a binding exists to give the ring back once it is accepted.
        let place = UniqueArc::new_uninit(GFP_KERNEL)?;
        // INVARIANT: The device is registered and powered. perf has split its allocations.
        let data = ops
            .sink
            .ring_mapped(SinkDevice(device, PhantomData), ring, RingPages(pages))?;
        // INVARIANT: perf is setting up the AUX area with these pages.
        let buffer = Buffer {
            pages: request.pages,
            ring,
            sources,
            data,
        };
        let binding = Binding {
            buffer: place.write(buffer).into(),
            ops: ops.into(),
            _power: power,
        };
        Ok(self.bindings.push(binding, GFP_KERNEL)?)
    }
}

/// # Safety
///
/// `device` must be registered.
unsafe fn kind(device: *mut ffi::coresight_device) -> *const c_void {
    // SAFETY: The caller guarantees it.
    unsafe { (*(*device).ops).sink_ops.cast() }
}

/// Lists the sinks that have the driver of `sink` and are some CPU's default, with their parents.
///
/// Another driver's sink can go away at any time, so its pointers are compared but not followed.
///
/// # Safety
///
/// `sink` must be a registered CoreSight device.
unsafe fn default_sinks_like(
    sink: *mut ffi::coresight_device,
) -> Result<KVec<(ARef<Device>, ARef<Device>)>> {
    // SAFETY: The sink is registered, so its parent is live and bound, and both buses are
    // registered.
    let (driver, parents, sources, devices) = unsafe {
        let parent = (*sink).dev.parent;
        (
            (*parent).driver,
            bus::devices((*parent).bus)?,
            Source::list(sink, None)?,
            bus::devices((*sink).dev.bus)?,
        )
    };
    let mut found = KVec::new();
    for device in devices {
        if !sources.iter().any(|source| source.defaults_to(&device)) {
            continue;
        }
        let is_parent = |other: &&ARef<Device>| {
            // SAFETY: We hold a reference to both devices.
            unsafe {
                (*bus::raw(&device)).parent == bus::raw(other)
                    && (&raw const (*bus::raw(other)).driver).read_volatile() == driver
            }
        };
        if let Some(parent) = parents.iter().find(is_parent).cloned() {
            found.push((device, parent), GFP_KERNEL)?;
        }
    }
    Ok(found)
}
