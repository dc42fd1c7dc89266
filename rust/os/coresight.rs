// SPDX-License-Identifier: GPL-2.0

//! Registers a sink with the CoreSight core, and answers its callbacks.

use super::{
    aux_ring::{Buffer, Link, Mapping},
    bus, ffi,
    links::Links,
    mmio::Registers,
    ring_table::{self, Entry},
    source::Source,
    sysfs::{Group, Tables},
};
use core::marker::PhantomData;
use kernel::{
    container_of,
    device::Device,
    error::{from_err_ptr, to_result},
    interrupt::LocalInterruptDisabled,
    page::PAGE_SIZE,
    prelude::*,
    str::CString,
    sync::{aref::ARef, Arc},
};

/// Why a source could not be connected to a sink.
pub(crate) enum Refusal {
    /// It was enabled through sysfs.
    NotPerf,
    /// Its ring was mapped for another sink.
    ForeignRing,
}

/// A sink in system memory that several sources can share.
pub(crate) trait Sink: Send + Sync + Sized + 'static {
    /// What the driver keeps for each ring.
    type Ring: Send + Sync;

    /// The sysfs directories.
    const GROUPS: &'static [Group<Self>];

    /// Returns the table of links, which must always be the same.
    fn links(&self) -> &Links<Self::Ring>;

    /// Accepts or refuses a ring, in the task that is mapping it. The sink is powered from here to
    /// [`Sink::ring_unmapped`].
    fn ring_mapped(&self, device: SinkDevice<'_>, mapping: Mapping) -> Result<Self::Ring>;

    /// Called from a workqueue some time after an accepted ring has been unmapped.
    fn ring_unmapped(&self);

    /// Called when this CPU has gained its link, before its source starts.
    fn source_starting(&self, irqs_off: &LocalInterruptDisabled);

    /// Called when this CPU's source has stopped, before it loses its link.
    fn source_stopped(&self, irqs_off: &LocalInterruptDisabled);

    /// Called in place of [`Sink::source_starting`] for a source that gets no link.
    fn source_refused(&self, refusal: Refusal);
}

/// A registered sink, as the CoreSight core knows it.
///
/// # Invariants
///
/// The pointer is to a registered CoreSight device that is powered.
#[derive(Clone, Copy)]
pub(crate) struct SinkDevice<'a>(*mut ffi::coresight_device, PhantomData<&'a ()>);

impl SinkDevice<'_> {
    /// Marks the sink as used by perf, and sets its claim tag. Fails if a debugger holds that.
    pub(crate) fn claim(self) -> Result<Claim> {
        // SAFETY: By the type invariant, the device is registered and powered.
        unsafe {
            if !ffi::sluice_coresight_take_mode(self.0, ffi::cs_mode_CS_MODE_PERF) {
                return Err(EBUSY);
            }
            to_result(ffi::coresight_claim_device(self.0)).inspect_err(|_| {
                ffi::sluice_coresight_set_mode(self.0, ffi::cs_mode_CS_MODE_DISABLED)
            })?;
            // INVARIANT: Claimed above.
            Ok(Claim(Device::get_device(&raw mut (*self.0).dev)))
        }
    }
}

/// The claim on a sink. Drop it in [`Sink::ring_unmapped`] at the latest, while the sink is powered.
///
/// # Invariants
///
/// The device is the `dev` field of a CoreSight device that we have claimed.
pub(crate) struct Claim(ARef<Device>);

impl Drop for Claim {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the device is live and claimed.
        unsafe {
            let raw = container_of!(bus::raw(&self.0), ffi::coresight_device, dev);
            ffi::coresight_disclaim_device(raw);
            ffi::sluice_coresight_set_mode(raw, ffi::cs_mode_CS_MODE_DISABLED);
        }
    }
}

