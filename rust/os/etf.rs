// SPDX-License-Identifier: GPL-2.0

//! The ETFs between a source and its sink.
//!
//! `coresight-tmc` lets a path through an ETF that someone else is using as a sink, and the ETF
//! then keeps the trace. Only its registers tell: the core has one mode for a link and for a
//! capture through sysfs.

use super::{bus, ffi, source::csdev};
use crate::logic::hw::{port::ReadRegs, tmc};
use kernel::{device::Device, prelude::*, sync::aref::ARef};

/// # Invariants
///
/// It is the `dev` field of a `struct coresight_device` that is both a link and a sink.
pub(super) struct Etf(ARef<Device>);

impl Etf {
    /// Adds those on the way from `device` to `sink` to `found`. Returns whether there is a way.
    ///
    /// # Safety
    ///
    /// `device` and each of `devices` must be on the CoreSight bus.
    pub(super) unsafe fn find(
        device: &Device,
        sink: *mut ffi::coresight_device,
        devices: &[ARef<Device>],
        found: &mut KVec<Self>,
    ) -> Result<bool> {
        if csdev(device) == sink {
            return Ok(true);
        }
        // SAFETY: The caller guarantees the devices.
        unsafe {
            for next in outputs(device, devices)? {
                if Self::find(&next, sink, devices, found)? {
                    if (*csdev(device)).type_ == ffi::coresight_dev_type_CORESIGHT_DEV_TYPE_LINKSINK
                    {
                        // INVARIANT: Checked above.
                        found.push(Self(device.into()), GFP_KERNEL)?;
                    }
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Returns whether it is working as a sink.
    ///
    /// # Safety
    ///
    /// It must be part of a path.
    pub(super) unsafe fn is_capturing(&self) -> bool {
        // INVARIANT: The caller guarantees it.
        tmc::is_capturing(&OnPath(self))
    }
}

/// # Invariants
///
/// The ETF is part of a path, which keeps it powered and pins its driver.
struct OnPath<'a>(&'a Etf);

impl ReadRegs for OnPath<'_> {
    fn read(&self, offset: usize) -> u32 {
        // SAFETY: By the type invariants, the registers are a TMC's and are mapped.
        unsafe { ffi::sluice_csdev_read32(&raw mut (*csdev(&self.0 .0)).access, offset as u32) }
    }
}

/// Lists those of `devices` to which `device` has an output.
///
/// # Safety
///
/// `device` must be on the CoreSight bus.
unsafe fn outputs(device: &Device, devices: &[ARef<Device>]) -> Result<KVec<ARef<Device>>> {
    // SAFETY: The core's own lock is private. But a device is unregistered, and its connections
    // freed, only under the lock of its parent, which firmware describes and so outlasts it. The
    // far ends are compared but not followed.
    unsafe {
        let parent = (*bus::raw(device)).parent;
        ffi::sluice_device_lock(parent);
        let data = (*csdev(device)).pdata;
        let count = match ffi::sluice_device_is_registered(bus::raw(device)) {
            true => (*data).nr_outconns as usize,
            false => 0,
        };
        let outputs = super::try_collect((0..count).filter_map(|index| {
            let far_end = (&raw const (**(*data).out_conns.add(index)).dest_dev).read_volatile();
            let next = devices.iter().find(|next| csdev(next) == far_end)?;
            Some(Ok(next.clone()))
        }));
        ffi::sluice_device_unlock(parent);
        outputs
    }
}
