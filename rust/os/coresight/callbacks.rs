// SPDX-License-Identifier: GPL-2.0

//! Answers the CoreSight core's calls to a sink.
//!
//! Each function here is only for the core to call, through the [`table`] of the same `T`. The core
//! holds a reference to the device that it passes.

use super::{
    buffer::Config,
    sink::{Drvdata, EventOps, Refusal, SinkDevice, SinkOps},
};
use crate::logic::{primitives::Event as _, ring::Ring, stream::Stop};
use crate::os::{
    event::Event, ffi, irqs_off::IrqsOff, mapping::Mapping, ring_view::RingPages, source::Source,
};
use kernel::{
    cpu::CpuId, device::Device, error::from_result, page::PAGE_SIZE, prelude::*,
    sync::atomic::Relaxed,
};

/// The bit of `config1` with which an event turns the throttle off. The PMU uses none of them.
const NO_THROTTLE: u64 = 1 << 63;

/// # Safety
///
/// `event` must be live.
unsafe fn has_no_throttle(event: *mut ffi::perf_event) -> bool {
    // SAFETY: The caller guarantees it.
    unsafe { ffi::sluice_event_config1(event) & NO_THROTTLE != 0 }
}

/// Returns the operations of a `T`.
pub(super) fn table<T: SinkOps>() -> ffi::coresight_ops {
    ffi::coresight_ops {
        // The core lets an event move between sinks only if this address is the same.
        sink_ops: const {
            &ffi::coresight_ops_sink {
                enable: Some(enable::<T, _>),
                disable: Some(disable::<T>),
                alloc_buffer: Some(alloc_buffer::<T>),
                free_buffer: Some(Config::<T>::free),
                update_buffer: Some(update_buffer::<T>),
            }
        },
        ..Default::default()
    }
}

/// # Safety
///
/// See the module.
unsafe extern "C" fn alloc_buffer<T: SinkOps>(
    device: *mut ffi::coresight_device,
    event: *mut ffi::perf_event,
    pages: *mut *mut c_void,
    nr_pages: c_int,
    overwrite: bool,
) -> *mut c_void {
    // SAFETY: The core has built a path to the device, and perf is setting up the AUX area of the
    // event with these pages.
    let config = unsafe {
        let ring = Ring {
            size: (nr_pages as usize).wrapping_mul(PAGE_SIZE),
            aux_watermark: ffi::sluice_event_aux_watermark(event) as usize,
            overwrite,
            per_cpu: ffi::sluice_event_cpu(event) >= 0,
            task_bound: ffi::sluice_event_follows_task(event),
            traces_kernel: !ffi::sluice_event_excludes_kernel(event),
            no_throttle: has_no_throttle(event),
        };
        // INVARIANT: perf has split its allocations.
        let pages = RingPages(core::slice::from_raw_parts(pages, nr_pages as usize));
        // INVARIANT: perf sets up an AUX area only in `mmap`.
        let mapping = Mapping { event, pages };
        Config::<T>::new(Device::from_raw(&raw mut (*device).dev), ring, mapping)
    };
    (config.and_then(Config::publish)).unwrap_or(core::ptr::null_mut())
}

/// # Safety
///
/// See the module. The kernel's headers say what `Data` is.
unsafe extern "C" fn enable<T: SinkOps, Data>(
    device: *mut ffi::coresight_device,
    mode: ffi::cs_mode,
    data: *mut Data,
) -> c_int {
    // SAFETY: The device is that of a `T`.
    let ops = unsafe { Drvdata::<T>::of(device) };
    if mode != ffi::cs_mode_CS_MODE_PERF {
        // SAFETY: The device is live.
        // INVARIANT: The core has built a path to the sink, which powers it.
        let device = SinkDevice(unsafe { Device::from_raw(&raw mut (*device).dev) }, mode);
        return from_result(|| {
            ops.sink.sysfs_source_starting(device)?;
            ops.sysfs_sources.fetch_add(1, Relaxed);
            Ok(0)
        });
    }
    let sink = ops.sink.event_ops();
    let start = |irqs_off: &IrqsOff| {
        // SAFETY: This is `enable`, for perf.
        let event = unsafe { new_event(irqs_off, &ops, ffi::sluice_sink_handle(data.cast())) }
            .inspect_err(|&refusal| sink.source_refused(irqs_off, refusal))
            .ok()?;
        ops.events.0.with(irqs_off, |slot| {
            sink.source_starting(irqs_off, &event);
            if event.handle().is_none() {
                sink.source_stopped(irqs_off, &event, Stop::Orderly);
                return None;
            }
            *slot = Some(event);
            Some(0)
        })?
    };
    // SAFETY: perf starts an event with interrupts off.
    unsafe { IrqsOff::assume(start) }.unwrap_or(EBUSY.to_errno())
}