/// Returns the name for the sink behind `registers`: `prefix` and the number that it has under
/// any driver.
pub(crate) fn device_name(registers: &Registers, prefix: &CStr) -> Result<CString> {
    let device = registers.device().raw();
    // SAFETY: The prefix is terminated, and the device is live.
    let name = unsafe { ffi::coresight_alloc_device_name(prefix.as_char_ptr(), device) };
    if name.is_null() {
        return Err(ENOMEM);
    }
    // SAFETY: The name is terminated, and lives while the device is bound.
    Ok(CString::try_from(unsafe { CStr::from_char_ptr(name) })?)
}

/// Turns on the trace bus clock of the device behind `registers` for as long as it is bound.
pub(crate) fn enable_clocks(registers: &Registers) -> Result {
    let (mut bus, mut trace) = (core::ptr::null_mut(), core::ptr::null_mut());
    // SAFETY: The device is live, and both pointers are writable.
    to_result(unsafe {
        ffi::coresight_get_enable_clocks(registers.device().raw(), &mut bus, &mut trace)
    })
}

/// What a CoreSight device's `ops` points into. The device's own driver data belongs to the core,
/// and that of its parent is not set until the probe returns.
struct Callbacks<T> {
    ops: ffi::coresight_ops,
    sink: Arc<T>,
}

/// A ring's [`Buffer`], and its sink. This is the core's `sink_config`.
struct Config<T: Sink> {
    buffer: Arc<Buffer<T::Ring>>,
    sink: Arc<T>,
}

/// The registration of a `T`.
///
/// # Invariants
///
/// `device` is registered, and points to the other fields.
pub(crate) struct Registration<T: Sink> {
    device: *mut ffi::coresight_device,
    _callbacks: KBox<Callbacks<T>>,
    _attributes: Tables<T>,
    _registers: Arc<Registers>,
}

// SAFETY: The device can be unregistered on any CPU, and `T` is `Send`.
unsafe impl<T: Sink> Send for Registration<T> {}
// SAFETY: There is no method that takes `&self`.
unsafe impl<T: Sink> Sync for Registration<T> {}

