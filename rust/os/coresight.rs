// SPDX-License-Identifier: GPL-2.0

//! Registers a sink with the CoreSight core.

mod callbacks;
mod config;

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
    device::{property::FwNode, Device},
    error::{from_err_ptr, to_result},
    interrupt::LocalInterruptDisabled,
    prelude::*,
    str::CString,
    sync::{aref::ARef, Arc},
};

/// Why an event could not be connected to a sink.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    /// The sink did not accept its ring, or was not offered it.
    ForeignRing = 1,
    /// Its source is enabled through sysfs.
    SourceInUse,
}

impl Refusal {
    /// The inverse of `as u32`.
    pub(crate) fn from_code(code: u32) -> Option<Self> {
        let all = [Self::ForeignRing, Self::SourceInUse];
        all.into_iter().find(|&refusal| refusal as u32 == code)
    }
}

/// Why a source has stopped.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    /// Its task has left the CPU, or its event is disabled or could not start.
    Orderly,
    /// A sampling event in its group interrupts too often. The task runs on, and the core leaves
    /// the transaction open: the sink must end it.
    Throttled,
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
    fn source_stopped(&self, irqs_off: &LocalInterruptDisabled, stop: Stop);

    /// Called in place of [`Sink::source_starting`] for a source that gets no link. The scheduler's
    /// locks may be held.
    fn source_refused(&self, irqs_off: &LocalInterruptDisabled, refusal: Refusal);

    /// Accepts or refuses a source that is being enabled through sysfs, in a context that may sleep.
    /// The sink is powered from here to [`Sink::sysfs_source_stopped`].
    fn sysfs_source_starting(&self, device: SinkDevice<'_>) -> Result;

    /// Called for each such source that was accepted, if the sink is claimed for [`User::Sysfs`].
    fn sysfs_source_stopped(&self) {}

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

/// What a sink is claimed for.
pub(crate) enum User {
    /// Recordings.
    Perf,
    /// A capture through sysfs.
    Sysfs,
}

impl SinkDevice<'_> {
    /// Marks the sink as used by `user`, and sets its claim tag. Fails if a debugger holds that.
    pub(crate) fn claim(self, user: User) -> Result<Claim> {
        let mode = match user {
            User::Perf => ffi::cs_mode_CS_MODE_PERF,
            User::Sysfs => ffi::cs_mode_CS_MODE_SYSFS,
        };
        // SAFETY: By the type invariant, the device is registered and powered.
        unsafe {
            if !ffi::sluice_coresight_take_mode(self.0, mode) {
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

/// The claim on a sink. Drop it while the sink is still powered.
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
    let device = registers.raw_device();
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
        ffi::coresight_get_enable_clocks(registers.raw_device(), &mut bus, &mut trace)
    })
}

/// What firmware says that a device is connected to.
///
/// # Invariants
///
/// The pointer is to platform data, which holds a reference to the far end of each output, and
/// which the core has not been given.
pub(crate) struct Connections(*mut ffi::coresight_platform_data);

impl Connections {
    /// Reads them for the probing device behind `registers`. Drop them before the probe returns.
    pub(crate) fn of(registers: &Registers) -> Result<Self> {
        // SAFETY: The device is live.
        // INVARIANT: That is what the function returns.
        from_err_ptr(unsafe { ffi::coresight_get_platform_data(registers.raw_device()) }).map(Self)
    }

    /// Returns the devices at the far ends of the outputs.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = &FwNode> {
        // SAFETY: By the type invariant, the array has this many live connections to live nodes.
        unsafe {
            (0..(*self.0).nr_outconns as usize).map(|index| {
                &*(**(*self.0).out_conns.add(index))
                    .dest_fwnode
                    .cast::<FwNode>()
            })
        }
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        // The memory itself goes when the device is unbound.
        for node in self.outputs() {
            // SAFETY: By the type invariant, the reference is ours.
            unsafe { ffi::fwnode_handle_put(core::ptr::from_ref(node).cast_mut().cast()) }
        }
    }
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
                desc.dev = registers.raw_device();
                desc.access = registers.access();
                // SAFETY: The parent is live and powered.
                unsafe {
                    // A kernel that crashed may have left it set.
                    ffi::coresight_clear_self_claim_tag(&mut desc.access);
                    desc.pdata = from_err_ptr(ffi::coresight_get_platform_data(desc.dev))?;
                    reserve_input(desc.dev, &mut *desc.pdata)?;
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

/// Makes an empty slot for the sink's one input. If the core has to, and finds no memory, it leaves
/// the device before the sink pointing at freed memory.
///
/// # Safety
///
/// `data` must be the new platform data of `device`, which is bound.
unsafe fn reserve_input(
    device: *mut ffi::device,
    data: &mut ffi::coresight_platform_data,
) -> Result {
    let (size, flags) = (size_of::<*mut c_void>(), ffi::GFP_KERNEL | ffi::__GFP_ZERO);
    // SAFETY: The device is live and bound.
    data.in_conns = unsafe { ffi::devm_kmalloc(device, size, flags) }.cast();
    if data.in_conns.is_null() {
        // INVARIANT: The core has not been given it. This drops its references.
        drop(Connections(data));
        return Err(ENOMEM);
    }
    data.nr_inconns = 1;
    Ok(())
}
