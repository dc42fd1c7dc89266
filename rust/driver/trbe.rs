// SPDX-License-Identifier: GPL-2.0

//! Binds the device that stands for all TRBEs, and registers a sink for each CPU that has one.

use super::{
    session::{self, RingState, SessionGuard},
    shared::Shared,
    sink::{sink_warn, Attributes, SinkInfo},
    streams::{self, CpuSink, Streams},
};
use crate::{
    logic::{
        hw::trbe::{Caps, Unsupported},
        primitives::Irq,
        ring::Ring,
        settings::DEFAULT_MAX_RATE,
        trbe::{self, TrbeSink},
    },
    os::{
        self,
        compat::{self, cpu_pm, AtomicFlag},
        coresight::{self, EventOps, Place, SinkDevice},
        cpu_call::Calls,
        event,
        hotplug::{self, Hotplug},
        irq::{self, Line},
        irqs_off::IrqsOff,
        mapping::Mapping,
        platform::DeviceId,
        ring_view::RingView,
        sysfs::{Attribute, Group, Value},
        trbe::TraceBuffer,
    },
};
use kernel::{
    c_str,
    cpu::{nr_cpu_ids, CpuId},
    device::Device,
    new_mutex, of, platform,
    prelude::*,
    str::CString,
    sync::{aref::ARef, atomic::Relaxed, Arc, Mutex},
};

type TrbeStreams = Streams<TrbeSink<TraceBuffer>>;

impl CpuSink for TrbeSink<TraceBuffer> {
    fn set_ring(&mut self, ring: Option<&RingState>) {
        let view = ring.and_then(|ring| ring.view.clone());
        self.trbe.port().set_view(view);
    }
}

/// What all the TRBEs share, since a task takes its ring from one to the next.
#[pin_data]
struct Common {
    shared: Arc<Shared>,
    streams: Arc<TrbeStreams>,
    #[pin]
    sessions: Mutex<KVec<SessionGuard>>,
    /// Whether any of them can write past its limit.
    overruns: AtomicFlag,
}

/// The CoreSight device of one TRBE. Any number of sessions take turns on it.
struct TrbeDevice {
    common: Arc<Common>,
    sink: Arc<SinkInfo>,
    cpu: u32,
    caps: Caps,
}

impl TrbeDevice {
    /// The files of the stock driver.
    const PROPERTIES: Group<Self> = Group {
        name: None,
        attributes: &[
            Attribute::ro(c_str!("align"), |this| {
                Value::Hex("", this.caps.align as u64)
            }),
            Attribute::ro(c_str!("flag"), |this| {
                Value::Number(this.caps.updates_flags.into())
            }),
        ],
    };

    /// A task may take its ring to any other TRBE.
    fn min_ring_for(&self, overwrite: bool) -> usize {
        let overruns = self.common.overruns.load(Relaxed);
        trbe::geometry::<TraceBuffer>(&self.caps, overruns).min_ring(overwrite)
    }
}

impl Attributes for TrbeDevice {
    fn sink(&self) -> &SinkInfo {
        &self.sink
    }

    fn watermark(&self) -> Option<&'static str> {
        self.caps.has_watermark().then_some("trigger")
    }

    fn min_ring(&self) -> usize {
        self.min_ring_for(false)
    }

    fn settings_changed(&self) {
        self.common.streams.kick(self.cpu);
        (self.common.sessions.lock().iter()).for_each(SessionGuard::settings_changed);
    }
}

impl coresight::SinkOps for TrbeDevice {
    type Data = RingState;

    const FORMAT: u64 = event::FORMAT_RAW;
    const GROUPS: &'static [Group<Self>] = &[Self::PROPERTIES, Self::FLOW, Self::STATS];

    fn ring_mapped(
        &self,
        _device: SinkDevice<'_>,
        ring: Ring,
        mapping: Mapping<'_>,
    ) -> Result<RingState> {
        session::check(&self.sink, ring, self.min_ring_for(ring.overwrite))?;
        let view = RingView::new(mapping.pages).inspect_err(|_| {
            let (size, cure) = (ring.size >> 10, "use a smaller one");
            sink_warn!(self.sink, "no memory to map a ring of {size} KiB: {cure}");
        })?;
        let view = Some(Arc::new(view, GFP_KERNEL)?);

        let mut sessions = self.common.sessions.lock();
        if let Some(own) = sessions
            .iter_mut()
            .find(|other| other.reader().is_current())
        {
            return own.add_ring(&self.sink, (ring, mapping), view);
        }
        let (streams, cpus) = (self.common.streams.clone(), nr_cpu_ids() as usize);
        let mut guard = SessionGuard::new(&self.common.shared.sessions, &self.sink, streams, cpus)?;
        let ring = guard.add_ring(&self.sink, (ring, mapping), view)?;
        sessions.push(guard, GFP_KERNEL)?;
        Ok(ring)
    }

    fn ring_unmapped(&self, ring: &RingState) {
        (self.common.sessions.lock()).retain(|guard| guard.remove_ring(ring));
    }

    fn event_ops(&self) -> &impl EventOps<RingState> {
        &*self.common.streams
    }

    fn sysfs_source_starting(&self, _device: SinkDevice<'_>) -> Result {
        let why = "a TRBE has no buffer of its own for capture through sysfs";
        sink_warn!(self.sink, "{why}: use perf");
        Err(EINVAL)
    }
}

impl cpu_pm::Handler for TrbeStreams {
    type Data = RingState;

    fn events(&self) -> &event::Events<RingState> {
        &self.events
    }

