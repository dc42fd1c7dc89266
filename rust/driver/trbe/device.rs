// SPDX-License-Identifier: GPL-2.0

//! The CoreSight device of one TRBE. Any number of sessions take turns on it.

use crate::{
    driver::{
        session::{self, Owner, RingState},
        sink::{sink_warn, Attributes, Sink},
        streams::{End, Streams},
    },
    logic::{
        hw::trbe::Caps,
        ring::Ring,
        trbe::{self, TrbeSink},
    },
    os::{
        coresight::{self, EventOps, SinkDevice},
        event,
        irqs_off::IrqsOff,
        ring_view::{RingPages, RingView},
        sysfs::{Attribute, Group, Value},
        trbe::TraceBuffer,
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc, Mutex,
    },
};

pub(super) type TrbeStreams = Streams<TrbeSink<TraceBuffer>>;

impl End for TrbeSink<TraceBuffer> {
    fn set_ring(&mut self, ring: Option<&RingState>) {
        let view = ring.and_then(|ring| ring.view.clone());
        self.trbe.port().set_view(view);
    }
}

/// What all the TRBEs share, since a task takes its ring from one to the next.
#[pin_data]
pub(super) struct Common {
    pub(super) streams: Arc<TrbeStreams>,
    #[pin]
    sessions: Mutex<KVec<Owner>>,
    /// Whether any of them can write past its limit.
    overruns: AtomicFlag,
}

impl Common {
    pub(super) fn new(streams: Arc<TrbeStreams>) -> Result<Arc<Self>> {
        let common = pin_init!(Self {
            streams,
            sessions <- new_mutex!(KVec::new()),
            overruns: AtomicFlag::new(false),
        });
        Arc::pin_init(common, GFP_KERNEL)
    }
}

pub(super) struct TrbeDevice {
    common: Arc<Common>,
    sink: Arc<Sink>,
    cpu: u32,
    caps: Caps,
}

impl TrbeDevice {
    /// The files of the stock driver.
    const PROPERTIES: Group<Self> = Group {
        name: None,
        attributes: &[
            Attribute {
                name: c"align",
                show: |this: &Self| Value::Hex("", this.caps.align as u64),
                store: None,
            },
            Attribute {
                name: c"flag",
                show: |this: &Self| Value::Number(this.caps.updates_flags.into()),
                store: None,
            },
        ],
    };

    pub(super) fn new(common: Arc<Common>, sink: Arc<Sink>, cpu: u32, caps: Caps) -> Self {
        if caps.errata.overruns {
            common.overruns.store(true, Relaxed);
        }
        Self {
            common,
            sink,
            cpu,
            caps,
        }
    }
}

impl Attributes for TrbeDevice {
    fn sink(&self) -> &Sink {
        &self.sink
    }

    fn watermark(&self) -> Option<&'static str> {
        self.caps.has_watermark().then_some("trigger")
    }

    fn settings_changed(&self) {
        self.common.streams.kick(self.cpu);
        (self.common.sessions.lock().iter()).for_each(|owner| owner.session().wake_all());
    }
}

impl coresight::Sink for TrbeDevice {
    type Data = RingState;

    const FORMAT: u64 = event::FORMAT_RAW;
    const GROUPS: &'static [Group<Self>] = &[Self::PROPERTIES, Self::FLOW, Self::STATS];

    fn ring_mapped(
        &self,
        _device: SinkDevice<'_>,
        ring: Ring,
        pages: RingPages<'_>,
    ) -> Result<RingState> {
        let worst =
            trbe::geometry::<TraceBuffer>(self.caps.align, self.common.overruns.load(Relaxed));
        session::check(&self.sink, ring, worst.min_ring(ring.overwrite))?;
        let view = RingView::new(pages).inspect_err(|_| {
            let size = ring.size >> 10;
            sink_warn!(
                self.sink,
                "no memory to map a ring of {size} KiB: use a smaller one"
            );
        })?;
        let view = Some(Arc::new(view, GFP_KERNEL)?);

        let mut sessions = self.common.sessions.lock();
        if let Some(own) = (sessions.iter_mut()).find(|other| other.session().reader.is_current()) {
            return Ok(own.add_ring(view));
        }
        let mut owner = Owner::new(&self.sink, self.common.streams.clone())?;
        let ring = owner.add_ring(view);
        sessions.push(owner, GFP_KERNEL)?;
        Ok(ring)
    }

    fn ring_unmapped(&self, ring: &RingState) {
        (self.common.sessions.lock()).retain(|owner| owner.remove_ring(ring));
    }

    fn event_ops(&self) -> &impl EventOps<RingState> {
        &*self.common.streams
    }

    fn sysfs_source_starting(&self, _device: SinkDevice<'_>) -> Result {
        sink_warn!(
            self.sink,
            "a TRBE has no buffer of its own for capture through sysfs: use perf"
        );
        Err(EINVAL)
    }

    fn powering_down(&self, irqs_off: &IrqsOff) {
        (self.common.streams).with_end(irqs_off, |end| end.trbe.save());
    }

    fn powered_up(&self, irqs_off: &IrqsOff) {
        (self.common.streams).with_end(irqs_off, |end| end.trbe.restore());
    }
}
