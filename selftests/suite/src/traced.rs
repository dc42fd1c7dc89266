// SPDX-License-Identifier: GPL-2.0

//! An endless workload under `sluice_events`. It starts far sooner than perf, and its reader can
//! do anything; but what it records cannot be decoded.

use std::time::Duration;

use anyhow::{ensure, Result};

use crate::events::Events;
use crate::process::{wait_until, Process};
use crate::rig::Rig;
use crate::system;
use crate::workload::{Watch, Workload};
use crate::MIB;

/// The ring is that of event 0.
pub struct Traced {
    pub events: Events,
    pub task: Endless,
}

pub struct Endless {
    pub process: Process,
    watch: Watch,
}

impl Traced {
    /// Leaves the event open, with no ring, and the workload at its gate.
    pub fn open(rig: &Rig, watermark: u64) -> Result<Self> {
        let cpu = rig.last_cpu();
        // Rounds of 32 KiB, with sleeps so that it both leaves its CPU and is interrupted on it.
        let workload = Workload::of(64 * 1024 * MIB).rounds(1 << 21).on(&[cpu]);
        let (process, watch) = workload.with("--sleep-us=200").spawn(rig)?;
        let mut events = Events::start(rig)?;
        events.run(&format!("watermark 0 {watermark}"))?;
        events.open(0, &process, cpu)?;
        Ok(Self {
            events,
            task: Endless { process, watch },
        })
    }

    /// Returns once there is trace in the ring.
    pub fn start(rig: &Rig, ring: u64) -> Result<Self> {
        let mut traced = Self::open(rig, 0)?;
        traced.events.run(&format!("map 0 {ring}"))?;
        traced.go()?;
        Ok(traced)
    }

    /// Returns once the workload waits for the reader.
    pub fn start_held(rig: &Rig, ring: u64) -> Result<Self> {
        let before = rig.sink.stats()?;
        let traced = Self::start(rig, ring)?;
        wait_until("the workload is held", || {
            Ok(rig.sink.stats()?.since(&before)?.get("throttles")? > 0)
        })?;
        Ok(traced)
    }

    pub fn go(&mut self) -> Result<()> {
        self.events.run("enable 0")?;
        self.task.process.tell("go")?;
        wait_until("there is trace", || Ok(self.events.run("head 0")? > 0)).map(drop)
    }

    /// Reads as perf does, until `bytes` more have arrived.
    pub fn consume(&mut self, bytes: u64) -> Result<()> {
        let start = self.events.run("head 0")?;
        wait_until("trace flows", || {
            let head = self.events.run("head 0")?;
            self.events.run(&format!("tail 0 {head}"))?;
            self.events.run("enable 0")?;
            Ok(head >= start + bytes)
        })
        .map(drop)
    }
}

impl Endless {
    /// It must run on, and not thanks to the throttle's timeout.
    pub fn expect_running(&self, rig: &Rig) -> Result<()> {
        let timeout = Duration::from_millis(rig.sink.flow("throttle_timeout_ms")?.parse()?);
        // More rounds than a small ring has room for.
        let took = self.watch.wait_for_round(self.watch.progress()?[0] + 8)?;
        ensure!(
            took < timeout / 2 || rig.options.allow_gaps,
            "the workload stood still for {took:?}"
        );
        Ok(())
    }
}

/// Waits until no recording has a hold on the driver, and its timers have run out.
pub fn expect_idle() -> Result<()> {
    wait_until("nothing uses the module", || {
        Ok(system::read("/sys/module/coresight_sluice/refcnt")? == "0")
    })?;
    // A stream that stops leaves its slow timer to expire once.
    std::thread::sleep(Duration::from_millis(110));
    let timers = system::read("/proc/timer_list")?;
    ensure!(!timers.contains("sluice"), "a timer is left");
    Ok(())
}
