// SPDX-License-Identifier: GPL-2.0

//! The devices on a bus, and the data that a driver keeps for one.

use super::{compat::this_module, ffi};
use core::mem::offset_of;
use kernel::{
    device::Device,
    error::{from_result, to_result},
    platform,
    prelude::*,
    sync::{aref::ARef, Arc},
    types::Opaque,
};

type Devices = KVec<ARef<Device>>;

/// Returns a reference to each device on `bus`.
///
/// # Safety
///
/// `bus` must be a registered bus.
pub(super) unsafe fn devices(bus: *const ffi::bus_type) -> Result<Devices> {
    let mut found = Devices::new();
    let (start, data) = (core::ptr::null_mut(), (&raw mut found).cast());
    // SAFETY: The bus is registered, and the data is the vector that `visit` expects.
    to_result(unsafe { ffi::bus_for_each_dev(bus, start, data, Some(visit)) })?;
    Ok(found)
}

/// Lists the devices on the AMBA bus.
pub(crate) fn amba_devices() -> Result<Devices> {
    // SAFETY: The bus is built in, and registered early.
    unsafe { devices(&raw const ffi::amba_bustype) }
}

/// Lists the devices on the platform bus.
pub(crate) fn platform_devices() -> Result<Devices> {
    // SAFETY: The bus is built in, and registered early.
    unsafe { devices(&raw const ffi::platform_bus_type) }
}

/// Lists the children of `device`.
pub(crate) fn children(device: &Device) -> Result<Devices> {
    let mut found = Devices::new();
    let data = (&raw mut found).cast();
    // SAFETY: The device is live, and the data is the vector that `visit` expects.
    to_result(unsafe { ffi::device_for_each_child(raw(device), data, Some(visit)) })?;
    Ok(found)
}

/// Returns whether `device` is bound to a driver of another module. Waits for any probe of it.
pub(crate) fn has_foreign_driver(device: &Device) -> bool {
    let own = this_module();
    // SAFETY: The device is live, and its lock keeps its driver bound.
    unsafe {
        ffi::sluice_device_lock(raw(device));
        let foreign = ((*raw(device)).driver.as_ref()).is_some_and(|driver| driver.owner != own);
        ffi::sluice_device_unlock(raw(device));
        foreign
    }
}

/// # Safety
///
/// Only as the callback of the walks in this file.
unsafe extern "C" fn visit(device: *mut ffi::device, found: *mut c_void) -> c_int {
    // SAFETY: The bus keeps the device alive during the call, and the walk passes its vector.
    let (device, found) = unsafe { (Device::get_device(device), &mut *found.cast::<Devices>()) };
    (found.push(device, GFP_KERNEL)).map_or(ENOMEM.to_errno(), |()| 0)
}

/// What a driver does for a bound device, on either bus.
pub(crate) trait Driver: Send + Sync + Sized + 'static {
    /// What each probe is given.
    type Shared: Send + Sync;

    /// Called once tasks are frozen, and before any power domain goes off.
    fn suspend(&self) -> Result {
        Ok(())
    }

    /// Called after each such call that succeeded, once the power is back.
    fn resume(&self) {}

    /// Stops the device before a reboot.
    fn shutdown(&self) {}
}

/// A bus's description `D` of the driver `T`, and what that points to.
#[repr(C)]
pub(super) struct Described<D, T: Driver> {
    pub(super) driver: Opaque<D>,
    power: Opaque<ffi::dev_pm_ops>,
    shared: Arc<T::Shared>,
}

