// SPDX-License-Identifier: GPL-2.0

//! The AMBA bus.

use super::{
    bus, ffi, firmware,
    irq::Line,
    mmio::{Registers, PART_MASK},
    try_collect,
};
use core::mem::offset_of;
use kernel::{
    device::{self, property::FwNode},
    error::{from_result, to_result},
    io::Resource,
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// A part that a driver takes.
#[repr(transparent)]
pub(crate) struct DeviceId(ffi::amba_id);

impl DeviceId {
    /// Ends a table.
    pub(crate) const END: Self = Self::masked(0, 0);

    /// Matches any revision of the part `id`.
    pub(crate) const fn new(id: u32) -> Self {
        Self::masked(id, PART_MASK)
    }

    const fn masked(id: u32, mask: u32) -> Self {
        let data = core::ptr::null_mut();
        Self(ffi::amba_id { id, mask, data })
    }
}

/// A driver of AMBA devices. Its devices cannot be unbound through sysfs.
pub(crate) trait Driver: bus::Driver {
    /// The parts that it takes, followed by [`DeviceId::END`].
    const IDS: &'static [DeviceId];

    /// Binds the device with these `registers` and this first `interrupt`. It is powered during
    /// this call, but maybe not when `Self` is dropped.
    fn probe(
        shared: &Arc<Self::Shared>,
        registers: Registers,
        interrupt: Option<Line>,
    ) -> Result<Self>;
}

/// The registration of `T` with the bus. The `kernel` crate's adapters have another shape in each
/// series.
///
/// # Invariants
///
/// The driver is registered.
pub(crate) struct Registration<T: Driver>(Pin<KBox<Described<T>>>);

type Described<T> = bus::Described<ffi::amba_driver, T>;

// SAFETY: The driver can be unregistered on any CPU, and `T` is `Send`.
unsafe impl<T: Driver> Send for Registration<T> {}
// SAFETY: There is no method that takes `&self`.
unsafe impl<T: Driver> Sync for Registration<T> {}

impl<T: Driver> Registration<T> {
    /// Registers `T` as `name`, and probes the devices that it matches.
    pub(crate) fn new(name: &'static CStr, shared: Arc<T::Shared>) -> Result<Self> {
        T::IDS.last().filter(|id| id.0.mask == 0).ok_or(EINVAL)?;
        let described = Described::new(name, shared, |drv| ffi::amba_driver {
            drv,
            id_table: T::IDS.as_ptr().cast(),
            probe: Some(Self::probe),
            remove: Some(Self::remove),
            shutdown: Some(Self::shutdown),
            ..Default::default()
        })?;
        // SAFETY: It stays in place until `drop`, with all that it points to. The table has an end.
        to_result(unsafe { ffi::sluice_amba_driver_register(described.driver.get()) })?;
        // INVARIANT: Registered above.
        Ok(Self(described))
    }

    /// # Safety
    ///
    /// Only for the bus to call, as the `probe` of the driver of `T`.
    unsafe extern "C" fn probe(raw: *mut ffi::amba_device, _id: *const ffi::amba_id) -> c_int {
        // SAFETY: The bus passes a live device.
        // INVARIANT: It is on the AMBA bus.
        let device = Device(unsafe { device::Device::get_device(&raw mut (*raw).dev) });
        from_result(|| {
            // SAFETY: During its probe, a device has the driver of `T`.
            let shared = unsafe {
                let driver = (*device.raw()).driver;
                Described::<T>::shared(driver.byte_sub(offset_of!(ffi::amba_driver, drv)).cast())
            };
            let registers = device.map()?;
            let _clocked = registers.power_up()?;
            let data = T::probe(shared, registers, device.interrupt(0))?;
            // SAFETY: This is its probe. The bus hands a successful one a runtime PM reference, to
            // keep or to drop.
            unsafe {
                bus::set_drvdata(device.raw(), data)?;
                ffi::sluice_pm_runtime_put(device.raw());
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only for the bus to call, as the `remove` of the driver of `T`.
    unsafe extern "C" fn remove(raw: *mut ffi::amba_device) {
        // SAFETY: The bus passes a device for which `probe` has stored a `T`. It is about to drop
        // the reference that it handed to `probe`, so take that one again.
        unsafe {
            bus::drop_drvdata::<T>(&raw mut (*raw).dev);
            ffi::sluice_pm_runtime_get_noresume(&raw mut (*raw).dev);
        }
    }

    /// # Safety
    ///
    /// Only for the bus to call, as the `shutdown` of the driver of `T`.
    unsafe extern "C" fn shutdown(raw: *mut ffi::amba_device) {
        // SAFETY: The bus passes a locked device for which `probe` has stored a `T`.
        unsafe { bus::drvdata::<T>(&raw mut (*raw).dev) }.shutdown();
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the driver is registered.
        unsafe { ffi::amba_driver_unregister(self.0.driver.get()) }
    }
}

/// A counted reference to an AMBA device.
///
/// # Invariants
///
/// The device is the `dev` field of a `struct amba_device`.
#[derive(Clone)]
pub(crate) struct Device(pub(super) ARef<device::Device>);

impl Device {
    /// Lists the devices on the bus that firmware describes as `compatible`.
    pub(crate) fn all(compatible: &CStr) -> Result<KVec<Self>> {
        // INVARIANT: They are on the AMBA bus.
        let all = bus::amba_devices()?.into_iter().map(Self);
        try_collect(
            all.filter(|device| device.is_compatible(compatible))
                .map(Ok),
        )
    }

    pub(super) fn is_compatible(&self, name: &CStr) -> bool {
        (self.node()).is_some_and(|node| firmware::is_compatible(node, name))
    }

    pub(super) fn raw(&self) -> *mut ffi::device {
        bus::raw(&self.0)
    }

    fn raw_amba(&self) -> *mut ffi::amba_device {
        self.raw()
            .wrapping_byte_sub(offset_of!(ffi::amba_device, dev))
            .cast()
    }

    /// Maps the registers of a device that is bound to this module.
    fn map(&self) -> Result<Registers> {
        let raw = self.raw_amba();
        // SAFETY: The device is live. Its resource and its ID were set before any driver could
        // match it. A `Resource` is a `struct resource`.
        unsafe {
            let memory = &*(&raw const (*raw).res).cast::<Resource>();
            Registers::map(&self.0, memory, Some((*raw).periphid & PART_MASK))
        }
    }

    /// Returns the device's interrupt number `index`, if firmware describes one.
    pub(crate) fn interrupt(&self, index: usize) -> Option<Line> {
        // SAFETY: The device is live, and the bus fills in the array before it calls `probe`.
        let numbers = unsafe { (*self.raw_amba()).irq };
        let number = *numbers.get(index)?;
        (number != 0).then(|| Line::new(number))
    }

    /// Returns the CPU that firmware says that it belongs to.
    pub(crate) fn cpu(&self) -> Option<u32> {
        // SAFETY: The device is live.
        u32::try_from(unsafe { ffi::coresight_get_cpu(self.raw()) }).ok()
    }

    /// Returns the firmware's description of the device.
    pub(crate) fn node(&self) -> Option<&FwNode> {
        self.0.fwnode()
    }
}