/// # Safety
///
/// The arguments must be those of an `enable` for perf.
unsafe fn new_event<T: SinkOps>(
    irqs_off: &IrqsOff,
    ops: &Drvdata<T>,
    handle: *mut ffi::perf_output_handle,
) -> Result<Event<T::Data>, Refusal> {
    if ops.sink.event_ops().is_suspended() {
        return Err(Refusal::Suspended);
    }
    // SAFETY: The PMU driver has opened its handle.
    unsafe {
        let buffer = Config::find(irqs_off, ops, (*handle).rb).ok_or(Refusal::ForeignRing)?;
        let cpu = CpuId::current().as_u32() as c_int;
        let source = buffer.sources.binary_search_by_key(&cpu, |each| each.cpu);
        let source = source.map_err(|_| Refusal::ForeignRing)?;
        if buffer.sources.get(source).is_some_and(Source::is_in_use) {
            // It would fail to start, and meanwhile send us someone else's trace.
            return Err(Refusal::SourceInUse);
        }
        let event = (*handle).event;
        // INVARIANT: This is `enable`. Only a ring that went through our `alloc_buffer` comes here,
        // so the newest entry for its address is for its AUX area.
        Ok(Event {
            handle,
            event,
            aux: ffi::perf_get_aux(handle),
            format: T::FORMAT,
            ring: Ring {
                task_bound: ffi::sluice_event_follows_task(event),
                traces_kernel: !ffi::sluice_event_excludes_kernel(event),
                no_throttle: has_no_throttle(event),
                ..buffer.ring
            },
            buffer,
            source,
        })
    }
}

/// Always reports 0 bytes, because the sink closes the handle itself if it has any.
///
/// # Safety
///
/// See the module.
unsafe extern "C" fn update_buffer<T: SinkOps>(
    device: *mut ffi::coresight_device,
    handle: *mut ffi::perf_output_handle,
    _config: *mut c_void,
) -> c_ulong {
    // SAFETY: The handle is open. perf stops an event with interrupts off, and calls `disable` next.
    // It also comes here, possibly in an NMI, when the user pauses the source: the event then runs
    // on, and there is nothing to tell the sink.
    unsafe {
        if ffi::sluice_event_stopped((*handle).event) {
            stop(&Drvdata::<T>::of(device), false);
        }
    }
    0
}

/// # Safety
///
/// See the module.
unsafe extern "C" fn disable<T: SinkOps>(device: *mut ffi::coresight_device) -> c_int {
    // SAFETY: The device is that of a `T`. Only perf calls with interrupts off.
    unsafe {
        let ops = Drvdata::<T>::of(device);
        if ffi::sluice_irqs_disabled() {
            // `update_buffer` is skipped if the handle is closed, the source failed to start, or
            // perf throttles the event.
            stop(&ops, true);
        } else {
            ops.sink.sysfs_source_stopped();
            ops.sysfs_sources.fetch_add(-1, Relaxed);
        }
    }
    0
}

/// # Safety
///
/// Interrupts must be off, and stay so until this has been called with `is_last`.
unsafe fn stop<T: SinkOps>(ops: &Drvdata<T>, is_last: bool) {
    let stop = |irqs_off: &IrqsOff| {
        if ops.events.0.is_on_loan(irqs_off) {
            // `Events::with_then_stop_if_closed` does the rest. No other loan wakes a task.
            return;
        }
        ops.events.0.with(irqs_off, |slot| {
            if let Some(event) = slot {
                // SAFETY: By the invariant of `Event`, the event is live.
                let why = match unsafe { ffi::sluice_event_throttled(event.event) } {
                    true => Stop::PerfThrottle,
                    false => Stop::Orderly,
                };
                ops.sink.event_ops().source_stopped(irqs_off, event, why);
            }
            // Not the last reference to the buffer: perf frees that after the event has stopped.
            slot.take_if(|_| is_last);
        });
    };
    // SAFETY: The caller guarantees it.
    unsafe { IrqsOff::assume(stop) };
}
