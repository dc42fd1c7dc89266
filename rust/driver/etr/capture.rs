// SPDX-License-Identifier: GPL-2.0

//! Capture through sysfs: the ETR runs round one buffer, which `/dev/tmc_etrN` then reads.

use super::recorder::Recorder;
use crate::{
    driver::{attrs::Controls, decline},
    logic::{
        collector::Collector,
        etr::standalone::{self, Layout, Settings, Stretch},
        record::Extent,
    },
    os::{
        capture_buf::CaptureBuf,
        coresight::{Claim, SinkDevice, User},
        device_file::Contents,
    },
};
use kernel::{prelude::*, sync::Arc};

/// The state of capture through sysfs.
pub(super) struct Capture {
    pub(super) settings: Settings,
    /// How many sources feed it. The ETR runs while there are any and the file is closed.
    sources: usize,
    claim: Option<Claim>,
    /// What the last run left, until it has been read.
    finished: Option<(CaptureBuf, Extent)>,
    is_open: bool,
}

impl Capture {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            settings,
            sources: 0,
            claim: None,
            finished: None,
            is_open: false,
        }
    }

    pub(super) fn has_sink(&self) -> bool {
        self.sources > 0
    }

    pub(super) fn add_source(&mut self, etr: &Recorder, device: SinkDevice<'_>) -> Result {
        if self.sources == 0 {
            if self.is_open {
                decline!(etr.sink, "/dev/{} is open: close it first", &*etr.sink.name);
                return Err(EBUSY);
            }
            let claim = etr.claim(device, User::Sysfs)?;
            Self::evict_leftover(etr)?;
            // Freed first: there may not be contiguous memory for two.
            self.finished = None;
            let buffer = self.allocate(etr)?;
            self.start(etr, buffer)?;
            self.claim = Some(claim);
        }
        self.sources = self.sources.saturating_add(1);
        Ok(())
    }

    pub(super) fn remove_source(&mut self, etr: &Recorder) {
        self.sources = self.sources.saturating_sub(1);
        if self.sources == 0 {
            if !self.is_open {
                self.finished = Self::stop(etr);
            }
            self.claim = None;
        }
    }

    /// Takes back the buffer of a capture at whose end the claimed ETR did not stop.
    pub(super) fn evict_leftover(etr: &Recorder) -> Result {
        let mut leftover = None;
        let evicted = etr.configure(|drain, cpu| {
            // This looks whether it has stopped since.
            drain.collector().stop(cpu);
            let port = drain.collector().port();
            port.swap_guest(&mut leftover);
            !port.has_guest()
        });
        if !evicted {
            decline!(
                etr.sink,
                "the ETR has not stopped since its last capture through sysfs"
            );
            return Err(EBUSY);
        }
        Ok(())
    }

    fn allocate(&self, etr: &Recorder) -> Result<CaptureBuf> {
        let Settings {
            layout,
            may_scatter,
            ..
        } = self.settings;
        let size = self.settings.buffer_size as usize;
        let contiguous = |_| CaptureBuf::contiguous(&etr.registers, size);
        let scattered = |_| CaptureBuf::scattered(&etr.registers, size);
        match layout {
            Layout::Scattered => scattered(ENOMEM).or_else(contiguous),
            _ if may_scatter => contiguous(ENOMEM).or_else(scattered),
            _ => contiguous(ENOMEM),
        }
        .inspect_err(|_| {
            decline!(
                etr.sink,
                "no memory for a buffer of {} KiB: lower buffer_size, or reserve more with cma=",
                size >> 10
            );
        })
    }

    fn start(&self, etr: &Recorder, buffer: CaptureBuf) -> Result {
        let mut buffer = Some(buffer);
        let started = etr.configure(|drain, _| {
            let idle = drain.collector().port().swap_guest(&mut buffer);
            if idle {
                drain.collector().start_standalone(self.settings.triggers);
            }
            idle
        });
        if !started {
            decline!(etr.sink, "the ETR has not stopped since its last capture");
            return Err(EBUSY);
        }
        Ok(())
    }

    fn stop(etr: &Recorder) -> Option<(CaptureBuf, Extent)> {
        let mut buffer = None;
        let extent = etr.configure(|drain, cpu| {
            let extent = drain.collector().stop(cpu);
            drain.collector().port().swap_guest(&mut buffer);
            extent
        });
        if extent.len == 0 && extent.loss.is_some() {
            decline!(
                etr.sink,
                "the capture is lost: the ETR did not flush, or could not write to memory"
            );
        }
        Some((buffer?, extent))
    }
}

/// The open `/dev/tmc_etrN`. The capture is paused meanwhile, and starts afresh afterwards.
pub(super) struct Readout {
    etr: Arc<Recorder>,
    /// Here, and not under the mutex: a read can fault, and perf takes that under `mmap_lock`.
    buffer: Option<CaptureBuf>,
    extent: Extent,
}

impl Contents for Readout {
    type Owner = Recorder;

    fn open(etr: &Arc<Recorder>) -> Result<Self> {
        let capture = &mut etr.users.lock().capture;
        if capture.is_open {
            return Err(EBUSY);
        }
        let finished = if capture.has_sink() {
            Capture::stop(etr).ok_or(EIO)
        } else {
            capture.finished.take().ok_or(EINVAL)
        };
        let (buffer, extent) = finished?;
        capture.is_open = true;
        Ok(Self {
            etr: etr.clone(),
            buffer: Some(buffer),
            extent,
        })
    }

    fn read(&self, position: usize, len: usize, reader: impl FnOnce(&[u8])) {
        match (
            standalone::stretch(self.extent, position, len),
            &self.buffer,
        ) {
            (Some(Stretch::Literal(bytes)), _) => reader(bytes),
            (Some(Stretch::Buffer(range)), Some(buffer)) => buffer.read(range, reader),
            _ => {}
        }
    }
}

impl Drop for Readout {
    fn drop(&mut self) {
        let capture = &mut self.etr.users.lock().capture;
        capture.is_open = false;
        if let Some(buffer) = self.buffer.take().filter(|_| capture.has_sink()) {
            // It logs a failure, and there is nobody else to tell.
            let _ = capture.start(&self.etr, buffer);
        }
    }
}
