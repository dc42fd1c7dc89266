// SPDX-License-Identifier: GPL-2.0

//! Offers a ring to each sink that its event can reach.
//!
//! The core calls `alloc_buffer` only on the sink of the first CPU. An event that follows a task
//! then takes the ring to the default sink of whichever CPU the task runs on.
//!
//! A sink's `enable` is not given what its `alloc_buffer` returned, and the core's way to it is
//! private. Both see the address of the ring, so that is the key to a table. Buffers are freed from
//! a workqueue, by which time the address may have been reused: the newest entry wins. It can be
//! for another sink, so there is one table for the whole module. It is an XArray, because a context
//! switch must be able to read it without a lock.

use super::sink::{Drvdata, SinkDevice, SinkOps};
use crate::logic::ring::Ring;
use crate::os::{
    bus::{self, csdev},
    compat::synchronize_rcu,
    event::AuxBuffer,
    ffi,
    irqs_off::IrqsOff,
    mapping::Mapping,
    mmio::Powered,
    source::Source,
    try_collect,
};
use kernel::{
    device::Device,
    error::to_result,
    prelude::*,
    sync::{aref::ARef, Arc, UniqueArc},
};

/// A ring that one sink has accepted, for itself and for those that share its events.
struct Accepted<T: SinkOps> {
    buffer: Arc<AuxBuffer<T::Data>>,
    ops: Arc<Drvdata<T>>,
    _power: Option<Powered>,
}

impl<T: SinkOps> Drop for Accepted<T> {
    fn drop(&mut self) {
        self.ops.sink.ring_unmapped(&self.buffer.data);
    }
}

/// Returns the index of `ring` in the table.
fn key(ring: *mut ffi::perf_buffer) -> c_ulong {
    ring.addr() >> 3
}

/// What the core keeps for a ring, as its `sink_config`. Drop it where sleeping is allowed.
#[repr(C)]
pub(super) struct Config<T: SinkOps> {
    /// An address that only sinks of one `T` share. It comes first in every `Config`.
    kind: *const ffi::coresight_ops_sink,
    key: c_ulong,
    accepted: KVec<Accepted<T>>,
    /// The other sinks that its paths end at.
    reachable: KVec<Arc<Drvdata<T>>>,
}

impl<T: SinkOps> Config<T> {
    /// Fails if `first` refuses the ring. Another sink that does so refuses the event later.
    ///
    /// # Safety
    ///
    /// `first` must be the device of a registered `T`, to which the core has built a path.
    /// `ring` must describe `mapping`.
    pub(super) unsafe fn new(first: &Device, ring: Ring, mapping: Mapping<'_>) -> Result<Self> {
        let event = mapping.event;
        // SAFETY: The caller guarantees the device and the event.
        let (kind, key, cpu, names_sink) = unsafe {
            (
                (*(*csdev(first)).ops).sink_ops,
                key(ffi::sluice_event_rb(event)),
                Some(ffi::sluice_event_cpu(event)).filter(|&cpu| cpu >= 0),
                ffi::sluice_event_names_sink(event),
            )
        };
        let mut config = Self {
            kind,
            key,
            accepted: KVec::new(),
            reachable: KVec::new(),
        };
        // SAFETY: The caller guarantees the device and the ring, and the path powers the device.
        unsafe { config.offer(first, cpu, ring, mapping, None) }?;
        if cpu.is_some() || names_sink {
            return Ok(config);
        }

        // SAFETY: The device is registered.
        for (device, parent) in unsafe { default_sinks_like(csdev(first)) }? {
            // SAFETY: The same driver has registered it, so it is a `T`, and we hold a reference.
            let ops = unsafe { Drvdata::<T>::of(csdev(&device)) };
            config.reachable.push(ops.into(), GFP_KERNEL)?;
            if config.buffer(&ops).is_some() {
                continue;
            }
            // There is no path to it if all its CPUs are offline.
            if let Ok(power) = Powered::new(&parent) {
                // SAFETY: It is a registered `T`, and powered.
                let _refused = unsafe { config.offer(&device, cpu, ring, mapping, Some(power)) };
            }
        }
        Ok(config)
    }

