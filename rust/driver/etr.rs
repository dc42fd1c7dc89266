// SPDX-License-Identifier: GPL-2.0

//! Binds the ETRs on the AMBA bus and those that ACPI describes, and leaves every other TMC to `coresight-tmc`.

mod bound_route;
mod capture;
mod device;
mod hold;
mod identify;
mod route;
mod state;
mod stock_attrs;
pub(crate) mod survey;
mod watermark;

use super::{shared::Shared, sink::SinkInfo, streams};
use crate::{
    logic::{etr::EtrSink, settings::DEFAULT_MAX_RATE},
    os::{
        self,
        amba::{self, DeviceId},
        clock::Monotonic,
        coresight::{self, Place},
        device_file::DeviceFile,
        helper::{Helpers, Subscription},
        irq::Line,
        mmio::Registers,
        tmc::EtrPort,
    },
};
use device::{EtrDevice, Readout};
use identify::{SOC400_TMC, SOC600_ETR};
use kernel::{acpi, c_str, platform, prelude::*, sync::Arc};
use state::Etr;
use watermark::{Finder, Watermark};

/// A bound ETR. The fields are dropped in order.
pub(crate) struct EtrDriver {
    _file: Pin<KBox<DeviceFile<Readout>>>,
    _registration: coresight::Registration<EtrDevice>,
    _interrupt: Subscription,
    device: Arc<EtrDevice>,
}

impl os::bus::Driver for EtrDriver {
    type Shared = Shared;

    fn suspend(&self) -> Result {
        self.device.streams.suspend()
    }

    fn resume(&self) {
        self.device.renew();
        self.device.streams.resume();
    }

    fn shutdown(&self) {
        self.device.etr.with(|etr| etr.tmc.shut_down(&Monotonic));
    }
}

impl amba::Driver for EtrDriver {
    const IDS: &'static [DeviceId] = &[
        DeviceId::new(SOC400_TMC),
        DeviceId::new(SOC600_ETR),
        DeviceId::END,
    ];

    fn probe(shared: &Arc<Shared>, registers: Registers, interrupt: Option<Line>) -> Result<Self> {
        let parent = kernel::sync::aref::ARef::from(registers.device());
        let node = parent.fwnode().ok_or(ENODEV)?;
        let (caps, catu) = identify::accept(shared, &registers, node)?;
        let port = EtrPort::new(registers, catu, caps.address_bits)?;
        let (memory, registers) = (port.memory().clone(), port.memory().etr.clone());
        let etr = Etr::allocate(port, caps).inspect_err(|error| {
            dev_err!(
                parent,
                "cannot allocate two contiguous buffers of 2 MiB: {error:?}\n"
            );
        })?;
        let name = coresight::device_name(&registers, c_str!("tmc_etr"))?;
        let max_rate = caps.max_rate(registers.trace_clock_rate());
        let sink = SinkInfo::new(name, max_rate.unwrap_or(DEFAULT_MAX_RATE))?;

        let watermark = Watermark::new(interrupt)?;
        let streams = streams::new(watermark.clone(), |_| {
            Ok((sink.clone(), EtrSink::new(etr.clone())))
        })?;
        let (helpers, options) = (&shared.helpers, identify::options(node, &caps));
        let finder = Finder::new(
            parent.clone(),
            helpers.clone(),
            sink.clone(),
            streams.clone(),
            watermark.clone(),
        )?;
        let interrupt = Helpers::subscribe(helpers, finder)?;

        let events = streams.events.clone();
        let device = EtrDevice::new(
            shared,
            (etr, memory),
            sink.clone(),
            streams,
            watermark,
            options,
        )?;
        let place = Place::Bus(registers);
        let registration = coresight::Registration::new(place, &sink.name, device.clone(), events)?;
        Ok(Self {
            _file: DeviceFile::new(&sink.name, device.clone())?,
            _registration: registration,
            _interrupt: interrupt,
            device,
        })
    }
}

impl os::platform::Driver for EtrDriver {
    const ACPI_IDS: &'static [acpi::DeviceId] = &[
        acpi::DeviceId::new(c_str!("ARMHC501")),
        acpi::DeviceId::new(c_str!("ARMHC97C")),
    ];

    fn probe(shared: &Arc<Shared>, device: &platform::Device) -> Result<Self> {
        os::platform::probe_as_amba(shared, device)
    }
}
