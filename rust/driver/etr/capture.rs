// SPDX-License-Identifier: GPL-2.0

//! Capture through sysfs: the ETR runs round one buffer, which `/dev/tmc_etrN` then reads.

use super::{hold::Hold, state::Etr};
use crate::{
    driver::sink::{sink_warn, SinkInfo},
    logic::{
        chunk::Extent,
        hw::port::TmcPort,
        sysfs_capture::{Layout, Options},
    },
    os::{
        clock::Monotonic,
        etr_buf::{EtrBuf, Memory},
    },
};
use kernel::{prelude::*, sync::Arc};

/// The state of capture through sysfs.
pub(super) struct Capture {
    etr: Arc<Etr>,
    sink: Arc<SinkInfo>,
    pub(super) options: Options,
    /// How many sources feed it. The ETR runs while there are any and the file is closed.
    sources: usize,
    pub(super) hold: Option<Hold>,
    /// The ETR's own buffer, while it has the capture's.
    displaced: Option<EtrBuf>,
    /// What the last run left, until it has been read.
    finished: Option<(EtrBuf, Extent)>,
    is_open: bool,
}

impl Capture {
    pub(super) fn new(etr: Arc<Etr>, sink: Arc<SinkInfo>, options: Options) -> Self {
        Self {
            etr,
            sink,
            options,
            sources: 0,
            hold: None,
            displaced: None,
            finished: None,
            is_open: false,
        }
    }

    pub(super) fn has_sink(&self) -> bool {
        self.sources > 0
    }

    pub(super) fn add_source(
        &mut self,
        memory: &Memory,
        hold: impl FnOnce() -> Result<Hold>,
    ) -> Result {
        if self.sources == 0 {
            if self.is_open {
                sink_warn!(
                    self.sink,
                    "/dev/{} is open: close it first",
                    &*self.sink.name
                );
                return Err(EBUSY);
            }
            let hold = hold()?;
            self.reclaim_buffer()?;
            // Freed first: there may not be contiguous memory for two.
            self.finished = None;
            self.start(self.allocate(memory)?)?;
            self.hold = Some(hold);
        }
        self.sources = self.sources.saturating_add(1);
        Ok(())
    }

    pub(super) fn remove_source(&mut self) {
        self.sources = self.sources.saturating_sub(1);
        if self.sources == 0 {
            if !self.is_open {
                self.finished = self.stop_and_report();
            }
            self.hold = None;
        }
    }

    /// Pauses the capture for a reader, and returns what it holds.
    pub(super) fn open(&mut self) -> Result<(EtrBuf, Extent)> {
        let finished = match (self.is_open, self.has_sink()) {
            (true, _) => Err(EBUSY),
            (false, true) => self.stop_and_report().ok_or(EIO),
            (false, false) => self.finished.take().ok_or(EINVAL),
        };
        finished.inspect(|_| self.is_open = true)
    }

    /// Starts the capture afresh, if it still has sources.
    pub(super) fn close(&mut self, buffer: EtrBuf) {
        self.is_open = false;
        if self.has_sink() {
            // It logs a failure, and there is nobody else to tell.
            let _ = self.start(buffer);
        }
    }

    /// Takes back the buffer of a capture at whose end the claimed ETR did not stop.
    pub(super) fn reclaim_buffer(&mut self) -> Result {
        drop(self.stop());
        if self.displaced.is_some() {
            sink_warn!(
                self.sink,
                "the ETR has not stopped since its last capture through sysfs"
            );
            return Err(EBUSY);
        }
        Ok(())
    }

    fn allocate(&self, memory: &Memory) -> Result<EtrBuf> {
        let size = self.options.buffer_size as usize;
        let contiguous = |_| EtrBuf::contiguous(memory, size);
        let scattered = |_| EtrBuf::scattered(memory, size);
        match self.options.layout {
            Layout::Scattered => scattered(ENOMEM).or_else(contiguous),
            _ if self.options.may_scatter => contiguous(ENOMEM).or_else(scattered),
            _ => contiguous(ENOMEM),
        }
        .inspect_err(|_| {
            sink_warn!(
                self.sink,
                "no memory for a buffer of {} KiB: lower buffer_size, or reserve more with cma=",
                size >> 10
            );
        })
    }

    fn start(&mut self, mut buffer: EtrBuf) -> Result {
        let started = self.etr.with(|etr| {
            let is_idle = etr.tmc.port().exchange(&mut buffer);
            if is_idle {
                etr.tmc.start_capture(&Monotonic, self.options.triggers);
            }
            is_idle
        });
        if !started {
            sink_warn!(self.sink, "the ETR has not stopped since its last capture");
            return Err(EBUSY);
        }
        self.displaced = Some(buffer);
        Ok(())
    }

    /// Stops the ETR, or looks whether it has stopped since. Returns the capture's buffer if so.
    fn stop(&mut self) -> (Option<EtrBuf>, Extent) {
        self.etr.with(|etr| {
            let extent = etr.tmc.stop(&Monotonic);
            (
                self.displaced.take_if(|own| etr.tmc.port().exchange(own)),
                extent,
            )
        })
    }

    fn stop_and_report(&mut self) -> Option<(EtrBuf, Extent)> {
        let (buffer, extent) = self.stop();
        if extent.len == 0 && extent.loss.is_some() {
            sink_warn!(
                self.sink,
                "the capture is lost: the ETR did not flush, or could not write to memory"
            );
        }
        Some((buffer?, extent))
    }
}
