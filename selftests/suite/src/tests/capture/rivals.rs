// SPDX-License-Identifier: GPL-2.0

//! sysfs and perf both want the ETR. One has it, and nobody gets the other's trace.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use rustix::io::Errno;

use super::{expect_errno, Etr, SIZE};
use crate::ktap::note;
use crate::record::Perf;
use crate::rig::Rig;
use crate::sink::Driver;
use crate::source::Source;
use crate::system::KernelLog;
use crate::tests::Test;
use crate::workload::Workload;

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

/// Captures again and again until `done`. Returns how often it won and lost.
fn keep_capturing(
    source: &Source,
    device: &std::path::Path,
    done: &AtomicBool,
) -> Result<[u32; 2]> {
    let mut counts = [0; 2];
    for pause in (1..8).cycle().map(|n| Duration::from_micros(300 * n)) {
        match source.enable() {
            Ok(enabled) => {
                sleep(pause);
                drop(enabled);
                // No user code runs on this source's CPU.
                let bytes = std::fs::read(device)?.len() as u64;
                ensure!(bytes < SIZE / 8, "a capture has {bytes} bytes of perf's");
                counts[0] += 1;
            }
            refusal => {
                expect_errno("enabling a source", refusal, Errno::BUSY)?;
                counts[1] += 1;
            }
        }
        sleep(pause);
        if done.load(Ordering::Relaxed) {
            break;
        }
    }
    Ok(counts)
}

fn race(rig: &Rig) -> Result<()> {
    const EACH: u32 = 2;
    let etr = Etr::new(rig)?;
    let _size = etr.set("buffer_size", SIZE)?;
    etr.source.choose_user_code()?;
    let perf = rival(rig).options("--per-thread");
    let record = || {
        let (mut won, mut lost) = (0, 0);
        while won < EACH || lost < EACH {
            ensure!(won + lost < 40, "perf won {won} times and lost {lost}");
            match perf.record(rig, &Workload::of(SIZE / 4)) {
                Err(refusal) if refusal.to_string().contains("mmap") => lost += 1,
                outcome => {
                    outcome?.expect_complete()?;
                    won += 1;
                }
            }
        }
        Ok(())
    };
    let (source, device, done) = (&etr.source, &etr.device, AtomicBool::new(false));
    let (recorded, captured) = thread::scope(|scope| {
        let captures = scope.spawn(|| keep_capturing(source, device, &done));
        let recorded = record();
        done.store(true, Ordering::Relaxed);
        (recorded, captures.join())
    });
    let [won, lost] = captured.ok().context("the capturing thread panicked")??;
    note(format!("sysfs won {won} times and lost {lost}"));
    recorded?;
    ensure!(won >= EACH && lost >= EACH, "that was no race");
    Ok(())
}
