// SPDX-License-Identifier: GPL-2.0

//! Registers a sink with the CoreSight core.

mod buffer;
mod callbacks;
mod sink;

pub(crate) use sink::{Claim, EventOps, Refusal, SinkDevice, SinkOps};

use super::{bus, event::Events, ffi, mmio::Registers, sysfs::Tables};
use core::ptr::NonNull;
use ffi::coresight_platform_data as PlatformData;
use kernel::{
    cpu::CpuId,
    device::{property::FwNode, Device},
    error::from_err_ptr,
    prelude::*,
    str::CString,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use sink::Drvdata;

/// Returns the name for the sink behind `registers`: `prefix` and the number that it has under
/// any driver.
pub(crate) fn device_name(registers: &Registers, prefix: &CStr) -> Result<CString> {
    let device = registers.raw_device();
    // SAFETY: The prefix is terminated, and the device is live.
    let name = unsafe { ffi::sluice_alloc_device_name(prefix.as_char_ptr(), device) };
    if name.is_null() {
        return Err(ENOMEM);
    }
    // SAFETY: The name is terminated, and lives while the device is bound.
    Ok(CString::try_from(unsafe { CStr::from_char_ptr(name) })?)
}

/// Keeps one more of the lowest numbers from [`device_name`], for a device of the stock driver.
pub(crate) fn leave_device_name() {
    // SAFETY: The function has no requirement.
    unsafe { ffi::sluice_leave_device_name() }
}

/// Lists the devices that firmware says that the probing device behind `registers` has an output to.
pub(crate) fn outputs(registers: &Registers) -> Result<KVec<ARef<FwNode>>> {
    // SAFETY: The device is live.
    let data = from_err_ptr(unsafe { ffi::coresight_get_platform_data(registers.raw_device()) })?;
    // SAFETY: The platform data is new, and is not used again.
    let mut outputs = unsafe { take_outputs(&*data) };
    super::try_collect(outputs.by_ref().map(Ok)).inspect_err(|_| outputs.for_each(drop))
}

/// Takes the references that `data` holds to the far ends of its outputs. Its memory goes when its
/// device is unbound.
///
/// # Safety
///
/// `data` must come from `coresight_get_platform_data`, and nothing else may use it afterwards.
unsafe fn take_outputs(data: &PlatformData) -> impl Iterator<Item = ARef<FwNode>> + '_ {
    (0..data.nr_outconns as usize).filter_map(|index| {
        // SAFETY: The array has this many live connections.
        let node = NonNull::new(unsafe { (**data.out_conns.add(index)).dest_fwnode })?;
        // SAFETY: The caller gives us the connection's reference.
        Some(unsafe { ARef::from_raw(node.cast()) })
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
pub(crate) struct Registration<T: SinkOps> {
    device: *mut ffi::coresight_device,
    place: Place,
    ops: Arc<Drvdata<T>>,
    _attributes: Tables<T>,
}

// SAFETY: The device can be unregistered on any CPU, and `T` is `Send`.
unsafe impl<T: SinkOps> Send for Registration<T> {}
// SAFETY: There is no method that takes `&self`.
unsafe impl<T: SinkOps> Sync for Registration<T> {}

impl<T: SinkOps> Registration<T> {
    /// Registers `sink` as `name`. The device at `place` must be bound to this module, and powered.
    /// Sinks that share their `events` can use each other's rings.
    pub(crate) fn new(
        place: Place,
        name: &CStr,
        sink: Arc<T>,
        events: Arc<Events<T::Data>>,
    ) -> Result<Self> {
        let attributes = Tables::new(T::GROUPS, &sink)?;
        let ops = Drvdata {
            table: callbacks::table::<T>(),
            sink,
            events,
            sysfs_sources: Atomic::new(0),
        };
        let ops = Arc::new(ops, GFP_KERNEL)?;

        let mut desc = place.describe()?;
        desc.ops = &ops.table;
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
            ops,
            _attributes: attributes,
        })
    }
}

impl<T: SinkOps> Drop for Registration<T> {
    fn drop(&mut self) {
        self.place.set_cpu_sink(core::ptr::null_mut());
        // SAFETY: By the type invariant, the device is registered. This waits for sysfs readers.
        unsafe { ffi::coresight_unregister(self.device) };
        // Unbinding a supplier unbinds us even under a path, which will still call us. A ring keeps
        // the operations alive by itself. The path of a source that sysfs enabled pins the module.
        if self.ops.sysfs_sources.load(Relaxed) > 0 {
            core::mem::forget(self.ops.clone());
        }
    }
}

impl Place {
    fn describe(&self) -> Result<ffi::coresight_desc> {
        let mut desc = ffi::coresight_desc {
            type_: ffi::coresight_dev_type_CORESIGHT_DEV_TYPE_SINK,
            ..Default::default()
        };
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
                // SAFETY: The description is writable.
                unsafe { ffi::sluice_desc_set_cpu(&mut desc, cpu.as_u32() as c_int) };
                // It has no connection, but the core frees a list of them.
                let size = size_of::<PlatformData>();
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
/// `data` must be the new platform data of `device`, which is bound. After an error it must not
/// be used again.
unsafe fn reserve_input(device: *mut ffi::device, data: &mut PlatformData) -> Result {
    let (size, flags) = (size_of::<*mut c_void>(), ffi::GFP_KERNEL | ffi::__GFP_ZERO);
    // SAFETY: The device is live and bound.
    data.in_conns = unsafe { ffi::devm_kmalloc(device, size, flags) }.cast();
    if data.in_conns.is_null() {
        // SAFETY: The caller guarantees that it is new, and gives it up on an error.
        unsafe { take_outputs(data) }.for_each(drop);
        return Err(ENOMEM);
    }
    data.nr_inconns = 1;
    Ok(())
}
