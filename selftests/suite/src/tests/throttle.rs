// SPDX-License-Identifier: GPL-2.0

//! A slow reader costs time, not trace.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::ktap::note;
use crate::process::wait_until;
use crate::record::{Outcome, Perf, Reader, NOBODY};
use crate::rig::Rig;
use crate::system::{self, KernelLog, Setting};
use crate::workload::Workload;
use crate::writers::Writers;
use crate::{KIB, MIB};

const SMALLEST_RING: u64 = 64 * KIB;

type Case = fn(&Rig) -> Result<Outcome>;

pub fn tests() -> Vec<Test> {
    let slow_readers: [(&str, Case); 3] = [
        ("shared_cpu", shared_cpu),
        ("duty_cycled", duty_cycled),
        ("stopped", stopped_again_and_again),
    ];
    let mut tests = Vec::new();
    for (name, case) in slow_readers {
        tests.push(Test::new(format!("throttle.on.{name}"), move |rig| {
            let outcome = case(rig)?;
            if name == "shared_cpu" && workload_is_slowed(rig) {
                return outcome.expect_complete();
            }
            expect_held(&outcome)
        }));
        tests.push(Test::new(format!("throttle.off.{name}"), move |rig| {
            let _throttle = rig.sink.set_flow("throttle", 0)?;
            let outcome = case(rig)?;
            match name == "shared_cpu" && workload_is_slowed(rig) {
                true => outcome.expect_honest()?,
                false => outcome.expect_flagged_loss()?,
            }
            outcome.expect_none("throttles")
        }));
    }
    let watermarks = [
        ("one_byte", 1),
        ("one_page", 4 * KIB),
        ("nearly_full", SMALL_RING - 4 * KIB),
    ];
    for (name, bytes) in watermarks {
        tests.push(Test::new(
            format!("throttle.watermark.{name}"),
            move |rig| {
                let perf = Perf {
                    watermark: Some(bytes),
                    ..Perf::with_ring(SMALL_RING)
                };
                perf.record(rig, &Workload::of(8 * SMALL_RING))?
                    .expect_complete()
            },
        ));
    }
    for (name, bytes) in [("full", SMALL_RING), ("beyond", u32::MAX.into())] {
        tests.push(Test::new(
            format!("throttle.watermark.{name}"),
            move |rig| unreachable_watermark(rig, bytes),
        ));
    }
    tests.extend([
        Test::new("throttle.off.for_one_recording", off_for_one_recording),
        Test::new("throttle.data_ring.two_cpus", |rig| data_ring(rig, 2)),
        Test::new("throttle.data_ring.one_cpu", |rig| data_ring(rig, 1)),
        Test::new("throttle.blocked_writers", blocked_writers),
        Test::new("throttle.unprivileged", unprivileged),
        Test::new("throttle.smallest_ring", smallest_ring),
        Test::new("throttle.reader_traces_itself", reader_traces_itself),
        Test::new(
            "throttle.idle_while_reader_keeps_up",
            idle_while_reader_keeps_up,
        ),
    ]);
    tests
}

/// A slow kernel or a narrow bus can slow the workload down to what perf reads in its turns.
fn workload_is_slowed(rig: &Rig) -> bool {
    rig.options.allow_gaps || rig.options.fit_bus
}

pub fn expect_held(outcome: &Outcome) -> Result<()> {
    outcome.expect_complete()?;
    outcome.expect_some("throttles")?;
    outcome.expect_some("throttled_us")
}

/// Lets any user trace their own tasks, and no others.
pub fn allow_unprivileged_perf() -> Result<Setting> {
    Setting::new("/proc/sys/kernel/perf_event_paranoid", 2)
}

fn fifty_rings() -> Workload {
    Workload::of(50 * SMALL_RING).rounds(10)
}

fn shared_cpu(rig: &Rig) -> Result<Outcome> {
    let perf = Perf {
        cpu: Some(rig.cpus[0]),
        ..Perf::with_ring(SMALL_RING)
    };
    let recording = perf.start(rig, &fifty_rings())?;
    recording.demote_reader()?;
    recording.open_gate()?;
    recording.finish()?.check(&[])
}

fn duty_cycled(rig: &Rig) -> Result<Outcome> {
    let untraced_ns = fifty_rings().run_untraced(rig)?.walkers[0].elapsed_ns;
    let outcome = Perf::with_ring(SMALL_RING).record_with(Reader::SLOW, rig, &fifty_rings())?;
    let slowdown = outcome.manifest.walkers[0].elapsed_ns as f64 / untraced_ns as f64;
    let reader_rate = outcome.report.decoded.share() / slowdown;
    note(format!(
        "perf read at {reader_rate:.3} of the untraced workload's trace rate"
    ));
    ensure!(
        reader_rate <= 0.1 || rig.options.allow_gaps,
        "the reader was not slow enough"
    );
    Ok(outcome)
}

fn stopped_again_and_again(rig: &Rig) -> Result<Outcome> {
    let reader = Reader::Cycled {
        stopped: Duration::from_secs(1),
        running: Duration::from_millis(3),
    };
    Perf::with_ring(SMALL_RING).record_with(reader, rig, &fifty_rings())
}

