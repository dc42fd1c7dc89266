// SPDX-License-Identifier: GPL-2.0

//! The AMBA bus.

use super::{
    bus, ffi,
    irq::Interrupt,
    mmio::{Registers, PART_MASK},
};
use core::{marker::PhantomData, mem::offset_of};
use kernel::{
    device::{self, property::FwNode},
    driver::{self, DriverLayout, RegistrationOps},
    error::{from_result, to_result},
    prelude::*,
    sync::aref::ARef,
    types::Opaque,
};

/// The parts that a driver takes.
///
/// # Invariants
///
/// The last entry has a mask of zero, and no entry has data.
pub(crate) struct IdTable<T: ?Sized = [ffi::amba_id]>(T);

// SAFETY: The only pointers are null, and nothing writes to the table.
unsafe impl<T: ?Sized> Sync for IdTable<T> {}

impl<const N: usize> IdTable<[ffi::amba_id; N]> {
    /// Lists `parts`, which must be fewer than `N`.
    #[expect(clippy::indexing_slicing, reason = "evaluated at build time")]
    #[allow(clippy::disallowed_macros, reason = "evaluated at build time")]
    pub(crate) const fn new(parts: &[u32]) -> Self {
        assert!(parts.len() < N);
        const END: ffi::amba_id = ffi::amba_id {
            id: 0,
            mask: 0,
            data: core::ptr::null_mut(),
        };
        let mut table = [END; N];
        let mut index = 0;
        while index < parts.len() {
            table[index].id = parts[index];
            table[index].mask = PART_MASK;
            index = index.wrapping_add(1);
        }
        // INVARIANT: The last entry is still `END`.
        Self(table)
    }
}

/// A driver of AMBA devices. Its devices cannot be unbound through sysfs.
pub(crate) trait Driver: Send + Sync + Sized + 'static {
    /// The parts that it takes.
    const IDS: &'static IdTable;

    /// Binds `device`. It is powered during this call, but not when `Self` is dropped.
    fn probe(device: Probing<'_>) -> Result<Self>;

    /// Stops the device before a reboot.
    fn shutdown(&self) {}
}

/// The registration of `T` with the bus.
pub(crate) type Registration<T> = driver::Registration<Adapter<T>>;

/// Connects `T` to the bus.
pub(crate) struct Adapter<T>(PhantomData<T>);

/// A `struct amba_driver`.
#[repr(transparent)]
pub(crate) struct RawDriver(ffi::amba_driver);

impl Default for RawDriver {
    fn default() -> Self {
        // SAFETY: All zeroes is a valid driver with no name and no callbacks.
        Self(unsafe { core::mem::zeroed() })
    }
}

// SAFETY: `RawDriver` is a `struct amba_driver`, which has its `struct device_driver` at this
// offset, and `probe` stores the stated driver data.
unsafe impl<T: Driver> DriverLayout for Adapter<T> {
    type DriverType = RawDriver;
    type DriverData<'bound> = T;
    const DEVICE_DRIVER_OFFSET: usize = offset_of!(ffi::amba_driver, drv);
}

// SAFETY: `unregister` undoes exactly what a successful `register` did.
unsafe impl<T: Driver> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<RawDriver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        let driver = driver.get().cast::<ffi::amba_driver>();
        // SAFETY: The driver is ours alone until it is registered. The caller keeps it in place
        // until `unregister`, and all that it points to is static.
        unsafe {
            (*driver).drv.name = name.as_char_ptr();
            // A CoreSight path pins the module and the device, but not the binding between them.
            (*driver).drv.suppress_bind_attrs = true;
            (*driver).id_table = T::IDS.0.as_ptr();
            (*driver).probe = Some(Self::probe);
            (*driver).remove = Some(Self::remove);
            (*driver).shutdown = Some(Self::shutdown);
            to_result(ffi::__amba_driver_register(driver, module.as_ptr()))
        }
    }

    unsafe fn unregister(driver: &Opaque<RawDriver>) {
        // SAFETY: The caller guarantees that the driver is registered.
        unsafe { ffi::amba_driver_unregister(driver.get().cast()) }
    }
}

