// SPDX-License-Identifier: GPL-2.0

//! Binds the ETRs on the AMBA bus, and leaves every other TMC to `coresight-tmc`.

use super::{
    recorder::Recorder,
    route::NoRoute,
    sink::{Sink, SinkState},
    watermark::Watermark,
};
use crate::{
    logic::etr::{Caps, Etr, Generation, Unsupported},
    os::{
        amba::{self, IdTable},
        arrivals, coresight, irq,
        mmio::Registers,
        tmc::{self, Tmc},
    },
};
use kernel::{prelude::*, sizes::SZ_1M, sync::Arc};

/// An ETB, an ETF or an ETR.
const SOC400_TMC: u32 = tmc::SOC400;
const SOC600_ETR: u32 = 0x000b_b9e8;

/// The size of each of the two buffers, whatever the size of the rings.
const BUFFER_SIZE: usize = SZ_1M;

/// A bound ETR. The fields are dropped in order.
pub(crate) struct EtrDriver {
    _registration: coresight::Registration<Recorder>,
    _interrupt: Option<irq::Request<Sink>>,
    _arrivals: arrivals::Probe<Sink>,
    sink: Arc<Sink>,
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
        let sink = SinkState::new(name, Etr::new(tmc, caps), watermark.ok())?;
        let interrupt = irq::Request::new(sink.clone(), c"sluice").ok();
        if interrupt.is_none() {
            why_timer.get_or_insert(NoRoute::NoInterrupt.reason());
        }
        let arrivals = arrivals::Probe::new(sink.clone())?;
        let registration =
            coresight::Registration::new(registers, &sink.name, Recorder::new(sink.clone())?)?;

        let (name, mode) = (&*sink.name, Watermark::mode(sink.watermark.as_ref()));
        match why_timer {
            Some(reason) => pr_info!("{}: {mode} mode: {reason}\n", name),
            None => pr_info!("{}: {mode} mode\n", name),
        }
        Ok(Self {
            _registration: registration,
            _interrupt: interrupt,
            _arrivals: arrivals,
            sink,
        })
    }

    fn shutdown(&self) {
        self.sink.configure(|drain, cpu| drain.shut_down(cpu));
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
