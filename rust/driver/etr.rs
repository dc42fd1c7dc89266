// SPDX-License-Identifier: GPL-2.0

//! Binds the ETRs on the AMBA bus and those that ACPI describes, and leaves every other TMC to `coresight-tmc`.

mod capture;
mod identify;
mod ports;
mod recorder;
mod route;
mod stock_attrs;
mod watermark;

use super::{
    attrs::Controls,
    sink::{Family, Kind, Members, Sink},
};
use crate::{
    logic::etr,
    os::{
        self,
        amba::{self, IdTable},
        arrivals,
        coresight::{self, Place},
        device_file::DeviceFile,
        irq::{self, Interrupt, Line},
        mmio::Registers,
        tmc::Tmc,
    },
};
use capture::Readout;
use kernel::{
    acpi, device, interrupt::LocalInterruptDisabled, platform, prelude::*, sizes::SZ_1M, sync::Arc,
};
use recorder::Recorder;
use watermark::Watermark;

/// The size of each of the two buffers, whatever the size of the rings.
const BUFFER_SIZE: usize = SZ_1M;

type Etr = etr::Etr<Tmc>;

impl Kind for Etr {
    const PER_CPU: bool = false;
    const FORMAT: u64 = 0;
    type Memory = ();
    type Interrupt = Option<Watermark>;

    fn attract(watermark: &Option<Watermark>, irqs_off: &LocalInterruptDisabled) {
        if let Some(watermark) = watermark {
            watermark.line.attract(irqs_off);
        }
    }

    fn unmask(watermark: &Option<Watermark>, _irqs_off: &LocalInterruptDisabled) {
        watermark.iter().for_each(Watermark::unmask);
    }
}

impl irq::Handler for Family<Etr> {
    fn line(&self) -> Option<&Line> {
        Some(&self.interrupt.as_ref()?.line)
    }

    fn interrupted(&self, irqs_off: &LocalInterruptDisabled) {
        self.run(irqs_off, |drain, cpu| drain.interrupted(cpu));
    }
}

/// A bound ETR. The fields are dropped in order.
pub(crate) struct EtrDriver {
    _file: Pin<KBox<DeviceFile<Readout>>>,
    _registration: coresight::Registration<Recorder>,
    _interrupt: Option<irq::Request<Family<Etr>>>,
    _arrivals: arrivals::Probe<Family<Etr>>,
    recorder: Arc<Recorder>,
}

impl EtrDriver {
    fn new(registers: Registers, interrupt: Option<Interrupt>) -> Result<Self> {
        let registers = Arc::new(registers, GFP_KERNEL)?;
        let device = registers.device();
        let node = device.fwnode().ok_or(ENODEV)?;
        coresight::enable_clocks(&registers)?;
        let caps = identify::caps(&registers, node)?;
        let tmc =
            Tmc::new(registers.clone(), caps.address_bits, BUFFER_SIZE).inspect_err(|error| {
                dev_err!(
                    device,
                    "cannot allocate two contiguous buffers of 1 MiB: {error:?}\n"
                );
            })?;
        let name = coresight::device_name(&registers, c"tmc_etr")?;

        let (watermark, no_route) = match Watermark::find(node, interrupt) {
            Ok(watermark) => (Some(watermark), None),
            Err(no_route) => (None, Some(no_route)),
        };
        let sink = Sink::new(name, Etr::new(tmc, caps))?;
        let family = Members::new(kernel::kvec![sink.clone()]?, watermark)?;
        let interrupt = irq::Request::new(family.clone(), c"sluice").ok();
        let why_timer = no_route.or_else(|| family.interrupt.as_ref()?.obstacle());
        let arrivals = arrivals::Probe::new(family.clone())?;
        let recorder = Recorder::new(
            family,
            sink.clone(),
            registers.clone(),
            identify::settings(node, &caps),
        )?;
        let registration = coresight::Registration::new(
            Place::Bus(registers.clone()),
            &sink.name,
            recorder.clone(),
        )?;
        let file = DeviceFile::new(&sink.name, recorder.clone())?;

        let (name, mode) = (&*sink.name, recorder.mode());
        match why_timer {
            Some(obstacle) => pr_info!("{}: {mode} mode: {}\n", name, obstacle.reason()),
            None => pr_info!("{}: {mode} mode\n", name),
        }
        Ok(Self {
            _file: file,
            _registration: registration,
            _interrupt: interrupt,
            _arrivals: arrivals,
            recorder,
        })
    }

    fn shut_down(&self) {
        (self.recorder).configure(|drain, cpu| drain.collector().shut_down(cpu));
    }
}

impl amba::Driver for EtrDriver {
    const IDS: &'static IdTable = &IdTable::<[_; 3]>::new(&identify::PARTS);

    fn probe(device: &amba::Device) -> Result<Self> {
        Self::new(device.map()?, device.interrupt(0))
    }

    fn shutdown(&self) {
        self.shut_down();
    }
}

kernel::acpi_device_table!(
    ACPI_TABLE,
    (),
    [
        (acpi::DeviceId::new(c"ARMHC501"), ()),
        (acpi::DeviceId::new(c"ARMHC97C"), ())
    ]
);

impl platform::Driver for EtrDriver {
    type IdInfo = ();
    type Data<'bound> = Self;
    const ACPI_ID_TABLE: Option<acpi::IdTable<()>> = Some(&ACPI_TABLE);

    fn probe<'bound>(
        device: &'bound platform::Device<device::Core<'_>>,
        _: Option<&'bound ()>,
    ) -> impl PinInit<Self, Error> + 'bound {
        os::platform::manage_power(device).and_then(|_powered| {
            Self::new(os::platform::map(device)?, os::platform::interrupt(device))
        })
    }
}

impl os::platform::Driver for EtrDriver {
    fn shutdown(this: Pin<&Self>) {
        this.shut_down();
    }
}