    fn timers(&self) -> &Calls {
        self.calls()
    }

    fn save(&self, irqs_off: &IrqsOff) {
        self.with_own(irqs_off, |sink| sink.trbe.save());
    }

    fn restore(&self, irqs_off: &IrqsOff) {
        self.with_own(irqs_off, |sink| sink.trbe.restore());
    }
}

type Registered = coresight::Registration<TrbeDevice>;

/// The sinks of the CPUs that have been online. They outlast an offline CPU, as the stock ones do.
struct Cpus {
    parent: ARef<Device>,
    common: Arc<Common>,
    line: Arc<Line>,
    sinks: KVec<(Arc<SinkInfo>, Option<Registered>)>,
}

impl Cpus {
    /// Resets this CPU's TRBE, or returns why it cannot be used.
    fn bring_up(&self, cpu: CpuId, irqs_off: &IrqsOff) -> Result<Caps, &'static str> {
        if !self.line.reaches(cpu) {
            return Err("firmware describes no interrupt for it");
        }
        let caps = self.common.streams.with_own(irqs_off, |sink| {
            let caps = sink.trbe.port().identify(irqs_off)?;
            Some(caps.inspect(|&caps| sink.trbe.reset(caps)))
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

    fn register(&self, cpu: CpuId, sink: &Arc<SinkInfo>, caps: Caps) -> Result<Registered> {
        if caps.errata.overruns {
            self.common.overruns.store(true, Relaxed);
        }
        let device = TrbeDevice {
            common: self.common.clone(),
            sink: sink.clone(),
            cpu: cpu.as_u32(),
            caps,
        };
        let device = Arc::new(device, GFP_KERNEL)?;
        let events = self.common.streams.events.clone();
        let place = Place::Cpu(cpu, self.parent.clone());
        let registration = coresight::Registration::new(place, &sink.name, device, events)?;
        let mode = match caps.has_watermark() {
            true => "trigger mode",
            false => "timer mode: the errata of this CPU rule out the trigger counter",
        };
        pr_info!("{}: {mode}\n", &*sink.name);
        Ok(registration)
    }
}

impl Hotplug for Cpus {
    fn online(&mut self, cpu: CpuId) {
        let index = cpu.as_u32() as usize;
        let Some((sink, registered)) = self.sinks.get(index) else {
            return;
        };
        match IrqsOff::with(|irqs_off| self.bring_up(cpu, irqs_off)) {
            Err(reason) => pr_warn!("{}: not usable: {reason}\n", &*sink.name),
            Ok(_) if registered.is_some() => {}
            Ok(caps) => match self.register(cpu, sink, caps) {
                Ok(registration) => {
                    if let Some((_, slot)) = self.sinks.get_mut(index) {
                        *slot = Some(registration);
                    }
                }
                Err(error) => pr_err!("{}: cannot register the sink: {error:?}\n", &*sink.name),
            },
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
    _power: cpu_pm::Registration<TrbeStreams>,
    _interrupt: irq::Registration<TrbeStreams>,
    streams: Arc<TrbeStreams>,
}

impl os::bus::Driver for TrbeDriver {
    type Shared = Shared;

    fn suspend(&self) -> Result {
        self.streams.suspend()
    }

    fn resume(&self) {
        self.streams.resume();
    }
}

impl os::platform::Driver for TrbeDriver {
    const OF_IDS: &'static [of::DeviceId] =
        &[of::DeviceId::new(c_str!("arm,trace-buffer-extension"))];
    /// What the kernel makes of the TRBE interrupt in ACPI's MADT.
    const NAMES: &'static [DeviceId] = &[DeviceId::new(c_str!("arm,trbe"))];

    fn probe(shared: &Arc<Shared>, device: &platform::Device) -> Result<Self> {
        let parent: &Device = device.as_ref();
        if os::trbe::has_page_table_isolation() {
            dev_err!(parent, "TRBE cannot reach kernel memory under page table isolation: boot with kpti=0, if this CPU is safe without\n");
            return Err(compat::eopnotsupp());
        }
        let line = Line::per_cpu(device).inspect_err(|error| {
            dev_err!(
                parent,
                "firmware describes no per-CPU interrupt: {error:?}\n"
            )
        })?;
        let line = Arc::new(line, GFP_KERNEL)?;
        let (mut buffers, mut sinks) = (TraceBuffer::all()?, KVec::new());
        let streams = streams::new(line.clone(), |cpu| {
            let name = CString::try_from_fmt(fmt!("trbe{cpu}"))?;
            let sink = SinkInfo::new(name, DEFAULT_MAX_RATE)?;
            sinks.push((sink.clone(), None), GFP_KERNEL)?;
            Ok((sink, TrbeSink::new(buffers.next().ok_or(ENODEV)?)))
        })?;
        let interrupt = irq::Registration::new(line.clone(), streams.clone())
            .inspect_err(|error| dev_err!(parent, "cannot request the interrupt: {error:?}\n"))?;
        let power = cpu_pm::Registration::new(streams.clone())?;
        let for_sinks = streams.clone();
        let common = pin_init!(Common {
            shared: shared.clone(),
            streams: for_sinks,
            sessions <- new_mutex!(KVec::new()),
            overruns: AtomicFlag::new(false),
        });
        let cpus = Cpus {
            parent: parent.into(),
            common: Arc::pin_init(common, GFP_KERNEL)?,
            line,
            sinks,
        };
        Ok(Self {
            _cpus: hotplug::Registration::new(c_str!("coresight/sluice:online"), cpus)?,
            _power: power,
            _interrupt: interrupt,
            streams,
        })
    }
}
