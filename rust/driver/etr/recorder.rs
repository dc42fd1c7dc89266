// SPDX-License-Identifier: GPL-2.0

//! Who owns an ETR: one recording, from its first ring to its last, or a capture through sysfs.

use super::{capture::Capture, route::Connection, stock_attrs, watermark::Watermark, Etr};
use crate::{
    driver::{
        attrs::Controls,
        decline,
        ports::ThisCpu,
        recording::{self, Recording, RingState},
        sink::{self, Family, Sink, SinkDrain},
    },
    logic::{etr::standalone::Settings, ring},
    os::{
        aux_ring::Mapping,
        coresight::{self, Claim, Refusal, SinkDevice, Stop, User},
        links::Links,
        mmio::Registers,
        ring_view::RingPages,
        sysfs::Group,
        task::Process,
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

/// At most one of the two has the sink.
pub(super) struct Users {
    tenant: Option<Tenant>,
    pub(super) capture: Capture,
}

/// The side of an ETR that faces its users.
#[pin_data]
pub(super) struct Recorder {
    family: Arc<Family<Etr>>,
    pub(super) sink: Arc<Sink<Etr>>,
    pub(super) registers: Arc<Registers>,
    #[pin]
    pub(super) users: Mutex<Users>,
    #[pin]
    vacated: CondVar,
}

impl Recorder {
    pub(super) fn new(
        family: Arc<Family<Etr>>,
        sink: Arc<Sink<Etr>>,
        registers: Arc<Registers>,
        settings: Settings,
    ) -> Result<Arc<Self>> {
        let users = Users {
            tenant: None,
            capture: Capture::new(settings),
        };
        Arc::pin_init(
            pin_init!(Self {
                family,
                sink,
                registers,
                users <- new_mutex!(users),
                vacated <- new_condvar!(),
            }),
            GFP_KERNEL,
        )
    }

    pub(super) fn claim(&self, device: SinkDevice<'_>, user: User) -> Result<Claim> {
        device.claim(user).inspect_err(|_| {
            decline!(
                self.sink,
                "claimed by an external debugger: detach it first"
            );
        })
    }

    /// Waits briefly for the sink to have no recording, other than one that `may_share` with us.
    fn wait_for_turn(&self, may_share: fn(&Process) -> bool) -> Result<MutexGuard<'_, Users>> {
        let mut users = self.users.lock();
        let mut patience = msecs_to_jiffies(HANDOVER_MS);
        loop {
            let owner = (users.tenant.as_ref()).map(|tenant| &tenant.recording.session.reader);
            let Some(other) = owner.filter(|owner| !may_share(owner)) else {
                return Ok(users);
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
                .wait_interruptible_timeout(&mut users, patience)
            {
                CondVarTimeoutResult::Woken { jiffies } => jiffies,
                CondVarTimeoutResult::Timeout | CondVarTimeoutResult::Signal { .. } => 0,
            };
        }
    }

    fn move_in(&self, device: SinkDevice<'_>) -> Result<Tenant> {
        let recording = Recording::new(&self.family, &self.sink)?;
        let claim = self.claim(device, User::Perf)?;
        Capture::evict_leftover(self)?;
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
        if let Some(tenant) = &self.users.lock().tenant {
            tenant.recording.session.holder.wake_all();
        }
    }
}

impl coresight::Sink for Recorder {
    type Ring = RingState<Etr>;

    const GROUPS: &'static [Group<Self>] = &[
        Self::FLOW,
        Self::STATS,
        stock_attrs::CAPTURE,
        stock_attrs::MANAGEMENT,
    ];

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
        let mut users = self.wait_for_turn(Process::is_current)?;
        if users.capture.has_sink() {
            decline!(
                self.sink,
                "busy with a capture through sysfs: write 0 to each source's enable_source"
            );
            return Err(EBUSY);
        }
        let place = &mut users.tenant;
        let tenant = match place.take() {
            Some(tenant) => tenant,
            None => self.move_in(device)?,
        };
        Ok(place.insert(tenant).recording.add_ring(ring, ()))
    }

    fn ring_unmapped(&self, ring: &Self::Ring) {
        let place = &mut self.users.lock().tenant;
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

    fn source_stopped(&self, irqs_off: &LocalInterruptDisabled, stop: Stop) {
        self.family
            .run(irqs_off, |drain, cpu| sink::leave(drain, cpu, stop));
    }

    fn source_refused(&self, irqs_off: &LocalInterruptDisabled, refusal: Refusal) {
        self.family.explain_soon(irqs_off, refusal);
    }

    fn sysfs_source_starting(&self, device: SinkDevice<'_>) -> Result {
        self.wait_for_turn(|_| false)?
            .capture
            .add_source(self, device)
    }

    fn sysfs_source_stopped(&self) {
        self.users.lock().capture.remove_source(self);
    }
}
