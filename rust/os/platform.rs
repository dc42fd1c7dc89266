// SPDX-License-Identifier: GPL-2.0

//! The `kernel` crate's platform bus, with what a sink needs beyond it.

use super::{
    amba, bus, ffi,
    irq::Line,
    mmio::{Powered, Registers},
};
use core::marker::PhantomData;
use kernel::{
    device::{Core, CoreInternal, Device},
    device_id::{IdArray, IdTable as _, RawDeviceId},
    driver::{self, DriverLayout, RegistrationOps},
    error::to_result,
    platform,
    prelude::*,
    types::Opaque,
};

pub(super) fn raw(device: &platform::Device) -> *mut ffi::platform_device {
    core::ptr::from_ref(device).cast_mut().cast()
}

/// Probes `device` as the AMBA bus would, which turns on its runtime PM until it is unbound.
pub(crate) fn probe_as_amba<T: amba::Driver>(device: &platform::Device<Core<'_>>) -> Result<T> {
    let base = bus::raw(device.as_ref());
    // SAFETY: The device is live.
    unsafe { ffi::sluice_pm_runtime_get_noresume(base) };
    // INVARIANT: Taken above.
    let _powered = Powered(device.as_ref().into());
    // SAFETY: The device is live and has a driver.
    to_result(unsafe { ffi::devm_pm_runtime_set_active_enabled(base) })?;
    let memory = device.resource_by_index(0).ok_or(ENXIO)?;
    // SAFETY: This is the device's memory resource.
    let registers = unsafe { Registers::map(device.as_ref(), memory, None) }?;
    // SAFETY: The device is live.
    let number = unsafe { ffi::platform_get_irq_optional(raw(device), 0) };
    T::probe(registers, u32::try_from(number).ok().map(Line::new))
}

/// The name of a device that a driver takes.
#[repr(transparent)]
pub(crate) struct DeviceId(ffi::platform_device_id);

// SAFETY: It is transparent, and all zeroes ends a table.
unsafe impl RawDeviceId for DeviceId {
    type RawType = ffi::platform_device_id;
}

impl DeviceId {
    /// Matches `name`, which must be short enough.
    #[expect(clippy::indexing_slicing, reason = "evaluated at build time")]
    pub(crate) const fn new(name: &CStr) -> Self {
        let mut id: ffi::platform_device_id = pin_init::zeroed();
        let name = name.to_bytes_with_nul();
        let mut index = 0;
        while index < name.len() {
            id.name[index] = name[index];
            index = index.wrapping_add(1);
        }
        Self(id)
    }
}

/// A table of one name.
pub(crate) type IdTable = &'static IdArray<DeviceId, (), 1>;

/// A platform driver whose devices cannot be unbound through sysfs.
pub(crate) trait Driver: platform::Driver + 'static {
    /// Matches a device that has no firmware node.
    const NAMES: Option<IdTable> = None;

    /// Stops the device before a reboot.
    fn shutdown(_this: Pin<&Self::Data<'_>>) {}
}

/// The registration of `T` with the bus.
pub(crate) type Registration<T> = driver::Registration<Adapter<T>>;

/// Connects `T` to the bus.
pub(crate) struct Adapter<T>(PhantomData<T>);

impl<T: Driver> Adapter<T> {
    /// # Safety
    ///
    /// Only for the bus to call, as the `shutdown` of the driver of `T`.
    unsafe extern "C" fn shutdown(raw: *mut ffi::platform_device) {
        // SAFETY: The bus passes a locked device that is bound to this driver, so its probe has
        // stored the data.
        T::shutdown(unsafe {
            Device::<CoreInternal<'_>>::from_raw(&raw mut (*raw).dev)
                .drvdata_borrow::<T::Data<'_>>()
        });
    }
}

// SAFETY: The layout is that of the adapter that this one wraps.
unsafe impl<T: Driver> DriverLayout for Adapter<T> {
    type DriverType = ffi::platform_driver;
    type DriverData<'bound> = T::Data<'bound>;
    const DEVICE_DRIVER_OFFSET: usize = platform::Adapter::<T>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Both calls go to the wrapped adapter.
unsafe impl<T: Driver> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<ffi::platform_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: The driver is ours alone until it is registered, and the table is static. The
        // caller guarantees the rest.
        unsafe {
            // A CoreSight path pins the module and the device, but not the binding between them.
            (*driver.get()).driver.suppress_bind_attrs = true;
            (*driver.get()).id_table = T::NAMES.map_or(core::ptr::null(), |names| names.as_ptr());
            (*driver.get()).shutdown = Some(Self::shutdown);
            platform::Adapter::<T>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<ffi::platform_driver>) {
        // SAFETY: The caller guarantees that the driver is registered.
        unsafe { platform::Adapter::<T>::unregister(driver) }
    }
}
