// SPDX-License-Identifier: GPL-2.0

//! sysfs and perf both want the ETR. One has it, and nobody gets the other's trace.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use rustix::io::Errno;

use super::{expect_errno, Etr, SIZE};
use crate::events::Events;
use crate::ktap::note;
use crate::process::wait_until;
use crate::record::Perf;
use crate::rig::Rig;
use crate::sink::Driver;
use crate::source::Source;
use crate::system::KernelLog;
use crate::tests::{Test, SMALL_RING};
use crate::workload::Workload;
use crate::KIB;

pub fn tests() -> Vec<Test> {
    vec![
        Test::with_any_driver("capture.rivals.sysfs_first", sysfs_first),
        Test::with_any_driver("capture.rivals.perf_first", perf_first),
        Test::new("capture.rivals.race", race),
    ]
}

/// perf on another CPU that feeds the same ETR.
fn rival(rig: &Rig) -> Perf {
    let cpu = rig.cpus[1];
    Perf {
        cpu: Some(cpu),
        ..Perf::lossless(rig).options(format!("-C {cpu}"))
    }
}

fn sysfs_first(rig: &Rig) -> Result<()> {
    let etr = Etr::new(rig)?;
    let capture = etr.capture(SIZE / 2, || {
        let log = KernelLog::follow()?;
        let outcome = rival(rig).record(rig, &Workload::of(SIZE).with("--seed=2"));
        if rig.sink.driver() == Some(Driver::Stock) {
            ensure!(outcome?.report.records.bytes == 0, "perf got trace");
            return Ok(());
        }
        let refusal = outcome.err().context("perf is accepted")?;
        ensure!(refusal.to_string().contains("mmap"), "{refusal}");
        log.expect_line_with(&[&rig.sink.name, "sysfs"])
    })?;
    etr.expect_whole(capture)
}

fn perf_first(rig: &Rig) -> Result<()> {
    let etr = Etr::new(rig)?;
    let recording = rival(rig).start(rig, &Workload::of(SIZE / 8))?;
    let log = KernelLog::follow()?;
    expect_errno("enabling a source", etr.start(), Errno::BUSY)?;
    if rig.sink.driver() == Some(Driver::Sluice) {
        let pid = recording.perf.pid().as_raw_nonzero().to_string();
        log.expect_line_with(&[&rig.sink.name, "perf", &pid])?;
    }
    recording.open_gate()?;
    recording.finish()?.check(&[])?.expect_complete()
}

#[derive(Default)]
struct Race {
    perf_has_it: AtomicBool,
    captures: AtomicU32,
    is_over: AtomicBool,
}

/// Uneven, so that each side arrives at many points of the other's turn.
fn pauses(step_us: u64) -> impl Iterator<Item = Duration> {
    (1..8)
        .cycle()
        .map(move |n| Duration::from_micros(step_us * n))
}

impl Race {
    const TURNS: u32 = 20;
    /// More than the syncs of a source on whose CPU no user code runs.
    const SOME_TRACE: u64 = 128;

    fn keep_capturing(&self, source: &Source, device: &Path) -> Result<()> {
        for pause in pauses(300).take_while(|_| !self.is_over.load(SeqCst)) {
            match source.enable() {
                Ok(enabled) => {
                    sleep(pause);
                    ensure!(!self.perf_has_it.load(SeqCst), "both have the ETR");
                    drop(enabled);
                    let bytes = std::fs::read(device)?.len() as u64;
                    ensure!(bytes < Self::SOME_TRACE, "a capture has {bytes} bytes");
                    self.captures.fetch_add(1, SeqCst);
                }
                refusal => expect_errno("enabling a source", refusal, Errno::BUSY)?,
            }
            sleep(pause);
        }
        Ok(())
    }

    fn keep_recording(&self, rig: &Rig) -> Result<()> {
        let (mut events, mut won, mut lost) = (Events::start(rig)?, 0, 0);
        for pause in pauses(470).take(10 * Self::TURNS as usize) {
            events.open_on_itself(0)?;
            match events.run(&format!("map 0 {SMALL_RING}")) {
                Ok(_) => {
                    self.perf_has_it.store(true, SeqCst);
                    events.run("enable 0")?;
                    sleep(pause);
                    events.run("disable 0")?;
                    let bytes = events.run("head 0")?;
                    ensure!(bytes > Self::SOME_TRACE, "a ring has only {bytes} bytes");
                    self.perf_has_it.store(false, SeqCst);
                    won += 1;
                }
                Err(_) => lost += 1,
            }
            events.run("close 0")?;
            // A ring is freed late, and the next would keep the ETR from sysfs for good.
            let captures = self.captures.load(SeqCst);
            wait_until("sysfs has had a turn", || {
                Ok(self.captures.load(SeqCst) > captures)
            })?;
            if won.min(lost).min(captures) >= Self::TURNS {
                note(format!("{won} rings, {lost} refused, {captures} captures"));
                return Ok(());
            }
            sleep(pause);
        }
        bail!("that was no race: {won} rings, {lost} refused")
    }
}

fn race(rig: &Rig) -> Result<()> {
    let etr = Etr::new(rig)?;
    let _size = etr.set("buffer_size", 64 * KIB)?;
    etr.source.choose_user_code()?;
    let (source, device, race) = (&etr.source, &etr.device, Race::default());
    thread::scope(|scope| {
        let captures = scope.spawn(|| race.keep_capturing(source, device));
        let recorded = race.keep_recording(rig);
        race.is_over.store(true, SeqCst);
        let captured = captures.join().ok().context("the capturer panicked")?;
        // The refusals have used up the log's rate limit, which a later test may need.
        sleep(Duration::from_secs(5));
        captured.and(recorded)
    })
}
