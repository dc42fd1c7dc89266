// SPDX-License-Identifier: GPL-2.0

//! Counts the ETRs that the stock driver will get, before any of ours is named.
//!
//! On some kernels each driver numbers its own from 0, and two devices cannot have one name.

use super::{identify, EtrDriver};
use crate::os::{self, amba, compat, coresight, irq::Line, mmio::Registers};
use kernel::{acpi, c_str, platform, prelude::*, sync::Arc};

/// A driver that looks at each ETR, and takes none.
struct Survey;

impl os::bus::Driver for Survey {
    type Shared = ();
}

impl amba::Driver for Survey {
    const IDS: &'static [amba::DeviceId] = <EtrDriver as amba::Driver>::IDS;

    fn probe(_: &Arc<()>, registers: Registers, _: Option<Line>) -> Result<Self> {
        let node = registers.device().fwnode().ok_or(ENODEV)?;
        // A deferral would be tried again later, by the real driver.
        if let Ok(Err(_reason)) = identify::judge(&registers, node) {
            coresight::leave_device_name();
        }
        Err(ENODEV)
    }
}

impl os::platform::Driver for Survey {
    const ACPI_IDS: &'static [acpi::DeviceId] = <EtrDriver as os::platform::Driver>::ACPI_IDS;

    fn probe(nothing: &Arc<()>, device: &platform::Device) -> Result<Self> {
        os::platform::probe_as_amba(nothing, device)
    }
}

/// Call it before [`EtrDriver`] is registered.
pub(crate) fn leave_names() -> Result {
    if !compat::has_shared_device_names() {
        let (name, nothing) = (c_str!("coresight-sluice-survey"), Arc::new((), GFP_KERNEL)?);
        amba::Registration::<Survey>::new(name, nothing.clone())?;
        os::platform::Registration::<Survey>::new(name, nothing)?;
    }
    Ok(())
}