impl<T: Sink> Registration<T> {
    /// The core lets an event move between sinks only if they have the same table. This is the one
    /// place that takes its address.
    const SINK_OPS: &'static ffi::coresight_ops_sink = &ffi::coresight_ops_sink {
        enable: Some(Self::enable),
        disable: Some(Self::disable),
        alloc_buffer: Some(Self::alloc_buffer),
        free_buffer: Some(Self::free_buffer),
        update_buffer: Some(Self::update_buffer),
    };

    /// Registers `sink` as `name`. The device behind `registers` must be probing.
    pub(crate) fn new(registers: Arc<Registers>, name: &CStr, sink: Arc<T>) -> Result<Self> {
        let attributes = Tables::new(T::GROUPS, &sink)?;
        // SAFETY: All zeroes is valid for both.
        let (mut ops, mut desc): (ffi::coresight_ops, ffi::coresight_desc) =
            unsafe { core::mem::zeroed() };
        ops.sink_ops = Self::SINK_OPS;
        let callbacks = KBox::new(Callbacks { ops, sink }, GFP_KERNEL)?;

        desc.type_ = ffi::coresight_dev_type_CORESIGHT_DEV_TYPE_SINK;
        desc.subtype.__bindgen_anon_1.sink_subtype =
            ffi::coresight_dev_subtype_sink_CORESIGHT_DEV_SUBTYPE_SINK_SYSMEM;
        desc.ops = &callbacks.ops;
        desc.dev = registers.device().raw();
        desc.groups = attributes.as_ptr();
        desc.name = name.as_char_ptr();
        desc.access = registers.access();
        // SAFETY: The parent is live and powered. The name is copied, and all else that `desc`
        // points to is kept until `drop` has unregistered the device.
        let device = unsafe {
            // A kernel that crashed may have left it set.
            ffi::coresight_clear_self_claim_tag(&mut desc.access);
            desc.pdata = from_err_ptr(ffi::coresight_get_platform_data(desc.dev))?;
            from_err_ptr(ffi::coresight_register(&mut desc))?
        };
        // INVARIANT: Registered above.
        Ok(Self {
            device,
            _callbacks: callbacks,
            _attributes: attributes,
            _registers: registers,
        })
    }

    /// # Safety
    ///
    /// `device` must be that of a `Self` that outlives `'a`.
    unsafe fn sink<'a>(device: *mut ffi::coresight_device) -> &'a Arc<T> {
        // SAFETY: By the type invariant, `ops` points into a `Callbacks<T>`.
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
        // SAFETY: The core passes our device and a live event.
        let (sink, ring, cpu, mapping) = unsafe {
            let mapping = Mapping {
                size: nr_pages as usize * PAGE_SIZE,
                aux_watermark: ffi::sluice_event_aux_watermark(event),
                overwrite,
                follows_task: ffi::sluice_event_follows_task(event),
            };
            let cpu = Some(ffi::sluice_event_cpu(event)).filter(|&cpu| cpu >= 0);
            (
                Self::sink(device),
                ffi::sluice_event_rb(event),
                cpu,
                mapping,
            )
        };
        let configure = || -> Result<KBox<Config<T>>> {
            // SAFETY: The device is registered.
            let sources = unsafe { Source::list(device, cpu) }?;
            // INVARIANT: The core has built a path to the sink, which powers it.
            let data = sink.ring_mapped(SinkDevice(device, PhantomData), mapping)?;
            let undo = kernel::types::ScopeGuard::new(|| sink.ring_unmapped());
            // INVARIANT: perf is setting up the AUX area of `ring` with these pages.
            let buffer = Buffer {
                ring,
                pages,
                mapping,
                sources,
                data,
            };
            let config = Config {
                buffer: Arc::new(buffer, GFP_KERNEL)?,
                sink: sink.clone(),
            };
            let config = KBox::new(config, GFP_KERNEL)?;
            let buffer = (&raw const *config).cast();
            ring_table::insert(
                ring,
                Entry {
                    sink: device,
                    buffer,
                },
            )?;
            undo.dismiss();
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
        ring_table::remove(config.buffer.ring, raw);
        // A CPU that has just closed its transaction may still be using the path, which the core
        // frees after this call. It has interrupts off, so a grace period outlasts it.
        // SAFETY: The core calls from a workqueue.
        unsafe { ffi::synchronize_rcu() };
        config.sink.ring_unmapped();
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
        let sink = unsafe { Self::sink(device) };
        if mode != ffi::cs_mode_CS_MODE_PERF {
            sink.source_refused(Refusal::NotPerf);
            return EOPNOTSUPP.to_errno();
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
            let config = (entry.sink == device).then_some(entry.buffer.cast::<Config<T>>())?;
            // SAFETY: An entry for this sink is a `Config<T>`, which is freed only after the entry
            // has gone.
            Some(unsafe { &*config }.buffer.clone())
        });
        let Some(buffer) = buffer else {
            sink.source_refused(Refusal::ForeignRing);
            return EBUSY.to_errno();
        };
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
        // SAFETY: The core passes our device. Only perf gets past `enable`, and it stops an event
        // on its CPU with interrupts off.
        let (sink, irqs_off) = unsafe {
            (
                Self::sink(device),
                LocalInterruptDisabled::assume_disabled(),
            )
        };
        // `update_buffer` is skipped if the handle is closed or the source failed to start.
        Self::stop(sink, irqs_off);
        // Not the last reference to the buffer: perf frees that after the event has stopped.
        sink.links().edit(irqs_off, |slot| *slot = None);
        0
    }

    fn stop(sink: &T, irqs_off: &LocalInterruptDisabled) {
        let mut first = false;
        sink.links().edit(irqs_off, |slot| {
            first =
                (slot.as_mut()).is_some_and(|link| !core::mem::replace(&mut link.stopping, true));
        });
        if first {
            sink.source_stopped(irqs_off);
        }
    }
}

impl<T: Sink> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the device is registered. This waits for sysfs readers.
        unsafe { ffi::coresight_unregister(self.device) }
    }
}
