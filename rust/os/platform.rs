// SPDX-License-Identifier: GPL-2.0

//! The `kernel` crate's platform bus, with the two things that a sink needs beyond it.

use super::ffi;
use core::marker::PhantomData;
use kernel::{
    driver::{self, DriverLayout, RegistrationOps},
    platform,
    prelude::*,
    types::Opaque,
};

/// A list of one device name.
///
/// # Invariants
///
/// The name is terminated, and the last entry has none.
pub(crate) struct NameTable([ffi::platform_device_id; 2]);

// SAFETY: The only pointers are null, and nothing writes to the table.
unsafe impl Sync for NameTable {}

impl NameTable {
    /// Lists `name`, which must be short enough.
    #[expect(clippy::indexing_slicing, reason = "evaluated at build time")]
    pub(crate) const fn new(name: &CStr) -> Self {
        // SAFETY: All zeroes is a valid entry, which ends the table.
        let mut table: [ffi::platform_device_id; 2] = unsafe { core::mem::zeroed() };
        let name = name.to_bytes_with_nul();
        let mut index = 0;
        while index < name.len() {
            table[0].name[index] = name[index];
            index += 1;
        }
        // INVARIANT: The terminator was copied too.
        Self(table)
    }
}

/// A platform driver whose devices cannot be unbound through sysfs.
pub(crate) trait Driver: platform::Driver + 'static {
    /// Matches a device that has no firmware node.
    const NAMES: Option<&'static NameTable> = None;
}

/// The registration of `T` with the bus.
pub(crate) type Registration<T> = driver::Registration<Adapter<T>>;

/// Connects `T` to the bus.
pub(crate) struct Adapter<T>(PhantomData<T>);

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
            (*driver.get()).id_table = T::NAMES.map_or(core::ptr::null(), |names| names.0.as_ptr());
            platform::Adapter::<T>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<ffi::platform_driver>) {
        // SAFETY: The caller guarantees that the driver is registered.
        unsafe { platform::Adapter::<T>::unregister(driver) }
    }
}
