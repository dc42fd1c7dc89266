// SPDX-License-Identifier: GPL-2.0

//! What an administrator may do to a machine in the middle of a recording.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use fastrand::Rng;

use crate::ktap::skip_unless;
use crate::process::TIMEOUT;
use crate::record::Recording;
use crate::rig::Rig;
use crate::system::{self, Setting};

const PAUSE: Duration = Duration::from_millis(2);

/// Opens the gate and calls `disturb` until the walk is over, every other time with perf stopped,
/// so that some tasks are held. Returns the number of calls.
pub fn throughout(recording: &Recording, disturb: impl FnMut() -> Result<()>) -> Result<u32> {
    up_to(None, recording, disturb)
}

/// The same, but once `limit` has passed it only waits.
pub fn up_to(
    limit: Option<Duration>,
    recording: &Recording,
    mut disturb: impl FnMut() -> Result<()>,
) -> Result<u32> {
    recording.open_gate()?;
    let (start, mut calls) = (Instant::now(), 0);
    while !recording.watch.has_finished()? {
        ensure!(start.elapsed() < 5 * TIMEOUT, "the workload hangs");
        if limit.is_some_and(|limit| start.elapsed() > limit) {
            sleep(PAUSE);
            continue;
        }
        if calls % 2 == 1 {
            recording.stop_reader()?;
            sleep(PAUSE);
        }
        disturb()?;
        recording.continue_reader()?;
        sleep(PAUSE);
        calls += 1;
    }
    Ok(calls)
}

pub fn replug(cpu: usize) -> Result<()> {
    let online = format!("/sys/devices/system/cpu/cpu{cpu}/online");
    system::write(&online, 0)?;
    system::write(&online, 1)
}

/// Suspends as far as `level` of `/sys/power/pm_test`, and resumes.
pub fn suspend(level: &str) -> Result<()> {
    skip_unless(fs::exists("/sys/power/pm_test")?, "needs CONFIG_PM_DEBUG")?;
    let _settings = [
        Setting::new("/sys/power/pm_test", level)?,
        Setting::new("/sys/power/sync_on_suspend", 0)?,
        Setting::new("/sys/module/suspend/parameters/pm_test_delay", 0)?,
    ];
    system::write("/sys/power/state", "freeze")
}

/// Suspends to idle for a second or two.
pub fn sleep_until_alarm() -> Result<()> {
    const ALARM: &str = "/sys/class/rtc/rtc0/wakealarm";
    skip_unless(fs::exists(ALARM)?, "needs an RTC that can wake the system")?;
    let _no_sync = Setting::new("/sys/power/sync_on_suspend", 0)?;
    system::write(ALARM, 0)?;
    system::write(ALARM, "+2")?;
    system::write("/sys/power/state", "freeze")
}

/// Changes the sink's settings at random, and puts them back when dropped.
pub struct Meddler<'a> {
    rig: &'a Rig<'a>,
    choices: &'static [(&'static str, &'static [u32])],
    _original: Vec<Vec<Setting>>,
}

impl<'a> Meddler<'a> {
    /// Values with which no trace may be lost.
    pub const HARMLESS: &'static [(&'static str, &'static [u32])] = &[
        ("throttle", &[1]),
        ("throttle_timeout_ms", &[2000, 600_000]),
        ("drain_period_us", &[0]),
    ];
    pub const ANY: &'static [(&'static str, &'static [u32])] = &[
        ("throttle", &[0, 1]),
        ("throttle_timeout_ms", &[1, 2000, 600_000]),
        ("drain_period_us", &[0, 10, 1000, 10_000_000]),
    ];

    pub fn new(
        rig: &'a Rig<'a>,
        choices: &'static [(&'static str, &'static [u32])],
    ) -> Result<Self> {
        let keep = |&(name, _): &(&str, _)| rig.sink.set_flow(name, rig.sink.flow(name)?);
        Ok(Self {
            rig,
            choices,
            _original: choices.iter().map(keep).collect::<Result<_>>()?,
        })
    }

    /// Also reads every attribute, and rewrites the others that can be written.
    pub fn meddle(&self, random: &mut Rng) -> Result<()> {
        for (name, values) in self.choices {
            let value = values[random.usize(..values.len())];
            for directory in self.rig.sink.directories()? {
                system::write(directory.join("flow").join(name), value)?;
            }
        }
        if self.rig.sink.is_per_cpu() {
            return Ok(());
        }
        let directory = &self.rig.sink.directory;
        for register in fs::read_dir(directory.join("mgmt"))? {
            system::read(register?.path())?;
        }
        for (name, value) in [
            ("buffer_size", 4096 << random.u32(..10)),
            ("trigger_cntr", random.u32(..1000)),
            ("stop_on_flush", 1),
            ("enable_sink", 1),
        ] {
            drop(Setting::new(directory.join(name), value)?);
        }
        Ok(())
    }
}
