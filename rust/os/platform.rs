// SPDX-License-Identifier: GPL-2.0

//! Drivers on the platform bus.

use super::{
    amba, bus, ffi,
    irq::Line,
    mmio::{Powered, Registers},
    try_collect,
};
use core::mem::{offset_of, MaybeUninit};
use kernel::{
    acpi,
    error::{from_result, to_result},
    of, platform,
    prelude::*,
    sync::Arc,
};

/// Probes `device` as the AMBA bus would, which turns on its runtime PM until it is unbound.
pub(crate) fn probe_as_amba<T: amba::Driver>(
    shared: &Arc<T::Shared>,
    device: &platform::Device,
) -> Result<T> {
    let base = bus::raw(device.as_ref());
    // SAFETY: The device is live.
    unsafe { ffi::sluice_pm_runtime_get_noresume(base) };
    // SAFETY: Taken above.
    let _powered = unsafe { Powered::adopt(device.as_ref()) };
    // SAFETY: The device is live and has a driver.
    to_result(unsafe { ffi::sluice_devm_pm_runtime_set_active_enabled(base) })?;
    let memory = device.resource_by_index(0).ok_or(ENXIO)?;
    // SAFETY: This is the device's memory resource.
    let registers = unsafe { Registers::map(device.as_ref(), memory, None) }?;
    // SAFETY: The device is live.
    let number = unsafe { ffi::platform_get_irq_optional(bus::raw_platform(device), 0) };
    let _clocked = registers.power_up()?;
    T::probe(shared, registers, u32::try_from(number).ok().map(Line::new))
}

/// The name of a device that has no firmware node.
#[repr(transparent)]
pub(crate) struct DeviceId(ffi::platform_device_id);

impl DeviceId {
    /// Matches `name`, which must be short enough.
    #[expect(clippy::indexing_slicing, reason = "evaluated at build time")]
    pub(crate) const fn new(name: &CStr) -> Self {
        // SAFETY: All zeroes is an empty name with no data.
        let mut id: ffi::platform_device_id = unsafe { core::mem::zeroed() };
        let name = name.to_bytes_with_nul();
        let mut index = 0;
        while index < name.len() {
            id.name[index] = name[index];
            index = index.wrapping_add(1);
        }
        Self(id)
    }
}

/// A driver of platform devices. Its devices cannot be unbound through sysfs.
pub(crate) trait Driver: bus::Driver {
    /// The devices that it takes in a device tree.
    const OF_IDS: &'static [of::DeviceId] = &[];
    /// Those in ACPI.
    const ACPI_IDS: &'static [acpi::DeviceId] = &[];
    /// Those that it knows by name.
    const NAMES: &'static [DeviceId] = &[];

    /// Binds `device`.
    fn probe(shared: &Arc<Self::Shared>, device: &platform::Device) -> Result<Self>;
}

/// Returns a copy of `ids` that ends in zeroes, as the bus wants it.
fn table<Id>(ids: &[Id]) -> Result<KVec<MaybeUninit<Id>>> {
    // SAFETY: The copies are only read, by the bus, and never dropped.
    let copy = |id: &Id| MaybeUninit::new(unsafe { core::ptr::read(id) });
    let mut table = try_collect(ids.iter().map(|id| Ok(copy(id))))?;
    table.push(MaybeUninit::zeroed(), GFP_KERNEL)?;
    Ok(table)
}

/// The registration of `T` with the bus. The `kernel` crate's has another shape in each series,
/// and no `shutdown`.
///
/// # Invariants
///
/// The driver is registered, and points to the tables.
pub(crate) struct Registration<T: Driver> {
    described: Pin<KBox<Described<T>>>,
    _of_ids: KVec<MaybeUninit<of::DeviceId>>,
    _acpi_ids: KVec<MaybeUninit<acpi::DeviceId>>,
    _names: KVec<MaybeUninit<DeviceId>>,
}

type Described<T> = bus::Described<ffi::platform_driver, T>;

// SAFETY: The driver can be unregistered on any CPU, and `T` is `Send`.
unsafe impl<T: Driver> Send for Registration<T> {}
// SAFETY: There is no method that takes `&self`.
unsafe impl<T: Driver> Sync for Registration<T> {}

impl<T: Driver> Registration<T> {
    /// Registers `T` as `name`, and probes the devices that it matches.
    pub(crate) fn new(name: &'static CStr, shared: Arc<T::Shared>) -> Result<Self> {
        let (_of_ids, _acpi_ids, _names) =
            (table(T::OF_IDS)?, table(T::ACPI_IDS)?, table(T::NAMES)?);
        let described = Described::new(name, shared, |common| ffi::platform_driver {
            driver: ffi::device_driver {
                of_match_table: _of_ids.as_ptr().cast(),
                acpi_match_table: _acpi_ids.as_ptr().cast(),
                ..common
            },
            id_table: _names.as_ptr().cast(),
            probe: Some(Self::probe),
            remove: Some(Self::remove),
            shutdown: Some(Self::shutdown),
            ..Default::default()
        })?;
        // SAFETY: It and its tables stay in place until `drop`. Each kind of ID is transparent.
        to_result(unsafe { ffi::sluice_platform_driver_register(described.driver.get()) })?;
        // INVARIANT: Registered above.
        Ok(Self {
            described,
            _of_ids,
            _acpi_ids,
            _names,
        })
    }

    /// # Safety
    ///
    /// Only for the bus to call, as the `probe` of the driver of `T`.
    unsafe extern "C" fn probe(raw: *mut ffi::platform_device) -> c_int {
        // SAFETY: The bus passes a live device, which is what a `platform::Device` is. During its
        // probe, it has the driver of `T`.
        let bind = || unsafe {
            let driver = (*raw)
                .dev
                .driver
                .byte_sub(offset_of!(ffi::platform_driver, driver));
            let data = T::probe(Described::<T>::shared(driver.cast()), &*raw.cast())?;
            bus::set_drvdata(&raw mut (*raw).dev, data)
        };
        from_result(|| bind().map(|()| 0))
    }

    /// # Safety
    ///
    /// Only for the bus to call, as the `remove` of the driver of `T`.
    unsafe extern "C" fn remove(raw: *mut ffi::platform_device) {
        // SAFETY: The bus passes a device for which `probe` has stored a `T`.
        unsafe { bus::drop_drvdata::<T>(&raw mut (*raw).dev) }
    }

    /// # Safety
    ///
    /// Only for the bus to call, as the `shutdown` of the driver of `T`.
    unsafe extern "C" fn shutdown(raw: *mut ffi::platform_device) {
        // SAFETY: The bus passes a locked device for which `probe` has stored a `T`.
        unsafe { bus::drvdata::<T>(&raw mut (*raw).dev) }.shutdown();
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the driver is registered.
        unsafe { ffi::platform_driver_unregister(self.described.driver.get()) }
    }
}