impl<T: Driver> Adapter<T> {
    /// # Safety
    ///
    /// Only for the bus to call, as the `probe` of the driver of `T`.
    unsafe extern "C" fn probe(raw: *mut ffi::amba_device, _id: *const ffi::amba_id) -> c_int {
        // SAFETY: The bus passes a live device.
        let device = unsafe { Device::get(raw) };
        from_result(|| {
            let data = T::probe(Probing(&device))?;
            // SAFETY: This is the context of a bus callback, in which the device is locked.
            let core =
                unsafe { device::Device::<device::CoreInternal<'_>>::from_raw(device.raw()) };
            core.set_drvdata(Ok::<T, Error>(data))?;
            // SAFETY: The bus hands a successful probe one reference to keep or to drop.
            unsafe { ffi::sluice_pm_runtime_put(device.raw()) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only for the bus to call, as the `remove` of the driver of `T`.
    unsafe extern "C" fn remove(raw: *mut ffi::amba_device) {
        // SAFETY: The bus passes a live device. It is about to drop the reference that it handed to
        // `probe`, so take that one again.
        unsafe { ffi::sluice_pm_runtime_get_noresume(&raw mut (*raw).dev) }
    }

    /// # Safety
    ///
    /// Only for the bus to call, as the `shutdown` of the driver of `T`.
    unsafe extern "C" fn shutdown(raw: *mut ffi::amba_device) {
        // SAFETY: The bus passes a locked device that is bound to this driver, so `probe` has
        // stored a `T` for it.
        let data = unsafe {
            device::Device::<device::CoreInternal<'_>>::from_raw(&raw mut (*raw).dev)
                .drvdata_borrow::<T>()
        };
        data.shutdown();
    }
}

/// A device that the bus is offering to this module.
pub(crate) struct Probing<'a>(&'a Device);

impl Probing<'_> {
    /// Maps its registers.
    pub(crate) fn map(&self) -> Result<Registers> {
        self.0.map()
    }

    /// Returns its first interrupt, if firmware describes one.
    pub(crate) fn interrupt(&self) -> Option<Interrupt> {
        self.0.interrupt(0)
    }
}

/// A counted reference to an AMBA device.
///
/// # Invariants
///
/// The device is the `dev` field of a `struct amba_device`.
#[derive(Clone)]
pub(crate) struct Device(ARef<device::Device>);

impl Device {
    /// # Safety
    ///
    /// `raw` must be a live AMBA device.
    unsafe fn get(raw: *mut ffi::amba_device) -> Self {
        // SAFETY: The device is live, so a reference can be taken.
        // INVARIANT: It is the `dev` field of `raw`.
        Self(unsafe { device::Device::get_device(&raw mut (*raw).dev) })
    }

    /// Lists the devices on the bus.
    pub(crate) fn all() -> Result<KVec<Self>> {
        let mut all = KVec::new();
        // SAFETY: The AMBA bus is built in, and registered early.
        for device in unsafe { bus::devices(&raw const ffi::amba_bustype) }? {
            // INVARIANT: It is on the AMBA bus.
            all.push(Self(device), GFP_KERNEL)?;
        }
        Ok(all)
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
    pub(super) fn map(&self) -> Result<Registers> {
        let raw = self.raw_amba();
        // SAFETY: The device is live. Its resource and its ID were set before any driver could
        // match it.
        unsafe {
            let (start, end, part) = ((*raw).res.start, (*raw).res.end, (*raw).periphid);
            let size = end.wrapping_sub(start).wrapping_add(1);
            Registers::map(&self.0, start, size, Some(part & PART_MASK))
        }
    }

    /// Returns the device's interrupt number `index`, if firmware describes one.
    pub(crate) fn interrupt(&self, index: usize) -> Option<Interrupt> {
        // SAFETY: The device is live, and the bus fills in the array before it calls `probe`.
        let numbers = unsafe { (*self.raw_amba()).irq };
        numbers
            .get(index)
            .copied()
            .filter(|&number| number != 0)
            .map(Interrupt)
    }

    /// Returns the firmware's description of the device.
    pub(crate) fn node(&self) -> Option<&FwNode> {
        self.0.fwnode()
    }
}

impl AsRef<device::Device> for Device {
    fn as_ref(&self) -> &device::Device {
        &self.0
    }
}
