// SPDX-License-Identifier: GPL-2.0

//! Binds the ETRs on the AMBA bus and those that ACPI describes, and leaves every other TMC to `coresight-tmc`.

mod capture;
mod device;
mod identify;
mod route;
mod state;
mod stock_attrs;
pub(crate) mod survey;
mod watermark;

use super::{
    sink::{Attributes, SinkInfo},
    streams,
};
use crate::{
    logic::{etr::EtrSink, settings::DEFAULT_MAX_RATE},
    os::{
        self,
        amba::{self, DeviceId},
        clock::Monotonic,
        coresight::{self, Place},
        device_file::DeviceFile,
        irq::{self, Line},
        mmio::Registers,
    },
};
use device::{EtrDevice, EtrStreams, Readout};
use identify::{SOC400_TMC, SOC600_ETR};
use kernel::{acpi, c_str, platform, prelude::*, sync::Arc};
use state::Etr;
use watermark::Watermark;

/// A bound ETR. The fields are dropped in order.
pub(crate) struct EtrDriver {
    _file: Pin<KBox<DeviceFile<Readout>>>,
    _registration: coresight::Registration<EtrDevice>,
    _interrupt: Option<irq::Registration<EtrStreams>>,
    etr: Arc<Etr>,
}

impl amba::Driver for EtrDriver {
    const IDS: &'static [DeviceId] = &[
        DeviceId::new(SOC400_TMC),
        DeviceId::new(SOC600_ETR),
        DeviceId::END,
    ];

    fn probe(registers: Registers, interrupt: Option<Line>) -> Result<Self> {
        let parent = kernel::sync::aref::ARef::from(registers.device());
        let node = parent.fwnode().ok_or(ENODEV)?;
        let clock_hz = coresight::enable_clocks(&registers)?;
        let caps = identify::caps(&registers, node)?;
        let etr = Etr::allocate(registers, caps).inspect_err(|error| {
            dev_err!(
                parent,
                "cannot allocate two contiguous buffers of 2 MiB: {error:?}\n"
            );
        })?;
        let registers = etr.with(|etr| etr.tmc.port().registers().clone());
        let name = coresight::device_name(&registers, c_str!("tmc_etr"))?;
        let sink = SinkInfo::new(name, caps.max_rate(clock_hz).unwrap_or(DEFAULT_MAX_RATE))?;

        let watermark = Watermark::find(node, interrupt)?;
        let streams = streams::new(watermark.clone(), |_| {
            Ok((sink.clone(), EtrSink::new(etr.clone())))
        })?;
        let line = watermark.line.clone().ok();
        let interrupt = line.and_then(|line| irq::Registration::new(line, streams.clone()).ok());
        let why_timer = watermark.connect().err();

        let (events, options) = (streams.events.clone(), identify::options(node, &caps));
        let device = EtrDevice::new(etr.clone(), sink.clone(), streams, watermark, options)?;
        let place = Place::Bus(registers);
        let registration = coresight::Registration::new(place, &sink.name, device.clone(), events)?;
        let file = DeviceFile::new(&sink.name, device.clone())?;

        let (name, mode) = (&*sink.name, device.mode());
        match why_timer {
            Some(obstacle) => pr_info!("{}: {mode} mode: {}\n", name, obstacle.0),
            None => pr_info!("{}: {mode} mode\n", name),
        }
        Ok(Self {
            _file: file,
            _registration: registration,
            _interrupt: interrupt,
            etr,
        })
    }

    fn shutdown(&self) {
        self.etr.with(|etr| etr.tmc.shut_down(&Monotonic));
    }
}

impl os::platform::Driver for EtrDriver {
    const ACPI_IDS: &'static [acpi::DeviceId] = &[
        acpi::DeviceId::new(c_str!("ARMHC501")),
        acpi::DeviceId::new(c_str!("ARMHC97C")),
    ];

    fn probe(device: &platform::Device) -> Result<Self> {
        os::platform::probe_as_amba(device)
    }

    fn shutdown(&self) {
        amba::Driver::shutdown(self);
    }
}
