// SPDX-License-Identifier: GPL-2.0

//! The side of a TRBE that faces perf. Any number of recordings take turns on it.

use super::Trbe;
use crate::{
    driver::{
        attrs::Controls,
        decline,
        ports::ThisCpu,
        recording::{self, Recording, RingState},
        sink::{self, Family, Sink, SinkDrain},
    },
    logic::trbe::{Caps, MAX_WINDOW},
    os::{
        aux_ring::Mapping,
        coresight::{self, Refusal, SinkDevice, Stop},
        links::Links,
        ring_view::{RingPages, RingView},
        sysfs::{Attribute, Group, Value},
    },
};
use kernel::{
    interrupt::LocalInterruptDisabled,
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc, Mutex,
    },
};

/// What all the TRBEs share, since a task takes its ring from one to the next.
#[pin_data]
pub(super) struct Common {
    pub(super) family: Arc<Family<Trbe>>,
    #[pin]
    recordings: Mutex<KVec<Recording<Trbe>>>,
    /// Whether any of them can write past its limit.
    overruns: AtomicFlag,
}

impl Common {
    pub(super) fn new(family: Arc<Family<Trbe>>) -> Result<Arc<Self>> {
        let common = pin_init!(Self {
            family,
            recordings <- new_mutex!(KVec::new()),
            overruns: AtomicFlag::new(false),
        });
        Arc::pin_init(common, GFP_KERNEL)
    }
}

pub(super) struct Recorder {
    common: Arc<Common>,
    sink: Arc<Sink<Trbe>>,
    caps: Caps,
}

impl Recorder {
    /// The files of the stock driver.
    const PROPERTIES: Group<Self> = Group {
        name: None,
        attributes: &[
            Attribute {
                name: c"align",
                show: |recorder: &Self| Value::Hex("", recorder.caps.align as u64),
                store: None,
            },
            Attribute {
                name: c"flag",
                show: |recorder: &Self| Value::Number(recorder.caps.updates_flags.into()),
                store: None,
            },
        ],
    };

    pub(super) fn new(common: Arc<Common>, sink: Arc<Sink<Trbe>>, caps: Caps) -> Self {
        if caps.errata.overruns {
            common.overruns.store(true, Relaxed);
        }
        Self { common, sink, caps }
    }
}

impl Controls for Recorder {
    type Kind = Trbe;

    fn mode(&self) -> &'static str {
        if self.caps.has_watermark() {
            "trigger"
        } else {
            "timer"
        }
    }

    fn configure<R>(&self, f: impl FnOnce(&mut SinkDrain<Trbe>, &mut ThisCpu<'_, Trbe>) -> R) -> R {
        self.common.family.configure(&self.sink, f)
    }

    fn wake_held_tasks(&self) {
        for recording in self.common.recordings.lock().iter() {
            recording.session.holder.wake_all();
        }
    }
}

impl coresight::Sink for Recorder {
    type Ring = RingState<Trbe>;

    const GROUPS: &'static [Group<Self>] = &[Self::PROPERTIES, Self::FLOW, Self::STATS];

    fn links(&self) -> &Links<Self::Ring> {
        &self.common.family.links
    }

    fn ring_mapped(
        &self,
        _device: SinkDevice<'_>,
        mapping: Mapping,
        pages: RingPages<'_>,
    ) -> Result<Self::Ring> {
        let min_size = Trbe::min_ring_size(self.common.overruns.load(Relaxed), mapping.overwrite);
        let ring = recording::check(&self.sink, mapping, min_size)?;
        let again = ring.size.min(MAX_WINDOW).saturating_add(PAGE_SIZE);
        let view = RingView::new(pages, again).inspect_err(|_| {
            decline!(
                self.sink,
                "no memory to map a ring of {} KiB: use a smaller one",
                ring.size >> 10
            );
        })?;
        let view = Arc::new(view, GFP_KERNEL)?;

        let mut recordings = self.common.recordings.lock();
        if let Some(own) = (recordings.iter_mut()).find(|other| other.session.reader.is_current()) {
            return Ok(own.add_ring(ring, view));
        }
        let mut recording = Recording::new(&self.common.family, &self.sink)?;
        let ring = recording.add_ring(ring, view);
        recordings.push(recording, GFP_KERNEL)?;
        Ok(ring)
    }

    fn ring_unmapped(&self, ring: &Self::Ring) {
        let mut recordings = self.common.recordings.lock();
        recordings.retain(|recording| recording.remove_ring(ring));
    }

    fn source_starting(&self, irqs_off: &LocalInterruptDisabled) {
        self.common.family.run(irqs_off, |drain, cpu| {
            let view = cpu.ring_state().map(|ring| ring.memory.clone());
            drain.collector().port().set_view(view);
            if let Some(ring) = cpu.ring() {
                drain.join(cpu, ring);
            }
        });
    }

    fn source_stopped(&self, irqs_off: &LocalInterruptDisabled, stop: Stop) {
        self.common.family.run(irqs_off, |drain, cpu| {
            sink::leave(drain, cpu, stop);
            drain.collector().port().set_view(None);
        });
    }

    fn source_refused(&self, irqs_off: &LocalInterruptDisabled, refusal: Refusal) {
        self.common.family.explain_soon(irqs_off, refusal);
    }

    fn sysfs_source_starting(&self, _device: SinkDevice<'_>) -> Result {
        decline!(
            self.sink,
            "a TRBE has no buffer of its own for capture through sysfs: use perf"
        );
        Err(EINVAL)
    }

    fn powering_down(&self, irqs_off: &LocalInterruptDisabled) {
        (self.common.family).run(irqs_off, |drain, _| drain.collector().save());
    }

    fn powered_up(&self, irqs_off: &LocalInterruptDisabled) {
        (self.common.family).run(irqs_off, |drain, _| drain.collector().restore());
    }
}
