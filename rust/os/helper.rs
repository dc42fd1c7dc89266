// SPDX-License-Identifier: GPL-2.0

//! Binds the devices that help an ETR: its CATU, and the CTIs on the way to its interrupt.
//!
//! Which those are is known only once an ETR has been identified. So their drivers accept only a
//! device that an ETR has reserved. The binding keeps the stock driver off it, and has the bus look
//! after its clocks and its power domain.

use super::{amba, bus, ffi, irq::Line, mmio::Registers, platform};
use core::marker::PhantomData;
use kernel::{
    device::Device,
    error::to_result,
    impl_has_work, new_mutex, new_work,
    prelude::*,
    sync::{aref::ARef, Arc, Mutex},
    task::Task,
    workqueue::{self, Work, WorkItem},
};

/// A kind of helper.
pub(crate) trait Kind: Send + Sync + 'static {
    /// The name to register its [`Driver`] under.
    const DRIVER: &'static CStr;

    /// The parts that the stock driver would take if they probed late, and [`amba::DeviceId::END`].
    const IDS: &'static [amba::DeviceId];
}

/// Someone who waits for a helper that was not ready.
pub(crate) trait Subscriber: Send + Sync {
    /// Called from a workqueue when any such device has been bound.
    fn try_again(&self);
}

struct Entry {
    device: ARef<Device>,
    /// The address of the task that is binding it, while that lasts.
    binder: Option<usize>,
}

/// The reservations, and who waits for one.
#[pin_data]
pub(crate) struct Helpers {
    #[pin]
    reserved: Mutex<KVec<Entry>>,
    #[pin]
    subscribers: Mutex<KVec<Arc<dyn Subscriber>>>,
    #[pin]
    work: Work<Self>,
}

impl_has_work! {
    impl HasWork<Self> for Helpers { self.work }
}

impl WorkItem for Helpers {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        (this.subscribers.lock().iter()).for_each(|subscriber| subscriber.try_again());
    }
}

impl Helpers {
    /// Creates them. Call [`Helpers::finish`] before the module goes.
    pub(crate) fn new() -> Result<Arc<Self>> {
        let helpers = pin_init!(Self {
            reserved <- new_mutex!(KVec::new()),
            subscribers <- new_mutex!(KVec::new()),
            work <- new_work!("sluice_helpers"),
        });
        Arc::pin_init(helpers, GFP_KERNEL)
    }

    /// Calls `subscriber` now, and after each late binding until the result is dropped. No two calls
    /// overlap.
    pub(crate) fn subscribe(
        this: &Arc<Self>,
        subscriber: Arc<dyn Subscriber>,
    ) -> Result<Subscription> {
        let mut subscribers = this.subscribers.lock();
        subscribers.push(subscriber.clone(), GFP_KERNEL)?;
        subscriber.try_again();
        Ok(Subscription(this.clone(), subscriber))
    }

    /// Waits for the worker, once the drivers are unregistered.
    pub(crate) fn finish(&self) {
        // SAFETY: The work item is initialised.
        unsafe { ffi::flush_work(Work::raw_get(&self.work)) };
    }

    fn with_entry<R>(&self, device: &Device, f: impl FnOnce(&mut Entry) -> R) -> Option<R> {
        let mut reserved = self.reserved.lock();
        let entry = (reserved.iter_mut()).find(|entry| core::ptr::eq(&*entry.device, device));
        entry.map(f)
    }
}

/// A [`Subscriber`] that is being called.
pub(crate) struct Subscription(Arc<Helpers>, Arc<dyn Subscriber>);

impl Drop for Subscription {
    fn drop(&mut self) {
        let is_other =
            |other: &Arc<_>| !core::ptr::addr_eq(Arc::as_ptr(other), Arc::as_ptr(&self.1));
        self.0
            .subscribers
            .lock()
            .retain(|subscriber| is_other(subscriber));
    }
}

/// The driver of the helpers of kind `K`. It must outlive their reservations.
pub(crate) struct Driver<K>(Arc<Registers>, PhantomData<K>);

impl<K: Kind> bus::Driver for Driver<K> {
    type Shared = Helpers;
}

impl<K: Kind> amba::Driver for Driver<K> {
    const IDS: &'static [amba::DeviceId] = K::IDS;