    /// Enters it in the table, and returns it for the core to keep.
    pub(super) fn publish(self) -> Result<*mut c_void> {
        let mut this = KBox::new(self, GFP_KERNEL)?;
        // SAFETY: The table is static, and does not follow its entries.
        to_result(unsafe { ffi::sluice_ring_table_store(this.key, (&raw mut *this).cast()) })?;
        Ok(KBox::into_raw(this).cast())
    }

    /// # Safety
    ///
    /// Only for the core to call, as the `free_buffer` of a `T`.
    pub(super) unsafe extern "C" fn free(raw: *mut c_void) {
        let config = raw.cast::<Self>();
        // SAFETY: The core passes back, once and from a workqueue, what `publish` returned. A CPU
        // that has just found the entry or closed its handle may still be using that, or the path
        // that the core frees next. It has interrupts off, so a grace period outlasts it.
        unsafe {
            // This leaves a newer entry alone.
            ffi::sluice_ring_table_erase((*config).key, raw);
            synchronize_rcu();
            drop(KBox::from_raw(config));
        }
    }

    /// Returns the buffer that the sink of `ops` is to use for `ring`, if it has accepted that.
    pub(super) fn find(
        _irqs_off: &IrqsOff,
        ops: &Drvdata<T>,
        ring: *mut ffi::perf_buffer,
    ) -> Option<Arc<AuxBuffer<T::Data>>> {
        // SAFETY: An entry of the table is a `Config`, which is freed a grace period after its
        // removal. One of this kind is a `Self`.
        unsafe {
            let config = ffi::sluice_ring_table_load(key(ring));
            let kind = config.cast::<*const ffi::coresight_ops_sink>().as_ref()?;
            (*kind == ops.table.sink_ops).then(|| (*config.cast::<Self>()).buffer(ops).cloned())?
        }
    }

    fn buffer(&self, ops: &Drvdata<T>) -> Option<&Arc<AuxBuffer<T::Data>>> {
        let is_own = |entry: &&Accepted<T>| Arc::ptr_eq(&entry.ops.events, &ops.events);
        Some(&self.accepted.iter().find(is_own)?.buffer)
    }

    /// # Safety
    ///
    /// `device` must be that of a registered `T`, and stay powered until `self` is dropped.
    /// `ring` must describe `mapping`.
    unsafe fn offer(
        &mut self,
        device: &Device,
        cpu: Option<c_int>,
        ring: Ring,
        mapping: Mapping<'_>,
        power: Option<Powered>,
    ) -> Result {
        let raw = csdev(device);
        // SAFETY: The caller guarantees the device.
        let (ops, sources) = unsafe { (Drvdata::<T>::of(raw), Source::list(raw, cpu)?) };
        // Allocated first, so that an entry exists to give the ring back once it is accepted.
        let place = UniqueArc::new_uninit(GFP_KERNEL)?;
        // INVARIANT: The device is registered and powered.
        let device = SinkDevice(device, ffi::cs_mode_CS_MODE_PERF);
        // INVARIANT: perf is setting up the AUX area with these pages.
        let buffer = AuxBuffer {
            pages: mapping.pages.0.as_ptr(),
            ring,
            owner: (mapping.event, mapping.file()),
            sources,
            data: ops.sink.ring_mapped(device, ring, mapping)?,
        };
        let entry = Accepted {
            buffer: place.write(buffer).into(),
            ops: ops.into(),
            _power: power,
        };
        Ok(self.accepted.push(entry, GFP_KERNEL)?)
    }
}

/// Lists the sinks that have the driver of `sink` and are some CPU's default, with their parents.
///
/// Another driver's sink can go away at any time, so its pointers are compared but not followed.
///
/// # Safety
///
/// `sink` must be a registered CoreSight device, for which the core is setting up a ring.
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
    let with_parent = |device: ARef<Device>| {
        // SAFETY: We hold a reference to both devices.
        let parent = parents.iter().find(|other| unsafe {
            (*bus::raw(&device)).parent == bus::raw(other)
                && (&raw const (*bus::raw(other)).driver).read_volatile() == driver
        })?;
        Some(Ok((device, parent.clone())))
    };
    let is_default = |device: &ARef<Device>| sources.iter().any(|each| each.defaults_to(device));
    let defaults = devices.into_iter().filter(is_default);
    try_collect(defaults.filter_map(with_parent))
}
