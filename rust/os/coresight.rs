// SPDX-License-Identifier: GPL-2.0

//! Registers a sink with the CoreSight core.

mod callbacks;

use super::{
    aux_ring::Mapping,
    bus, ffi,
    links::Links,
    mmio::Registers,
    ring_view::RingPages,
    sysfs::{Group, Tables},
};
use callbacks::Callbacks;
use core::marker::PhantomData;
use kernel::{
    container_of,
    cpu::CpuId,
    device::Device,
    error::{from_err_ptr, to_result},
    interrupt::LocalInterruptDisabled,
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

/// A sink that writes to system memory.
pub(crate) trait Sink: Send + Sync + Sized + 'static {
    /// What the driver keeps for each ring.
    type Ring: Send + Sync;

    /// The sysfs directories.
    const GROUPS: &'static [Group<Self>];

    /// Returns the table of links, which must always be the same. Sinks that share one must be of
    /// one type, and can use each other's rings.
    fn links(&self) -> &Links<Self::Ring>;

    /// Accepts or refuses a ring, in the task that is mapping it. The sink is powered from here to
    /// [`Sink::ring_unmapped`].
    fn ring_mapped(
        &self,
        device: SinkDevice<'_>,
        mapping: Mapping,
        pages: RingPages<'_>,
    ) -> Result<Self::Ring>;

    /// Called from a workqueue some time after an accepted ring has been unmapped.
    fn ring_unmapped(&self, ring: &Self::Ring);

    /// Called when this CPU has gained its link, before its source starts.
    fn source_starting(&self, irqs_off: &LocalInterruptDisabled);

    /// Called when this CPU's source has stopped, before it loses its link.
    fn source_stopped(&self, irqs_off: &LocalInterruptDisabled);

    /// Called in place of [`Sink::source_starting`] for a source that gets no link.
    fn source_refused(&self, refusal: Refusal);

    /// Called for a sink in a CPU that is about to lose power, after its source has been saved.
    fn powering_down(&self, _irqs_off: &LocalInterruptDisabled) {}

    /// Called after [`Sink::powering_down`], before the source is restored.
    fn powered_up(&self, _irqs_off: &LocalInterruptDisabled) {}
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

/// Where a sink is.
pub(crate) enum Place {
    /// Behind these registers, at the end of the paths that firmware describes.
    Bus(Arc<Registers>),
    /// In a CPU, with this parent device.
    Cpu(CpuId, ARef<Device>),
}

/// The registration of a `T`.
///
/// # Invariants
///
/// `device` is registered, and points to the other fields.
pub(crate) struct Registration<T: Sink> {
    device: *mut ffi::coresight_device,
    place: Place,
    _callbacks: KBox<Callbacks<T>>,
    _attributes: Tables<T>,
}

// SAFETY: The device can be unregistered on any CPU, and `T` is `Send`.
unsafe impl<T: Sink> Send for Registration<T> {}
// SAFETY: There is no method that takes `&self`.
unsafe impl<T: Sink> Sync for Registration<T> {}

impl<T: Sink> Registration<T> {
    /// Registers `sink` as `name`. The device at `place` must be bound to this module, and powered.
    pub(crate) fn new(place: Place, name: &CStr, sink: Arc<T>) -> Result<Self> {
        let attributes = Tables::new(T::GROUPS, &sink)?;
        let callbacks = Callbacks::new(sink, matches!(place, Place::Cpu(..)));
        let callbacks = KBox::new(callbacks, GFP_KERNEL)?;

        let mut desc = place.describe()?;
        desc.ops = &callbacks.ops;
        desc.groups = attributes.as_ptr();
        desc.name = name.as_char_ptr();
        // SAFETY: The name is copied, and all else that `desc` points to is kept until `drop` has
        // unregistered the device.
        let device = from_err_ptr(unsafe { ffi::coresight_register(&mut desc) })?;
        place.set_cpu_sink(device);
        // INVARIANT: Registered above.
        Ok(Self {
            device,
            place,
            _callbacks: callbacks,
            _attributes: attributes,
        })
    }
}

impl<T: Sink> Drop for Registration<T> {
    fn drop(&mut self) {
        self.place.set_cpu_sink(core::ptr::null_mut());
        // SAFETY: By the type invariant, the device is registered. This waits for sysfs readers.
        unsafe { ffi::coresight_unregister(self.device) }
    }
}

impl Place {
    fn describe(&self) -> Result<ffi::coresight_desc> {
        // SAFETY: All zeroes is a valid description.
        let mut desc: ffi::coresight_desc = unsafe { core::mem::zeroed() };
        desc.type_ = ffi::coresight_dev_type_CORESIGHT_DEV_TYPE_SINK;
        desc.subtype.__bindgen_anon_1.sink_subtype = match self {
            Self::Bus(registers) => {
                desc.dev = registers.device().raw();
                desc.access = registers.access();
                // SAFETY: The parent is live and powered.
                unsafe {
                    // A kernel that crashed may have left it set.
                    ffi::coresight_clear_self_claim_tag(&mut desc.access);
                    desc.pdata = from_err_ptr(ffi::coresight_get_platform_data(desc.dev))?;
                }
                ffi::coresight_dev_subtype_sink_CORESIGHT_DEV_SUBTYPE_SINK_SYSMEM
            }
            Self::Cpu(cpu, parent) => {
                desc.dev = bus::raw(parent);
                desc.cpu = cpu.as_u32() as c_int;
                desc.flags = ffi::SLUICE_CORESIGHT_DESC_CPU_BOUND;
                // It has no connection, but the core frees a list of them.
                let size = size_of::<ffi::coresight_platform_data>();
                let flags = ffi::GFP_KERNEL | ffi::__GFP_ZERO;
                // SAFETY: The parent is live and bound.
                desc.pdata = unsafe { ffi::devm_kmalloc(desc.dev, size, flags) }.cast();
                ffi::coresight_dev_subtype_sink_CORESIGHT_DEV_SUBTYPE_SINK_PERCPU_SYSMEM
            }
        };
        if desc.pdata.is_null() {
            return Err(ENOMEM);
        }
        Ok(desc)
    }

    fn set_cpu_sink(&self, device: *mut ffi::coresight_device) {
        if let Self::Cpu(cpu, _) = self {
            // SAFETY: The CPU is valid, and its slot is cleared before the device is unregistered.
            unsafe { ffi::coresight_set_percpu_sink(cpu.as_u32() as c_int, device) }
        }
    }
}
