// SPDX-License-Identifier: GPL-2.0

//! Binds the device that stands for all TRBEs, and registers a sink for each CPU that has one.

mod device;

use super::{sink::Sink, streams};
use crate::{
    logic::{
        hw::trbe::{Caps, Unsupported},
        primitives::Irq,
        settings::DEFAULT_MAX_RATE,
        trbe::TrbeSink,
    },
    os::{
        self,
        coresight::{self, Place},
        hotplug::{self, Hotplug},
        irq::{self, Line},
        irqs_off::IrqsOff,
        platform::{DeviceId, IdTable},
        trbe::{AllTraceBuffers, TraceBuffer},
    },
};
use device::{Common, TrbeDevice, TrbeStreams};
use kernel::{
    cpu::CpuId,
    device::{Core, Device},
    device_id::IdArray,
    new_mutex, of, platform,
    prelude::*,
    str::CString,
    sync::{aref::ARef, Arc, Mutex},
};

type Registered = (CpuId, coresight::Registration<TrbeDevice>);

/// The sinks of the CPUs that have been online. They outlast an offline CPU, as the stock ones do.
struct Cpus {
    parent: ARef<Device>,
    common: Arc<Common>,
    line: Arc<Line>,
    sinks: KVec<Arc<Sink>>,
    registered: Pin<KBox<Mutex<KVec<Registered>>>>,
}

impl Cpus {
    /// Resets this CPU's TRBE, or returns why it cannot be used.
    fn bring_up(&self, cpu: CpuId, irqs_off: &IrqsOff) -> Result<Caps, &'static str> {
        if !self.line.reaches(cpu) {
            return Err("firmware describes no interrupt for it");
        }
        let caps = self.common.streams.with_end(irqs_off, |end| {
            let identity = end.trbe.port().identify(irqs_off)?;
            Some(Caps::probe(identity.trbidr, identity.midr).inspect(|&caps| end.trbe.reset(caps)))
        });
        let caps = caps.flatten().ok_or("this CPU has no TRBE")?;
        // The interrupt also reports a full window and faults, so timer mode needs it too.
        caps.inspect(|_| self.line.unmask())
            .map_err(|why| match why {
                Unsupported::Owned => "firmware or a hypervisor owns the trace buffer",
                Unsupported::Alignment => "TRBIDR_EL1 gives a reserved alignment",
                Unsupported::Corrupts => "it corrupts trace (Cortex-A510 erratum 1902691)",
            })
    }

    fn register(&self, cpu: CpuId, sink: &Arc<Sink>, caps: Caps) -> Result {
        let mut registered = self.registered.lock();
        if registered.iter().any(|(known, _)| *known == cpu) {
            return Ok(());
        }
        let device = TrbeDevice::new(self.common.clone(), sink.clone(), cpu.as_u32(), caps);
        let (device, events) = (
            Arc::new(device, GFP_KERNEL)?,
            self.common.streams.events.clone(),
        );
        let place = Place::Cpu(cpu, self.parent.clone());
        let registration = coresight::Registration::new(place, &sink.name, device, events)?;
        registered.push((cpu, registration), GFP_KERNEL)?;
        let mode = match caps.has_watermark() {
            true => "trigger mode",
            false => "timer mode: the errata of this CPU rule out the trigger counter",
        };
        pr_info!("{}: {mode}\n", &*sink.name);
        Ok(())
    }
}

impl Hotplug for Cpus {
    fn online(&self, cpu: CpuId) {
        let Some(sink) = self.sinks.get(cpu.as_u32() as usize) else {
            return;
        };
        let caps = IrqsOff::with(|irqs_off| self.bring_up(cpu, irqs_off));
        match caps.map(|caps| self.register(cpu, sink, caps)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => pr_err!("{}: cannot register the sink: {error:?}\n", &*sink.name),
            Err(reason) => pr_warn!("{}: not usable: {reason}\n", &*sink.name),
        }
    }

    fn offline(&self) {
        // No task but the kernel's own runs here again before perf stops the event.
        self.line.mask();
    }
}

/// The bound device. The fields are dropped in order.
pub(crate) struct TrbeDriver {
    _cpus: hotplug::Registration<Cpus>,
    _interrupt: irq::Registration<TrbeStreams>,
}

impl TrbeDriver {
    fn new(device: &platform::Device) -> Result<Self> {
        let parent: &Device = device.as_ref();
        if os::trbe::has_page_table_isolation() {
            dev_err!(parent, "TRBE cannot reach kernel memory under page table isolation: boot with kpti=0, if this CPU is safe without\n");
            return Err(EOPNOTSUPP);
        }
        let line = Line::per_cpu(device).inspect_err(|error| {
            dev_err!(
                parent,
                "firmware describes no per-CPU interrupt: {error:?}\n"
            );
        })?;

        let line = Arc::new(line, GFP_KERNEL)?;
        let (all, mut sinks) = (AllTraceBuffers::take()?, KVec::new());
        let streams = streams::new(line.clone(), |cpu| {
            let name = CString::try_from_fmt(fmt!("trbe{cpu}"))?;
            let sink = Sink::new(name, DEFAULT_MAX_RATE)?;
            sinks.push(sink.clone(), GFP_KERNEL)?;
            Ok((sink, TrbeSink::new(TraceBuffer::next(&all))))
        })?;
        let interrupt = irq::Registration::new(line.clone(), streams.clone())
            .inspect_err(|error| dev_err!(parent, "cannot request the interrupt: {error:?}\n"))?;
        let cpus = Cpus {
            parent: parent.into(),
            common: Common::new(streams)?,
            line,
            sinks,
            registered: KBox::pin_init(new_mutex!(KVec::new()), GFP_KERNEL)?,
        };
        Ok(Self {
            _cpus: hotplug::Registration::new(c"coresight/sluice:online", cpus)?,
            _interrupt: interrupt,
        })
    }
}

kernel::of_device_table!(
    OF_TABLE,
    (),
    [(of::DeviceId::new(c"arm,trace-buffer-extension"), ())]
);

impl platform::Driver for TrbeDriver {
    type IdInfo = ();
    type Data<'bound> = Self;
    const OF_ID_TABLE: Option<of::IdTable<()>> = Some(&OF_TABLE);

    fn probe<'bound>(
        device: &'bound platform::Device<Core<'_>>,
        _: Option<&'bound ()>,
    ) -> impl PinInit<Self, Error> + 'bound {
        Self::new(device)
    }
}

impl os::platform::Driver for TrbeDriver {
    /// What the kernel makes of the TRBE interrupt in ACPI's MADT.
    const NAMES: Option<IdTable> = Some(&IdArray::new_without_index([DeviceId::new(c"arm,trbe")]));
}