impl<D, T: Driver> Described<D, T> {
    /// `describe` is given the part that all buses have. Its devices cannot be unbound through
    /// sysfs: a CoreSight path pins the module and the device, but not the binding between them.
    pub(super) fn new(
        name: &'static CStr,
        shared: Arc<T::Shared>,
        describe: impl FnOnce(ffi::device_driver) -> D,
    ) -> Result<Pin<KBox<Self>>> {
        let power = ffi::dev_pm_ops {
            suspend_late: Some(Self::suspend),
            freeze_late: Some(Self::suspend),
            poweroff_late: Some(Self::suspend),
            resume_early: Some(Self::resume),
            thaw_early: Some(Self::resume),
            restore_early: Some(Self::resume),
            ..Default::default()
        };
        let (driver, power) = (Opaque::uninit(), Opaque::new(power));
        let this = KBox::pin(
            Self {
                driver,
                power,
                shared,
            },
            GFP_KERNEL,
        )?;
        let common = ffi::device_driver {
            name: name.as_char_ptr(),
            suppress_bind_attrs: true,
            pm: this.power.get(),
            ..Default::default()
        };
        // SAFETY: Nobody else can reach it yet.
        unsafe { this.driver.get().write(describe(common)) };
        Ok(this)
    }

    /// # Safety
    ///
    /// `driver` must be that of a `Self` that stays registered throughout `'a`.
    pub(super) unsafe fn shared<'a>(driver: *mut D) -> &'a Arc<T::Shared> {
        // SAFETY: The caller guarantees it, and the description comes first.
        unsafe { &(*driver.cast::<Self>()).shared }
    }

    /// # Safety
    ///
    /// Only for the PM core to call, which keeps probes and unbinding away.
    unsafe extern "C" fn suspend(device: *mut ffi::device) -> c_int {
        // SAFETY: The device is bound to the driver of `T`.
        from_result(|| unsafe { drvdata::<T>(device) }.suspend().map(|()| 0))
    }

    /// # Safety
    ///
    /// As for [`Described::suspend`].
    unsafe extern "C" fn resume(device: *mut ffi::device) -> c_int {
        // SAFETY: The device is bound to the driver of `T`.
        unsafe { drvdata::<T>(device) }.resume();
        0
    }
}

/// Makes `data` the driver data of `device`.
///
/// # Safety
///
/// Only in a probe of `device` that then succeeds.
pub(super) unsafe fn set_drvdata<T>(device: *mut ffi::device, data: T) -> Result {
    let data = KBox::into_raw(KBox::new(data, GFP_KERNEL)?);
    // SAFETY: The device is live and locked.
    unsafe { (*device).driver_data = data.cast() };
    Ok(())
}

/// # Safety
///
/// `device` must stay bound throughout `'a`, and its probe must have stored a `T`.
pub(super) unsafe fn drvdata<'a, T>(device: *mut ffi::device) -> &'a T {
    // SAFETY: The caller guarantees it.
    unsafe { &*(*device).driver_data.cast() }
}

/// # Safety
///
/// Only in the `remove` of a `device` whose probe has stored a `T`.
pub(super) unsafe fn drop_drvdata<T>(device: *mut ffi::device) {
    // SAFETY: The caller guarantees the type. The driver core clears the pointer.
    drop(unsafe { KBox::<T>::from_raw((*device).driver_data.cast()) });
}

/// Returns the `struct device` behind `device`.
pub(super) fn raw(device: &Device) -> *mut ffi::device {
    core::ptr::from_ref(device).cast_mut().cast()
}

/// Returns the `struct platform_device` behind `device`.
pub(super) fn raw_platform(device: &platform::Device) -> *mut ffi::platform_device {
    core::ptr::from_ref(device).cast_mut().cast()
}

/// Returns the `struct coresight_device` that `device` is part of, if it is on that bus.
pub(super) fn csdev(device: &Device) -> *mut ffi::coresight_device {
    let offset = offset_of!(ffi::coresight_device, dev);
    raw(device).wrapping_byte_sub(offset).cast()
}

/// Returns the name of `device`, which must be of a kind that is never renamed.
pub(crate) fn device_name(device: &Device) -> &CStr {
    // SAFETY: The name is terminated, and lives as long as the device.
    unsafe { CStr::from_char_ptr(ffi::sluice_dev_name(raw(device))) }
}