    fn probe(helpers: &Arc<Helpers>, registers: Registers, _: Option<Line>) -> Result<Self> {
        let binder = helpers.with_entry(registers.device(), |entry| entry.binder);
        if binder.ok_or(ENODEV)? != Some(Task::current_raw().addr()) {
            let _already_queued = workqueue::system_highpri().enqueue(helpers.clone());
        }
        Ok(Self(Arc::new(registers, GFP_KERNEL)?, PhantomData))
    }
}

impl<K: Kind> platform::Driver for Driver<K> {
    fn probe(helpers: &Arc<Helpers>, device: &kernel::platform::Device) -> Result<Self> {
        platform::probe_as_amba(helpers, device)
    }
}

/// A device that is bound to the [`Driver`] of `K`, or will be when it is ready to probe.
pub(crate) struct Reservation<K: Kind> {
    helpers: Arc<Helpers>,
    device: ARef<Device>,
    registers: Option<Arc<Registers>>,
    _kind: PhantomData<K>,
}

impl<K: Kind> Reservation<K> {
    /// Reserves `device`. Fails with `EBUSY` if that has a driver or another reservation.
    pub(super) fn new(helpers: &Arc<Helpers>, device: &Device) -> Result<Self> {
        {
            let mut reserved = helpers.reserved.lock();
            if (reserved.iter()).any(|entry| core::ptr::eq(&*entry.device, device)) {
                return Err(EBUSY);
            }
            let (device, binder) = (device.into(), Some(Task::current_raw().addr()));
            reserved.push(Entry { device, binder }, GFP_KERNEL)?;
        }
        let mut this = Self {
            helpers: helpers.clone(),
            device: device.into(),
            registers: None,
            _kind: PhantomData,
        };
        let driver = this.driver().ok_or(ENODEV)?;
        // SAFETY: The driver is registered, and the device is live and on its bus.
        let outcome = to_result(unsafe { ffi::device_driver_attach(driver, bus::raw(device)) });
        helpers.with_entry(device, |entry| entry.binder = None);
        this.look_again();
        match outcome {
            Err(error) if error != EAGAIN && this.registers.is_none() => Err(error),
            _ => Ok(this),
        }
    }

    /// Looks whether the device has probed.
    pub(crate) fn look_again(&mut self) {
        // SAFETY: Under the lock, a device that has this driver has its data.
        let driver = || unsafe { bus::drvdata::<Driver<K>>(bus::raw(&self.device)) };
        self.registers = self.if_bound(|| driver().0.clone());
    }

    /// Returns whether it is for `device`.
    pub(crate) fn is_for(&self, device: &amba::Device) -> bool {
        core::ptr::eq(&*self.device, &*device.0)
    }

    /// Returns the registers, unless the device was not ready at the last look.
    pub(super) fn registers(&self) -> Option<&Arc<Registers>> {
        self.registers.as_ref()
    }

    /// Returns whether there are any.
    pub(crate) fn is_ready(&self) -> bool {
        self.registers.is_some()
    }

    fn driver(&self) -> Option<*mut ffi::device_driver> {
        // SAFETY: The name is terminated, and the device is live and on a bus.
        let driver =
            unsafe { ffi::driver_find(K::DRIVER.as_char_ptr(), (*bus::raw(&self.device)).bus) };
        (!driver.is_null()).then_some(driver)
    }

    /// Calls `f` with the device locked, if it has our driver.
    fn if_bound<R>(&self, f: impl FnOnce() -> R) -> Option<R> {
        let (device, driver) = (bus::raw(&self.device), self.driver()?);
        // SAFETY: The device is live.
        unsafe {
            ffi::sluice_device_lock(device);
            let result = ((*device).driver == driver).then(f);
            ffi::sluice_device_unlock(device);
            result
        }
    }
}

impl<K: Kind> Drop for Reservation<K> {
    fn drop(&mut self) {
        self.registers = None;
        let is_other = |entry: &Entry| !core::ptr::eq(&*entry.device, &*self.device);
        self.helpers.reserved.lock().retain(|entry| is_other(entry));
        if self.if_bound(|| ()).is_some() {
            // SAFETY: The device is live, and the binding is ours.
            unsafe { ffi::device_release_driver(bus::raw(&self.device)) }
        }
    }
}
