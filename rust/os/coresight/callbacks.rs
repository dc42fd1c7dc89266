// SPDX-License-Identifier: GPL-2.0

//! Answers the CoreSight core's calls to a sink.

use super::{
    config::{Config, Request},
    Refusal, Sink, SinkDevice, Stop,
};
use crate::os::{
    aux_ring::Link,
    ffi,
    ring_table::{self, Entry},
    source::Source,
};
use core::marker::PhantomData;
use kernel::{
    container_of, cpu::CpuId, error::from_result, interrupt::LocalInterruptDisabled, prelude::*,
    sync::Arc,
};

/// What a CoreSight device's `ops` points into. The device's own driver data belongs to the core,
/// and that of its parent is not set until the probe returns.
pub(super) struct Callbacks<T> {
    pub(super) ops: ffi::coresight_ops,
    sink: Arc<T>,
}

impl<T: Sink> Callbacks<T> {
    /// The core lets an event move between sinks only if they have the same table. This is the one
    /// place that takes its address.
    const SINK_OPS: &'static ffi::coresight_ops_sink = &ffi::coresight_ops_sink {
        enable: Some(Self::enable),
        disable: Some(Self::disable),
        alloc_buffer: Some(Self::alloc_buffer),
        free_buffer: Some(Self::free_buffer),
        update_buffer: Some(Self::update_buffer),
    };

    /// `per_cpu` says that the sink loses its state when its CPU is powered down.
    pub(super) fn new(sink: Arc<T>, per_cpu: bool) -> Self {
        // SAFETY: All zeroes is a valid table with no operation.
        let mut ops: ffi::coresight_ops = unsafe { core::mem::zeroed() };
        ops.sink_ops = Self::SINK_OPS;
        if per_cpu {
            ops.pm_save_disable = Some(Self::save);
            ops.pm_restore_enable = Some(Self::restore);
        }
        Self { ops, sink }
    }

    /// Returns an address that only sinks of one `T` share.
    ///
    /// # Safety
    ///
    /// `device` must be registered.
    unsafe fn kind(device: *mut ffi::coresight_device) -> *const c_void {
        // SAFETY: The caller guarantees it.
        unsafe { (*(*device).ops).sink_ops.cast() }
    }

    /// # Safety
    ///
    /// Only for the CoreSight core to call, through the `ops` of a `Self`.
    unsafe extern "C" fn save(device: *mut ffi::coresight_device) -> c_int {
        // SAFETY: The core passes our device, from a CPU power notifier with interrupts off.
        unsafe { Self::sink(device).powering_down(LocalInterruptDisabled::assume_disabled()) };
        0
    }

    /// # Safety
    ///
    /// Only for the CoreSight core to call, through the `ops` of a `Self`.
    unsafe extern "C" fn restore(device: *mut ffi::coresight_device) {
        // SAFETY: The core passes our device, from a CPU power notifier with interrupts off.
        unsafe { Self::sink(device).powered_up(LocalInterruptDisabled::assume_disabled()) }
    }

    /// # Safety
    ///
    /// The `ops` of `device` must be those of a `Self` that outlives `'a`.
    pub(super) unsafe fn sink<'a>(device: *mut ffi::coresight_device) -> &'a Arc<T> {
        // SAFETY: The caller guarantees it.
        unsafe { &(*container_of!((*device).ops.cast_mut(), Callbacks<T>, ops)).sink }
    }

    /// # Safety
    ///
    /// Only for the CoreSight core to call, through [`Self::SINK_OPS`].
    unsafe extern "C" fn alloc_buffer(
        device: *mut ffi::coresight_device,
        event: *mut ffi::perf_event,
        pages: *mut *mut c_void,
        nr_pages: c_int,
        overwrite: bool,
    ) -> *mut c_void {
        // INVARIANT: That is when the core calls, and what it passes.
        let request = Request {
            event,
            pages,
            nr_pages: nr_pages as usize,
            overwrite,
        };
        let configure = || -> Result<KBox<Config<T>>> {
            let place = ring_table::Place::new(GFP_KERNEL)?;
            // SAFETY: The core passes our device, and has built a path to it.
            let (config, kind) = unsafe { (Config::new(device, request)?, Self::kind(device)) };
            let config = KBox::new(config, GFP_KERNEL)?;
            let entry = Entry {
                kind,
                config: (&raw const *config).cast(),
            };
            ring_table::insert(config.ring, entry, place);
            Ok(config)
        };
        configure().map_or(core::ptr::null_mut(), |config| {
            KBox::into_raw(config).cast()
        })
    }

    /// # Safety
    ///
    /// Only for the CoreSight core to call, through [`Self::SINK_OPS`].
    unsafe extern "C" fn free_buffer(raw: *mut c_void) {
        // SAFETY: The core passes back, once, what `alloc_buffer` returned.
        let config = unsafe { KBox::from_raw(raw.cast::<Config<T>>()) };
        ring_table::remove(config.ring, raw);
        // A CPU that has just closed its transaction may still be using the path, which the core
        // frees after this call. It has interrupts off, so a grace period outlasts it.
        // SAFETY: The core calls from a workqueue.
        unsafe { ffi::synchronize_rcu() };
        drop(config);
    }

    /// # Safety
    ///
    /// Only for the CoreSight core to call, through [`Self::SINK_OPS`].
    unsafe extern "C" fn enable(
        device: *mut ffi::coresight_device,
        mode: ffi::cs_mode,
        path: *mut ffi::coresight_path,
    ) -> c_int {
        // SAFETY: The core passes our device.
        let (sink, kind) = unsafe { (Self::sink(device), Self::kind(device)) };
        if mode != ffi::cs_mode_CS_MODE_PERF {
            // INVARIANT: The core has built a path to the sink, which powers it.
            let device = SinkDevice(device, PhantomData);
            return from_result(|| sink.sysfs_source_starting(device).map(|()| 0));
        }
        // SAFETY: perf starts an event with interrupts off, and the PMU driver has put its open
        // handle in the path.
        let (irqs_off, handle, ring, event, aux) = unsafe {
            let handle = (*path).handle;
            (
                LocalInterruptDisabled::assume_disabled(),
                handle,
                (*handle).rb,
                (*handle).event,
                ffi::perf_get_aux(handle),
            )
        };
        let buffer = ring_table::find(ring, |entry| {
            let config = (entry.kind == kind).then_some(entry.config.cast::<Config<T>>())?;
            // SAFETY: An entry of this kind is a `Config<T>`, which is freed only after the entry
            // has gone.
            unsafe { &*config }.buffer(sink).cloned()
        });
        let Some(buffer) = buffer else {
            sink.source_refused(irqs_off, Refusal::ForeignRing);
            return EBUSY.to_errno();
        };
        if Source::of_cpu(&buffer.sources, CpuId::current().as_u32()).is_some_and(Source::is_in_use)
        {
            // It would fail to start, and meanwhile send us someone else's trace.
            sink.source_refused(irqs_off, Refusal::SourceInUse);
            return EBUSY.to_errno();
        }
        // INVARIANT: This is `enable`. Only a ring that went through our `alloc_buffer` comes here,
        // so the newest entry for its address is for its AUX area.
        let link = Link {
            handle,
            event,
            path,
            aux,
            buffer,
            stopping: false,
        };
        sink.links().edit(irqs_off, |slot| *slot = Some(link));
        sink.source_starting(irqs_off);
        0
    }

    /// Always reports 0 bytes, because the sink ends the transaction itself if it has any.
    ///
    /// # Safety
    ///
    /// Only for the CoreSight core to call, through [`Self::SINK_OPS`].
    unsafe extern "C" fn update_buffer(
        device: *mut ffi::coresight_device,
        handle: *mut ffi::perf_output_handle,
        _config: *mut c_void,
    ) -> c_ulong {
        // SAFETY: The core passes our device and an open handle. perf stops an event with
        // interrupts off. It also comes here, possibly in an NMI, when the user pauses the source:
        // the event then runs on, and there is nothing to tell the sink.
        unsafe {
            if ffi::sluice_event_stopped((*handle).event) {
                Self::stop(
                    Self::sink(device),
                    LocalInterruptDisabled::assume_disabled(),
                );
            }
        }
        0
    }

    /// # Safety
    ///
    /// Only for the CoreSight core to call, through [`Self::SINK_OPS`].
    unsafe extern "C" fn disable(device: *mut ffi::coresight_device) -> c_int {
        // SAFETY: The core passes our device. The mode is that of the source being stopped, and perf
        // stops an event on its CPU with interrupts off.
        let (sink, irqs_off) = unsafe {
            if ffi::sluice_coresight_get_mode(device) == ffi::cs_mode_CS_MODE_SYSFS {
                Self::sink(device).sysfs_source_stopped();
                return 0;
            }
            (
                Self::sink(device),
                LocalInterruptDisabled::assume_disabled(),
            )
        };
        // `update_buffer` is skipped if the handle is closed, the source failed to start, or perf
        // throttles the event.
        Self::stop(sink, irqs_off);
        // Not the last reference to the buffer: perf frees that after the event has stopped.
        sink.links().edit(irqs_off, |slot| *slot = None);
        0
    }

    fn stop(sink: &T, irqs_off: &LocalInterruptDisabled) {
        let mut stop = None;
        sink.links().edit(irqs_off, |slot| {
            if let Some(link) = slot.as_mut().filter(|link| !link.stopping) {
                link.stopping = true;
                stop = Some(match link.is_throttled_by_perf() {
                    true => Stop::Throttled,
                    false => Stop::Orderly,
                });
            }
        });
        if let Some(stop) = stop {
            sink.source_stopped(irqs_off, stop);
        }
    }
}
