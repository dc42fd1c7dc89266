// SPDX-License-Identifier: GPL-2.0

//! What the CoreSight core asks of a sink.

use crate::logic::{ring::Ring, stream::Stop};
use crate::os::{
    bus::csdev,
    event::{Event, Events},
    ffi::{self, cs_mode_CS_MODE_DISABLED as DISABLED},
    irqs_off::IrqsOff,
    mapping::Mapping,
    source::Source,
    sysfs::Group,
};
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
    /// The sink is suspended.
    Suspended,
}

/// Follows the perf events that trace into a sink, which has a `D` for each ring.
pub(crate) trait EventOps<D> {
    /// Returns whether the path to the sink may be without power.
    fn is_suspended(&self) -> bool;

    /// Called when this CPU has a new event, before its source starts.
    fn source_starting(&self, irqs_off: &IrqsOff, event: &Event<D>);

    /// Called once or twice when this CPU's source has stopped.
    fn source_stopped(&self, irqs_off: &IrqsOff, event: &Event<D>, why: Stop);

    /// Called in place of [`EventOps::source_starting`] for an event that is refused. The
    /// scheduler's locks may be held.
    fn source_refused(&self, irqs_off: &IrqsOff, refusal: Refusal);
}

/// A sink that writes to system memory.
pub(crate) trait SinkOps: Send + Sync + Sized + 'static {
    /// What the driver keeps for each ring.
    type Data: Send + Sync;

    /// The flag that tells perf the format of its trace.
    const FORMAT: u64;

    /// The sysfs directories.
    const GROUPS: &'static [Group<Self>];

    /// Accepts or refuses a ring, in the task that is mapping it. The sink is powered from here to
    /// [`SinkOps::ring_unmapped`].
    fn ring_mapped(
        &self,
        device: SinkDevice<'_>,
        ring: Ring,
        mapping: Mapping<'_>,
    ) -> Result<Self::Data>;

    /// Called from a workqueue some time after an accepted ring has been unmapped.
    fn ring_unmapped(&self, ring: &Self::Data);

    /// Returns what follows its events.
    fn event_ops(&self) -> &impl EventOps<Self::Data>;

    /// Accepts or refuses a source that is being enabled through sysfs, in a context that may sleep.
    /// The sink is powered from here to [`SinkOps::sysfs_source_stopped`].
    fn sysfs_source_starting(&self, device: SinkDevice<'_>) -> Result;

    /// Called for each such source that was accepted.
    fn sysfs_source_stopped(&self) {}
}

/// A registered sink, as the CoreSight core knows it, and the mode in which it is wanted.
///
/// # Invariants
///
/// It is the `dev` field of a registered CoreSight device that is powered.
#[derive(Clone, Copy)]
pub(crate) struct SinkDevice<'a>(pub(super) &'a Device, pub(super) ffi::cs_mode);

impl SinkDevice<'_> {
    /// Counts the CPUs whose trace can reach it, while a ring is being mapped.
    pub(crate) fn count_sources(self, _mapping: Mapping<'_>) -> Result<usize> {
        // SAFETY: By the type invariants, it is registered and the core is setting up a ring.
        let sources = unsafe { Source::list(csdev(self.0), None) }?;
        Ok(sources.iter().filter(|source| source.has_route).count())
    }

    /// Puts the sink in that mode, and sets its claim tag. Fails if a debugger holds that.
    pub(crate) fn claim(self) -> Result<Claim> {
        let (raw, mode) = (csdev(self.0), self.1);
        // SAFETY: By the type invariant, the device is registered and powered.
        unsafe {
            if !ffi::sluice_coresight_take_mode(raw, mode) {
                return Err(EBUSY);
            }
            to_result(ffi::coresight_claim_device(raw))
                .inspect_err(|_| ffi::sluice_coresight_set_mode(raw, DISABLED))?;
        }
        // INVARIANT: Claimed above.
        Ok(Claim(self.0.into()))
    }
}

/// The claim on a sink. Drop it while the sink is still powered.
///
/// # Invariants
///
/// The device is the `dev` field of a CoreSight device that we have claimed.
pub(crate) struct Claim(ARef<Device>);

impl Claim {
    /// Sets the tag again, in a device that may have lost power.
    pub(crate) fn renew(&self) {
        let raw = csdev(&self.0);
        // SAFETY: By the type invariant, the device is live and ours.
        unsafe {
            ffi::coresight_clear_self_claim_tag(&raw mut (*raw).access);
            ffi::coresight_claim_device(raw);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the device is live and claimed.
        unsafe {
            ffi::coresight_disclaim_device(csdev(&self.0));
            ffi::sluice_coresight_set_mode(csdev(&self.0), DISABLED);
        }
    }
}

/// What the `ops` of a registered device point into. The device's own driver data belongs to the
/// core, and that of its parent is not set until the probe returns.
pub(super) struct Drvdata<T: SinkOps> {
    pub(super) table: ffi::coresight_ops,
    pub(super) sink: Arc<T>,
    pub(super) events: Arc<Events<T::Data>>,
    /// How many sources sysfs has enabled towards it.
    pub(super) sysfs_sources: Atomic<i32>,
}

impl<T: SinkOps> Drvdata<T> {
    /// # Safety
    ///
    /// `device` must be registered for a `T`, or be on a path of one, throughout `'a`.
    pub(super) unsafe fn of<'a>(device: *mut ffi::coresight_device) -> ArcBorrow<'a, Self> {
        // SAFETY: The caller guarantees the type. The registration and each path keep this alive.
        unsafe { ArcBorrow::from_raw(container_of!((*device).ops.cast_mut(), Self, table)) }
    }
}