fn unprivileged(rig: &Rig) -> Result<()> {
    let _paranoia = allow_unprivileged_perf()?;
    let perf = Perf {
        user: Some(NOBODY),
        ..Perf::default()
    };
    expect_held(&perf.record_with(Reader::SLOW, rig, &fifty_rings())?)
}

fn off_for_one_recording(rig: &Rig) -> Result<()> {
    let _paranoia = allow_unprivileged_perf()?;
    let perf = Perf {
        user: Some(NOBODY),
        terms: "config1=0x8000000000000000".to_owned(),
        ..Perf::default()
    };
    let outcome = perf.record_with(Reader::SLOW, rig, &fifty_rings())?;
    outcome.expect_flagged_loss()?;
    outcome.expect_none("throttles")
}

/// Two threads hand over so often that perf's data ring fills long before the AUX ring. On one
/// CPU perf swaps their contexts, and does not call the sink.
fn data_ring(rig: &Rig, cpus: usize) -> Result<()> {
    rig.need_cpus(cpus)?;
    let perf = Perf {
        data_ring: Some(64 * KIB),
        ..Perf::with_ring(4 * MIB)
    };
    let workload = Workload::of(SMALL_RING).walkers(2).rounds(2000);
    let workload = workload.with("--ping-pong --spread").on(&rig.cpus[..cpus]);
    let reader = Reader::Cycled {
        stopped: Duration::from_millis(500),
        running: Duration::from_millis(3),
    };
    expect_held(&perf.record_with(reader, rig, &workload)?)
}

/// Each writer that wakes while the ring is low takes a task work, and keeps it.
fn blocked_writers(rig: &Rig) -> Result<()> {
    let writers = Writers::new(rig, 1000)?;
    let workload = Workload::of(24 * SMALL_RING).rounds(64);
    let workload = workload.with(&writers.options).on(&rig.cpus[..1]);
    let recording = Perf::with_ring(SMALL_RING).start(rig, &workload)?;
    let usual_files = system::open_files()?;
    let mut most_files = 0;
    recording.stop_reader()?;
    recording.open_gate()?;
    while !recording.watch.has_finished()? {
        recording.stop_reader()?;
        sleep(Duration::from_millis(10));
        writers.wake(if most_files < 900 { 250 } else { 0 })?;
        most_files = most_files.max(system::open_files()?.saturating_sub(usual_files));
        recording.continue_reader()?;
        sleep(Duration::from_micros(500));
    }
    note(format!("the writers kept {most_files} files"));
    let outcome = recording.finish()?.check(&[])?;
    expect_held(&outcome)?;
    ensure!(most_files > 500, "too few for the test to mean anything");
    outcome.expect_none("throttle_escapes")
}

/// perf's core never wakes such a reader short of a loss. One that polls loses nothing, and one that
/// sleeps is told why it does.
fn unreachable_watermark(rig: &Rig, bytes: u64) -> Result<()> {
    let workload = Workload::of(8 * SMALL_RING).rounds(8);
    let perf = Perf {
        watermark: Some(bytes),
        attach: true,
        ..Perf::with_ring(SMALL_RING)
    };
    let log = KernelLog::follow()?;
    let mut polled = perf.start(rig, &workload)?;
    log.expect_line_with(&["aux_watermark", "out of reach"])?;
    polled.open_gate()?;
    // It can still be throttled after its last round.
    wait_until("the workload has exited", || {
        // perf exits with the workload.
        let _ = polled.perf.tell("ping");
        polled.workload()?.ends_within(Duration::ZERO)
    })?;
    polled.finish()?.check(&[])?.expect_complete()?;

    perf.record(rig, &workload)?.expect_flagged_loss()
}

fn smallest_ring(rig: &Rig) -> Result<()> {
    let workload = Workload::of(20 * SMALLEST_RING);
    expect_held(&Perf::with_ring(SMALLEST_RING).record_with(Reader::SLOW, rig, &workload)?)?;

    let log = KernelLog::follow()?;
    let smaller = Perf::with_ring(SMALLEST_RING / 2).start(rig, &workload);
    ensure!(smaller.is_err(), "a smaller ring is accepted");
    log.expect_line_with(&["ring", "64"])
}

fn reader_traces_itself(rig: &Rig) -> Result<()> {
    let perf = Perf {
        attach: true,
        trace_self: true,
        ..Perf::with_ring(SMALL_RING)
    };
    perf.record(rig, &Workload::of(10 * SMALL_RING))?
        .expect_complete()
}

fn idle_while_reader_keeps_up(rig: &Rig) -> Result<()> {
    rig.need_cpus(2)?;
    // Thin enough for perf to outrun it, and long enough to fill the default ring twice.
    let workload = Workload::of(8 * MIB)
        .rounds(256)
        .with("--quiet-us=200")
        .on(&rig.cpus[1..2]);
    let outcome = Perf {
        cpu: Some(rig.cpus[0]),
        ..Perf::default()
    }
    .record(rig, &workload)?;
    outcome.expect_complete()?;
    outcome.expect_none("throttles")?;
    outcome.expect_none("throttled_us")
}
