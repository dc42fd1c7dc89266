// SPDX-License-Identifier: GPL-2.0

//! Binds the ETRs on the AMBA bus, and leaves every other TMC to `coresight-tmc`.

mod ports;
mod recorder;
mod route;
mod watermark;

use super::{
    attrs::Controls,
    sink::{Family, Kind, Members, Sink},
};
use crate::{
    logic::etr::{self, Caps, Generation, Unsupported},
    os::{
        amba::{self, IdTable},
        arrivals,
        coresight::{self, Place},
        irq::{self, Line},
        mmio::Registers,
        tmc::{self, Tmc},
    },
};
use kernel::{interrupt::LocalInterruptDisabled, prelude::*, sizes::SZ_1M, sync::Arc};
use recorder::Recorder;
use route::NoRoute;
use watermark::Watermark;

/// An ETB, an ETF or an ETR.
const SOC400_TMC: u32 = tmc::SOC400;
const SOC600_ETR: u32 = 0x000b_b9e8;

/// The size of each of the two buffers, whatever the size of the rings.
const BUFFER_SIZE: usize = SZ_1M;

type Etr = etr::Etr<Tmc>;

impl Kind for Etr {
    const PER_CPU: bool = false;
    const FORMAT: u64 = 0;
    type Memory = ();
    type Interrupt = Option<Watermark>;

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
    _registration: coresight::Registration<Recorder>,
    _interrupt: Option<irq::Request<Family<Etr>>>,
    _arrivals: arrivals::Probe<Family<Etr>>,
    recorder: Arc<Recorder>,
}

impl amba::Driver for EtrDriver {
    const IDS: &'static IdTable = &IdTable::<[_; 3]>::new(&[SOC400_TMC, SOC600_ETR]);

    fn probe(device: &amba::Device) -> Result<Self> {
        let registers = Arc::new(Registers::map(device)?, GFP_KERNEL)?;
        coresight::enable_clocks(&registers)?;
        let caps = identify(device, &registers)?;
        let tmc =
            Tmc::new(registers.clone(), caps.address_bits, BUFFER_SIZE).inspect_err(|error| {
                dev_err!(
                    device.as_ref(),
                    "cannot allocate two contiguous buffers of 1 MiB: {error:?}\n"
                );
            })?;
        let name = coresight::device_name(&registers, c"tmc_etr")?;

        let watermark = Watermark::find(device);
        let mut why_timer = watermark.as_ref().err().map(NoRoute::reason);
        let sink = Sink::new(name, Etr::new(tmc, caps))?;
        let family = Members::new(kernel::kvec![sink.clone()]?, watermark.ok())?;
        let interrupt = irq::Request::new(family.clone(), c"sluice").ok();
        if interrupt.is_none() {
            why_timer.get_or_insert(NoRoute::NoInterrupt.reason());
        }
        let arrivals = arrivals::Probe::new(family.clone())?;
        let recorder = Recorder::new(family, sink.clone())?;
        let registration =
            coresight::Registration::new(Place::Bus(registers), &sink.name, recorder.clone())?;

        let (name, mode) = (&*sink.name, recorder.mode());
        match why_timer {
            Some(reason) => pr_info!("{}: {mode} mode: {reason}\n", name),
            None => pr_info!("{}: {mode} mode\n", name),
        }
        Ok(Self {
            _registration: registration,
            _interrupt: interrupt,
            _arrivals: arrivals,
            recorder,
        })
    }

    fn shutdown(&self) {
        self.recorder
            .configure(|drain, cpu| drain.collector().shut_down(cpu));
    }
}

/// Fails with `ENODEV`, which lets another driver try, for a TMC that is not for us.
fn identify(device: &amba::Device, registers: &Registers) -> Result<Caps> {
    let generation = match device.part() {
        SOC400_TMC => Generation::Soc400,
        SOC600_ETR => Generation::Soc600,
        _ => return Err(ENODEV),
    };
    let node = device.node().ok_or(ENODEV)?;
    let max_burst = node.property_read(c"arm,max-burst-size").optional();
    let reason = match Caps::probe(registers, generation, max_burst) {
        // The stock drivers of such helpers take the sink's data for that of `coresight-tmc`.
        Ok(_) if node.get_child_by_name(c"out-ports").is_some() => {
            "its output goes to another device, such as a CATU"
        }
        Ok(caps) => return Ok(caps),
        Err(Unsupported::NotAnEtr) => return Err(ENODEV),
        Err(Unsupported::NotAuthorised) => "firmware does not allow non-secure invasive debug",
        Err(Unsupported::Running) => "firmware or a debugger is capturing with it",
        Err(Unsupported::BurstSize) => "arm,max-burst-size is more than 15",
    };
    dev_warn!(
        device.as_ref(),
        "leaving this ETR to coresight-tmc: {reason}\n"
    );
    Err(ENODEV)
}
