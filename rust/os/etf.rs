// SPDX-License-Identifier: GPL-2.0

//! The ETFs between a source and its sink.
//!
//! `coresight-tmc` lets a path through an ETF that someone else is using as a sink, and the ETF
//! then keeps the trace. Only its registers tell: the core has one mode for a link and for a
//! capture through sysfs.

use super::{bus::csdev, ffi};
use crate::logic::hw::tmc::regs::{MODE, MODE_CIRCULAR};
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
    /// Both must be registered CoreSight devices, and the core must be setting up a ring.
    pub(super) unsafe fn find(
        device: *mut ffi::coresight_device,
        sink: *mut ffi::coresight_device,
        found: &mut KVec<Self>,
    ) -> Result<bool> {
        if device == sink {
            return Ok(true);
        }
        // SAFETY: This is the walk with which the core has just built its path, also with no lock.
        // Both rely on no device of the graph being added or removed meanwhile.
        unsafe {
            let data = &*(*device).pdata;
            for index in 0..data.nr_outconns as usize {
                let next = (**data.out_conns.add(index)).dest_dev;
                if next.is_null() || !Self::find(next, sink, found)? {
                    continue;
                }
                if (*device).type_ == ffi::coresight_dev_type_CORESIGHT_DEV_TYPE_LINKSINK {
                    // INVARIANT: Checked above.
                    found.push(Self(Device::get_device(&raw mut (*device).dev)), GFP_KERNEL)?;
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether it is set up as a sink. A link is a FIFO.
    ///
    /// # Safety
    ///
    /// It must be part of a path, which keeps it powered and pins its driver.
    pub(super) unsafe fn is_sink(&self) -> bool {
        // SAFETY: By the type invariant it is a TMC, and the path keeps its registers mapped.
        let mode =
            unsafe { ffi::sluice_csdev_read32(&raw mut (*csdev(&self.0)).access, MODE as u32) };
        mode == MODE_CIRCULAR
    }
}
