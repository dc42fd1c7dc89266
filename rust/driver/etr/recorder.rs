// SPDX-License-Identifier: GPL-2.0

//! Who owns an ETR: one recording at a time, from its first ring to its last.

use super::{route::Connection, watermark::Watermark, Etr};
use crate::{
    driver::{
        attrs::Controls,
        decline,
        ports::ThisCpu,
        recording::{self, Recording, RingState},
        sink::{Family, Sink, SinkDrain},
    },
    logic::ring,
    os::{
        aux_ring::Mapping,
        coresight::{self, Claim, Refusal, SinkDevice},
        links::Links,
        ring_view::RingPages,
        sysfs::Group,
    },
};
use kernel::{
    interrupt::LocalInterruptDisabled,
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, CondVarTimeoutResult, Mutex, MutexGuard},
    time::msecs_to_jiffies,
};

/// How long a recording waits for the sink. The rings of one that has just ended are freed from a
/// workqueue.
const HANDOVER_MS: u32 = 500;

/// The recording that has the sink, and the hardware that is claimed for it.
struct Tenant {
    recording: Recording<Etr>,
    route: Option<Connection>,
    _claim: Claim,
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let watermark = &self.recording.session.family.interrupt;
        if let (Some(watermark), Some(route)) = (watermark, self.route.take()) {
            watermark.disconnect(route);
        }
    }
}

/// The side of an ETR that faces perf.
#[pin_data]
pub(super) struct Recorder {
    family: Arc<Family<Etr>>,
    sink: Arc<Sink<Etr>>,
    #[pin]
    tenant: Mutex<Option<Tenant>>,
    #[pin]
    vacated: CondVar,
}

impl Recorder {
    pub(super) fn new(family: Arc<Family<Etr>>, sink: Arc<Sink<Etr>>) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self {
                family,
                sink,
                tenant <- new_mutex!(None),
                vacated <- new_condvar!(),
            }),
            GFP_KERNEL,
        )
    }

    /// Waits briefly for the sink to be free, or to belong to the current process.
    fn wait_for_turn(&self) -> Result<MutexGuard<'_, Option<Tenant>>> {
        let mut tenant = self.tenant.lock();
        let mut patience = msecs_to_jiffies(HANDOVER_MS);
        loop {
            let owner = (tenant.as_ref()).map(|tenant| &tenant.recording.session.reader);
            let Some(other) = owner.filter(|owner| !owner.is_current()) else {
                return Ok(tenant);
            };
            if patience == 0 {
                decline!(
                    self.sink,
                    "busy with the recording of {} (pid {}): wait for it to end, or choose another sink",
                    &*other.name()?,
                    other.pid()
                );
                return Err(EBUSY);
            }
            patience = match self
                .vacated
                .wait_interruptible_timeout(&mut tenant, patience)
            {
                CondVarTimeoutResult::Woken { jiffies } => jiffies,
                CondVarTimeoutResult::Timeout | CondVarTimeoutResult::Signal { .. } => 0,
            };
        }
    }

    fn move_in(&self, device: SinkDevice<'_>) -> Result<Tenant> {
        let recording = Recording::new(&self.family, &self.sink)?;
        let claim = device.claim().inspect_err(|_| {
            decline!(
                self.sink,
                "claimed by an external debugger: detach it first"
            );
        })?;
        let connected = self.family.interrupt.as_ref().and_then(|watermark| {
            watermark
                .connect()
                .inspect_err(|why| decline!(self.sink, "timer mode: {}", why.reason()))
                .ok()
        });
        self.configure(|drain, _| drain.begin_recording(connected.is_some()));
        Ok(Tenant {
            recording,
            route: connected.flatten(),
            _claim: claim,
        })
    }
}

impl Controls for Recorder {
    type Kind = Etr;

    fn mode(&self) -> &'static str {
        Watermark::mode(self.family.interrupt.as_ref())
    }

    fn configure<R>(&self, f: impl FnOnce(&mut SinkDrain<Etr>, &mut ThisCpu<'_, Etr>) -> R) -> R {
        self.family.configure(&self.sink, f)
    }

    fn wake_held_tasks(&self) {
        if let Some(tenant) = &*self.tenant.lock() {
            tenant.recording.session.holder.wake_all();
        }
    }
}

impl coresight::Sink for Recorder {
    type Ring = RingState<Etr>;

    const GROUPS: &'static [Group<Self>] = &[Self::FLOW, Self::STATS];

    fn links(&self) -> &Links<Self::Ring> {
        &self.family.links
    }

    fn ring_mapped(
        &self,
        device: SinkDevice<'_>,
        mapping: Mapping,
        _pages: RingPages<'_>,
    ) -> Result<Self::Ring> {
        let ring = recording::check(&self.sink, mapping, ring::MIN_SIZE)?;
        let mut place = self.wait_for_turn()?;
        let tenant = match place.take() {
            Some(tenant) => tenant,
            None => self.move_in(device)?,
        };
        Ok(place.insert(tenant).recording.add_ring(ring, ()))
    }

    fn ring_unmapped(&self, ring: &Self::Ring) {
        let mut place = self.tenant.lock();
        if (place.take_if(|tenant| !tenant.recording.remove_ring(ring))).is_some() {
            self.vacated.notify_all();
        }
    }

    fn source_starting(&self, irqs_off: &LocalInterruptDisabled) {
        self.family.run(irqs_off, |drain, cpu| {
            if let Some(ring) = cpu.ring() {
                drain.join(cpu, ring);
            }
        });
    }

    fn source_stopped(&self, irqs_off: &LocalInterruptDisabled) {
        self.family.run(irqs_off, |drain, cpu| drain.leave(cpu));
    }

    fn source_refused(&self, refusal: Refusal) {
        self.sink.explain(refusal);
    }
}
