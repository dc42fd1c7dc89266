// SPDX-License-Identifier: GPL-2.0

//! What the CoreSight core asks of a sink.

use crate::logic::{ring::Ring, stream::Stop};
use crate::os::{
    bus,
    event::{Event, Events},
    ffi,
    irqs_off::IrqsOff,
    ring_view::RingPages,
    sysfs::Group,
};
use core::marker::PhantomData;
use kernel::{
    container_of,
    device::Device,
    error::to_result,
    prelude::*,
    sync::{aref::ARef, atomic::Atomic, Arc, ArcBorrow},
};

/// Why an event could not be connected to a sink.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    /// The sink did not accept its ring, or was not offered it.
    ForeignRing,
    /// Its source is enabled through sysfs.
    SourceInUse,
}

/// A sink that writes to system memory.
pub(crate) trait Sink: Send + Sync + Sized + 'static {
    /// What the driver keeps for each ring.
    type Data: Send + Sync;

    /// The flag that tells perf the format of its trace.
    const FORMAT: u64;

    /// The sysfs directories.
    const GROUPS: &'static [Group<Self>];

    /// Accepts or refuses a ring, in the task that is mapping it. The sink is powered from here to
    /// [`Sink::ring_unmapped`].
    fn ring_mapped(
        &self,
        device: SinkDevice<'_>,
        ring: Ring,
        pages: RingPages<'_>,
    ) -> Result<Self::Data>;

    /// Called from a workqueue some time after an accepted ring has been unmapped.
    fn ring_unmapped(&self, ring: &Self::Data);

    /// Called when this CPU has a new event, before its source starts.
    fn source_starting(&self, irqs_off: &IrqsOff, event: &Event<Self::Data>);

    /// Called once or twice when this CPU's source has stopped.
    fn source_stopped(&self, irqs_off: &IrqsOff, event: &Event<Self::Data>, why: Stop);

    /// Called in place of [`Sink::source_starting`] for an event that is refused. The scheduler's
    /// locks may be held.
    fn source_refused(&self, irqs_off: &IrqsOff, refusal: Refusal);

    /// Accepts or refuses a source that is being enabled through sysfs, in a context that may sleep.
    /// The sink is powered from here to [`Sink::sysfs_source_stopped`].
    fn sysfs_source_starting(&self, device: SinkDevice<'_>) -> Result;

    /// Called for each such source that was accepted.
    fn sysfs_source_stopped(&self) {}

    /// Called for a sink in a CPU that is about to lose power, after its source has been saved.
    fn powering_down(&self, _irqs_off: &IrqsOff) {}

    /// Called after [`Sink::powering_down`], before the source is restored.
    fn powered_up(&self, _irqs_off: &IrqsOff) {}
}

/// A registered sink, as the CoreSight core knows it.
///
/// # Invariants
///
/// The pointer is to a registered CoreSight device that is powered.
#[derive(Clone, Copy)]
pub(crate) struct SinkDevice<'a>(
    pub(super) *mut ffi::coresight_device,
    pub(super) PhantomData<&'a ()>,
);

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

/// What the `ops` of a registered device point into. The device's own driver data belongs to the
/// core, and that of its parent is not set until the probe returns.
pub(super) struct Ops<T: Sink> {
    pub(super) table: ffi::coresight_ops,
    pub(super) sink: Arc<T>,
    pub(super) events: Arc<Events<T::Data>>,
    /// How many sources sysfs has enabled towards it.
    pub(super) sysfs_sources: Atomic<i32>,
}

impl<T: Sink> Ops<T> {
    /// # Safety
    ///
    /// `device` must be registered for a `T`, or be on a path of one, throughout `'a`.
    pub(super) unsafe fn of<'a>(device: *mut ffi::coresight_device) -> ArcBorrow<'a, Self> {
        // SAFETY: The caller guarantees the type. The registration and each path keep this alive.
        unsafe { ArcBorrow::from_raw(container_of!((*device).ops.cast_mut(), Self, table)) }
    }
}
