// SPDX-License-Identifier: GPL-2.0

//! Binds the device that stands for all TRBEs, and registers a sink for each CPU that has one.

mod ports;
mod recorder;

use super::sink::{Family, Kind, Members, Sink};
use crate::{
    logic::trbe::{self, Caps, Unsupported},
    os::{
        self, arrivals, aux_ring,
        coresight::{self, Place},
        doorbell::Answer,
        hotplug::{self, Hotplug},
        percpu_irq::{self, Lines},
        platform::NameTable,
        ring_view::RingView,
        trbe::TraceBuffer,
    },
};
use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    device::{self, Device},
    interrupt::{local_interrupt_disable, LocalInterruptDisabled},
    new_mutex, of, platform,
    prelude::*,
    str::CString,
    sync::{aref::ARef, Arc, Mutex},
};
use recorder::{Common, Recorder};

type Trbe = trbe::Trbe<TraceBuffer>;

impl Kind for Trbe {
    const PER_CPU: bool = true;
    const FORMAT: u64 = aux_ring::FORMAT_RAW;
    type Memory = Arc<RingView>;
    type Interrupt = Lines;

    fn unmask(lines: &Lines, irqs_off: &LocalInterruptDisabled) {
        lines.unmask(irqs_off);
    }
}

impl percpu_irq::Handler for Family<Trbe> {
    fn lines(&self) -> &Lines {
        &self.interrupt
    }

    fn interrupted(&self, irqs_off: &LocalInterruptDisabled) {
        let is_high = || self.run(irqs_off, |drain, _| drain.collector().is_interrupting());
        let was_high = is_high();
        Members::answer(self, irqs_off);
        // Masking takes locks that all CPUs share, so it is only for a line that a tick does not
        // lower.
        if (was_high, is_high()) != (Some(true), Some(false)) {
            self.interrupt.mask(irqs_off);
            self.run(irqs_off, |drain, cpu| drain.interrupted(cpu));
        }
    }
}

type Registered = (CpuId, coresight::Registration<Recorder>);

/// The sinks of the CPUs that have been online. They outlast an offline CPU, as the stock ones do.
struct Cpus {
    device: ARef<Device>,
    common: Arc<Common>,
    registered: Pin<KBox<Mutex<KVec<Registered>>>>,
}

impl Cpus {
    /// Resets this CPU's TRBE, or returns why it cannot be used.
    fn bring_up(
        &self,
        cpu: CpuId,
        irqs_off: &LocalInterruptDisabled,
    ) -> Result<Caps, &'static str> {
        let family = &self.common.family;
        if !family.interrupt.reach(cpu) {
            return Err("firmware describes no interrupt for it");
        }
        let caps = family.run(irqs_off, |drain, _| {
            let identity = drain.collector().port().identify(irqs_off)?;
            let caps = Caps::probe(identity.trbidr, identity.midr);
            Some(caps.inspect(|&caps| {
                drain.collector().reset(caps);
                // The interrupt also reports a full window and faults.
                drain.begin_recording(true);
            }))
        });
        match caps.flatten() {
            Some(Ok(caps)) => {
                family.interrupt.set_open(irqs_off, true);
                Ok(caps)
            }
            None => Err("this CPU has no TRBE"),
            Some(Err(Unsupported::Owned)) => Err("firmware or a hypervisor owns the trace buffer"),
            Some(Err(Unsupported::Alignment)) => Err("TRBIDR_EL1 gives a reserved alignment"),
            Some(Err(Unsupported::Corrupts)) => {
                Err("it corrupts trace (Cortex-A510 erratum 1902691)")
            }
        }
    }

    fn register(&self, cpu: CpuId, sink: &Arc<Sink<Trbe>>, caps: Caps) -> Result {
        let mut registered = self.registered.lock();
        if registered.iter().any(|(known, _)| *known == cpu) {
            return Ok(());
        }
        let recorder = Recorder::new(self.common.clone(), sink.clone(), caps);
        let place = Place::Cpu(cpu, self.device.clone());
        let registration =
            coresight::Registration::new(place, &sink.name, Arc::new(recorder, GFP_KERNEL)?)?;
        registered.push((cpu, registration), GFP_KERNEL)?;
        if caps.has_watermark() {
            pr_info!("{}: trigger mode\n", &*sink.name);
        } else {
            pr_info!(
                "{}: timer mode: the errata of this CPU rule out the trigger counter\n",
                &*sink.name
            );
        }
        Ok(())
    }
}

impl Hotplug for Cpus {
    fn online(&self, cpu: CpuId) {
        let irqs_off = local_interrupt_disable();
        let Some(sink) = self.common.family.local(&irqs_off) else {
            return;
        };
        let caps = self.bring_up(cpu, &irqs_off);
        drop(irqs_off);
        match caps.map(|caps| self.register(cpu, sink, caps)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => pr_err!("{}: cannot register the sink: {error:?}\n", &*sink.name),
            Err(reason) => pr_warn!("{}: not usable: {reason}\n", &*sink.name),
        }
    }

    fn offline(&self, cpu: CpuId) {
        // A capture under way runs on by the timer, until perf stops its event.
        let lines = &self.common.family.interrupt;
        if lines.reach(cpu) {
            lines.set_open(&local_interrupt_disable(), false);
        }
    }
}

/// The bound device. The fields are dropped in order.
pub(crate) struct TrbeDriver {
    _cpus: hotplug::Registration<Cpus>,
    _interrupt: percpu_irq::Request<Family<Trbe>>,
    _arrivals: arrivals::Probe<Family<Trbe>>,
}

impl TrbeDriver {
    fn new(device: &platform::Device) -> Result<Self> {
        let base: &Device = device.as_ref();
        if os::trbe::has_page_table_isolation() {
            dev_err!(base, "TRBE cannot reach kernel memory under page table isolation: boot with kpti=0, if this CPU is safe without\n");
            return Err(EOPNOTSUPP);
        }
        let lines = Lines::of(device).inspect_err(|error| {
            dev_err!(base, "firmware describes no per-CPU interrupt: {error:?}\n");
        })?;

        let mut sinks = KVec::new();
        for cpu in 0..nr_cpu_ids() {
            let name = CString::try_from_fmt(fmt!("trbe{cpu}"))?;
            sinks.push(
                Sink::new(name, Trbe::new(TraceBuffer::new(cpu)))?,
                GFP_KERNEL,
            )?;
        }
        let family = Members::new(sinks, lines)?;
        let arrivals = arrivals::Probe::new(family.clone())?;
        let interrupt =
            percpu_irq::Request::new(family.clone(), c"sluice").inspect_err(|error| {
                dev_err!(base, "cannot request the interrupt: {error:?}\n");
            })?;
        let cpus = Cpus {
            device: base.into(),
            common: Common::new(family)?,
            registered: KBox::pin_init(new_mutex!(KVec::new()), GFP_KERNEL)?,
        };
        Ok(Self {
            _cpus: hotplug::Registration::new(c"coresight/sluice:online", cpus)?,
            _interrupt: interrupt,
            _arrivals: arrivals,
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
        device: &'bound platform::Device<device::Core<'_>>,
        _: Option<&'bound ()>,
    ) -> impl PinInit<Self, Error> + 'bound {
        Self::new(device)
    }
}

impl os::platform::Driver for TrbeDriver {
    /// What the kernel makes of the TRBE interrupt in ACPI's MADT.
    const NAMES: Option<&'static NameTable> = Some(&NameTable::new(c"arm,trbe"));
}
