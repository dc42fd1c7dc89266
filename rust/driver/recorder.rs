// SPDX-License-Identifier: GPL-2.0

//! Who owns a sink: one recording at a time, from its first ring to its last.

use super::{attrs, decline, route::Connection, sink::Sink};
use crate::{
    logic::{
        ring::{self, Ring},
        stall::Progress,
    },
    os::{
        aux_ring::Mapping,
        coresight::{self, Claim, Refusal, SinkDevice},
        links::Links,
        raw_lock::{new_raw_lock, RawLock},
        sysfs::Group,
        task::Process,
        task_hold::Stock,
    },
};
use kernel::{
    cpu::nr_cpu_ids,
    interrupt::LocalInterruptDisabled,
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, CondVarTimeoutResult, Mutex, MutexGuard},
    time::msecs_to_jiffies,
};

/// How long a recording waits for the sink. The rings of one that has just ended are freed from a
/// workqueue.
const HANDOVER_MS: u32 = 500;

/// What the driver keeps for each ring.
pub(super) struct RingState {
    pub(super) ring: Ring,
    pub(super) reader: Process,
    pub(super) progress: Pin<KBox<RawLock<Progress>>>,
}

struct Recording {
    sink: Arc<Sink>,
    owner: Process,
    rings: usize,
    route: Option<Connection>,
    tickets: Option<Stock<Sink>>,
    _claim: Claim,
}

impl Recording {
    fn add(&mut self, ring: &Ring) -> Result {
        // Any event may be redirected to the ring, also one that follows tasks.
        if !ring.overwrite && self.tickets.is_none() {
            // A task replaces its ticket on its way to sleep. The stock is for those that block
            // in the kernel before they get there.
            let tickets = 4 * nr_cpu_ids() as usize + 32;
            self.tickets = Some(Stock::new(self.sink.clone(), tickets)?);
        }
        self.rings += 1;
        Ok(())
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let (Some(watermark), Some(route)) = (&self.sink.watermark, self.route.take()) {
            watermark.disconnect(route);
        }
    }
}

/// The side of a sink that faces perf.
#[pin_data]
pub(super) struct Recorder {
    pub(super) sink: Arc<Sink>,
    #[pin]
    recording: Mutex<Option<Recording>>,
    #[pin]
    vacated: CondVar,
}

impl Recorder {
    pub(super) fn new(sink: Arc<Sink>) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self {
                sink,
                recording <- new_mutex!(None),
                vacated <- new_condvar!(),
            }),
            GFP_KERNEL,
        )
    }

    fn check(&self, ring: &Ring) -> Result {
        if ring.size < ring::MIN_SIZE {
            let (size, min) = (ring.size >> 10, ring::MIN_SIZE >> 10);
            decline!(self.sink, "a ring of {size} KiB is too small: use at least {min} KiB (perf record -m ,{min}K)");
            return Err(EINVAL);
        }
        if !ring.can_wake_reader() {
            decline!(self.sink, "aux_watermark {} is out of reach in a ring of {} bytes, so only a loss will wake the reader: lower it, or poll", ring.aux_watermark, ring.size);
        }
        Ok(())
    }

    /// Waits briefly for the sink to be free, or to belong to the current process.
    fn wait_for_turn(&self) -> Result<MutexGuard<'_, Option<Recording>>> {
        let mut current = self.recording.lock();
        let mut patience = msecs_to_jiffies(HANDOVER_MS);
        while let Some(other) = current.as_ref().filter(|other| !other.owner.is_current()) {
            if patience == 0 {
                decline!(
                    self.sink,
                    "busy with the recording of {} (pid {}): wait for it to end, or choose another sink",
                    &*other.owner.name()?,
                    other.owner.pid()
                );
                return Err(EBUSY);
            }
            patience = match self
                .vacated
                .wait_interruptible_timeout(&mut current, patience)
            {
                CondVarTimeoutResult::Woken { jiffies } => jiffies,
                CondVarTimeoutResult::Timeout | CondVarTimeoutResult::Signal { .. } => 0,
            };
        }
        Ok(current)
    }

    fn begin_recording(&self, device: SinkDevice<'_>) -> Result<Recording> {
        let claim = device.claim().inspect_err(|_| {
            decline!(
                self.sink,
                "claimed by an external debugger: detach it first"
            );
        })?;
        let connected = self.sink.watermark.as_ref().and_then(|watermark| {
            watermark
                .connect()
                .inspect_err(|why| decline!(self.sink, "timer mode: {}", why.reason()))
                .ok()
        });
        self.sink
            .configure(|drain, _| drain.begin_recording(connected.is_some()));
        Ok(Recording {
            sink: self.sink.clone(),
            route: connected.flatten(),
            owner: Process::current(),
            rings: 0,
            tickets: None,
            _claim: claim,
        })
    }
}

impl coresight::Sink for Recorder {
    type Ring = RingState;

    const GROUPS: &'static [Group<Self>] = attrs::GROUPS;

    fn links(&self) -> &Links<RingState> {
        &self.sink.links
    }

    fn ring_mapped(&self, device: SinkDevice<'_>, mapping: Mapping) -> Result<RingState> {
        let ring = Ring {
            size: mapping.size,
            aux_watermark: mapping.aux_watermark as usize,
            overwrite: mapping.overwrite,
            task_bound: mapping.follows_task,
            traces_kernel: false,
        };
        self.check(&ring)?;
        let progress = new_raw_lock!(Progress::default(), c"sluice_progress");
        let progress = KBox::pin_init(progress, GFP_KERNEL)?;

        let mut current = self.wait_for_turn()?;
        let mut recording = match current.take() {
            Some(recording) => recording,
            None => self.begin_recording(device)?,
        };
        let added = recording.add(&ring);
        *current = Some(recording).filter(|recording| recording.rings > 0);
        added.inspect_err(|error| decline!(self.sink, "cannot set up the throttle: {error:?}"))?;

        Ok(RingState {
            ring,
            reader: Process::current(),
            progress,
        })
    }

    fn ring_unmapped(&self) {
        let mut current = self.recording.lock();
        let Some(recording) = &mut *current else {
            return;
        };
        recording.rings = recording.rings.saturating_sub(1);
        if recording.rings == 0 {
            *current = None;
            self.vacated.notify_all();
        }
    }

    fn source_starting(&self, irqs_off: &LocalInterruptDisabled) {
        self.sink.run(irqs_off, |drain, cpu| {
            if let Some(ring) = cpu.ring() {
                drain.join(cpu, ring);
            }
        });
    }

    fn source_stopped(&self, irqs_off: &LocalInterruptDisabled) {
        self.sink.run(irqs_off, |drain, cpu| drain.leave(cpu));
    }

    fn source_refused(&self, refusal: Refusal) {
        match refusal {
            Refusal::NotPerf => decline!(
                self.sink,
                "capture through sysfs is not supported: use perf, or the stock driver"
            ),
            Refusal::ForeignRing => decline!(
                self.sink,
                "the ring was mapped for another sink: name one, as in cs_etm/@{}/",
                &*self.sink.name
            ),
        }
    }
}
