// SPDX-License-Identifier: GPL-2.0

//! Hardware that misbehaves. All but `interrupts_off` need a board that has the fault, and are
//! told so with `--fault`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use rustix::fs::{mkfifoat, Mode, CWD};

use super::{command, Test, SMALL_RING};
use crate::ktap::{need, note, skip_unless};
use crate::process::wait_until;
use crate::record::{Outcome, Perf, Reader};
use crate::rig::Rig;
use crate::system::{self, KernelLog};
use crate::traced::expect_idle;
use crate::workload::Workload;
use crate::{KIB, MIB};

/// The driver gives a flush a millisecond, and then the stop another.
const LONGEST_PAUSE: Duration = Duration::from_micros(2200);

/// How long a switch waits for a CPU that does not answer.
const ROUND_TIMEOUT: Duration = Duration::from_micros(500);

fn test(name: &str, faults: &'static [&str], run: fn(&Rig) -> Result<()>) -> Test {
    Test::new(format!("faults.{name}"), move |rig| {
        let present = |fault: &&str| rig.options.fault.iter().any(|given| given == fault);
        let reason = format!("needs --fault {}", faults.join(" or "));
        skip_unless(faults.iter().any(present), reason)?;
        run(rig)
    })
}

pub fn tests() -> Vec<Test> {
    vec![
        test("harmless", &["slow-flush"], |rig| {
            expect_complete_alone_and_shared(rig).map(drop)
        }),
        test("irq_fails", &["late-irq", "lost-irq"], irq_fails),
        test("no_storm", &["spurious-irq", "stuck-irq"], no_storm),
        test("flush_never_in_time", &["no-flush"], flush_never_in_time),
        test("recurring", &["recurring"], recurring),
        test("source_overflow", &["source-overflow"], source_overflow),
        test("claimed_sink", &["claimed-sink"], claimed_sink),
        Test::new("faults.interrupts_off.task", |rig| interrupts_off(rig, "")),
        Test::new("faults.interrupts_off.wide", |rig| {
            interrupts_off(rig, "-a")
        }),
    ]
}

fn alone(rig: &Rig) -> Workload {
    Workload::of(4 * SMALL_RING).rounds(8).on(&rig.cpus[..1])
}

fn shared() -> Workload {
    let workload = Workload::of(8 * SMALL_RING).walkers(4).rounds(8);
    workload.with("--migrate")
}

/// Returns the number of records.
fn expect_complete_alone_and_shared(rig: &Rig) -> Result<u64> {
    let mut records = 0;
    for (reader, workload) in [(Reader::Free, alone(rig)), (Reader::SLOW, shared())] {
        let outcome = Perf::with_ring(SMALL_RING).record_with(reader, rig, &workload)?;
        outcome.expect_complete()?;
        records += outcome.report.records.records;
    }
    Ok(records)
}

/// The timer takes over after one gap, and the user can have it from the start.
fn irq_fails(rig: &Rig) -> Result<()> {
    let log = KernelLog::follow()?;
    let workload = Workload::of(16 * SMALL_RING).rounds(8).on(&rig.cpus[..1]);
    let outcome = Perf::with_ring(SMALL_RING).record(rig, &workload.with("--sleep-us=1000"))?;
    outcome.expect_flagged_loss()?;
    let flagged = outcome.report.records.flagged;
    let most = if rig.options.slow_kernel { 8 } else { 1 };
    ensure!(flagged <= most, "{flagged} records are flagged");
    log.expect_line_with(&["did not come in time", "force_timer"])?;

    let _timer = rig.sink.set_flow("force_timer", 1)?;
    expect_complete_alone_and_shared(rig).map(drop)
}

fn interrupts() -> Result<u64> {
    Ok(system::sluice_interrupts()?.iter().sum())
}

/// A line that rises without a cause costs a few interrupts for each capture, and none when idle.
fn no_storm(rig: &Rig) -> Result<()> {
    let before = interrupts()?;
    let records = expect_complete_alone_and_shared(rig)?;
    expect_idle()?;
    let during = interrupts()? - before;
    std::thread::sleep(Duration::from_millis(100));
    let after = interrupts()? - before - during;
    note(format!(
        "{during} interrupts for {records} records, then {after} in 100 ms"
    ));
    ensure!(during > 0, "the interrupt never came");
    ensure!(during <= 16 * records, "that is a storm");
    ensure!(after <= 4 * rig.cpus.len() as u64, "it goes on when idle");
    Ok(())
}

/// The `sluice_switch` tracepoint, in a tracing instance of our own.
struct Switches(PathBuf);

impl Switches {
    fn watch() -> Result<Self> {
        let name = format!(
            "/sys/kernel/tracing/instances/sluice.{}",
            std::process::id()
        );
        fs::create_dir(&name).context("cannot make a tracing instance")?;
        let switches = Self(name.into());
        system::write(switches.0.join("events/sluice/sluice_switch/enable"), 1)?;
        Ok(switches)
    }

    fn longest_pause(&self) -> Result<Duration> {
        let trace = system::read(self.0.join("trace"))?;
        let pauses = trace.lines().filter_map(|line| {
            let (_, nanoseconds) = line.split_once("paused_ns=")?;
            nanoseconds.parse().ok().map(Duration::from_nanos)
        });
        pauses.max().context("no switch was traced")
    }
}

impl Drop for Switches {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            note(format!("cannot remove {}: {error}", self.0.display()));
        }
    }
}

/// The model fails the run if the buffer's address changes while the ETR may still write.
fn flush_never_in_time(rig: &Rig) -> Result<()> {
    let switches = Switches::watch()?;
    for workload in [alone(rig), shared()] {
        let outcome = Perf::with_ring(4 * SMALL_RING).record(rig, &workload)?;
        outcome.expect_honest()?;
        let records = &outcome.report.records;
        ensure!(records.partial > 0, "no record is PARTIAL");
        ensure!(records.truncated == 0, "the event was disabled");
        let tries = outcome.stats.get("flush_timeouts")?;
        ensure!(tries > 1, "the driver gave up");
    }
    let pause = switches.longest_pause()?;
    note(format!("the longest switch took {pause:?}"));
    ensure!(pause < rig.time_bound(LONGEST_PAUSE), "that is not bounded");
    expect_idle()
}

fn expect_goes_on(outcome: &Outcome) -> Result<()> {
    let mut walkers = outcome.report.decoded.walkers.iter();
    ensure!(
        walkers.all(|walker| walker.has_any(walker.executed / 2..walker.executed)),
        "the recording did not go on"
    );
    ensure!(
        outcome.report.records.truncated == 0,
        "a record is TRUNCATED though the ring had room"
    );
    Ok(())
}

/// A fault that spoils a capture every now and then.
fn recurring(rig: &Rig) -> Result<()> {
    let counter = need(&rig.options.fault_counter, "--fault-counter")?;
    let had_interrupt = rig.sink.has_interrupt()?;
    let log = KernelLog::follow()?;
    // It sleeps, because an ETR that has stopped raises no interrupt: the first error is found
    // only when the task leaves its CPU, or after 100 ms. A host test covers the latter.
    let alone = Workload::of(12 * SMALL_RING).rounds(16).on(&rig.cpus[..1]);
    let alone = alone.with("--sleep-us=1000");
    for (reader, workload) in [(Reader::Free, alone), (Reader::SLOW, shared())] {
        let outcome = Perf::with_ring(SMALL_RING).record_with(reader, rig, &workload)?;
        outcome.expect_flagged_loss()?;
        outcome.expect_some(counter)?;
        expect_goes_on(&outcome)?;
        ensure!(outcome.report.decoded.share() > 0.5, "most of it is lost");
    }
    if had_interrupt && counter == "bus_errors" && !rig.sink.is_per_cpu() {
        log.expect_line_with(&["a bus error", "the timer takes over"])?;
    }
    expect_idle()
}

/// The sink cannot know of this loss. The stream says so itself, and `sluice report` tells.
fn source_overflow(rig: &Rig) -> Result<()> {
    let recording = Perf::with_ring(SMALL_RING).start(rig, &alone(rig))?;
    recording.open_gate()?;
    let finished = recording.finish()?;
    let report = command::report(&finished.data, command::FINDING)?;
    let overflows = report["total"]["overflows"].as_u64();
    let outcome = finished.check(&[])?;
    outcome.expect_nothing_invented()?;
    match outcome.report.records.flagged {
        0 => outcome.expect_no_flag()?,
        _ => outcome.expect_few_flags()?,
    }
    expect_goes_on(&outcome)?;
    let gaps = outcome.report.unflagged_gaps;
    ensure!(gaps > 0, "no source overflowed");
    ensure!(
        overflows >= Some(gaps),
        "{gaps} unflagged gaps, but {overflows:?} overflows reported"
    );
    Ok(())
}

/// The model fails the run if the driver writes to the claimed ETR.
fn claimed_sink(rig: &Rig) -> Result<()> {
    let log = KernelLog::follow()?;
    let Err(refusal) = Perf::with_ring(SMALL_RING).start(rig, &alone(rig)) else {
        anyhow::bail!("the recording is accepted");
    };
    ensure!(
        refusal.to_string().contains("mmap"),
        "not refused at mmap: {refusal}"
    );
    log.expect_line_with(&[&rig.sink.name, "debugger"])?;
    expect_idle()
}

/// A traced task keeps its CPU from every round for 10 ms, while another makes more trace
/// than a ring holds.
fn record_during_stall(rig: &Rig, options: &str) -> Result<Outcome> {
    rig.need_cpus(2)?;
    let found = Command::new("modinfo").arg("test_lockup").output()?;
    skip_unless(found.status.success(), "needs CONFIG_TEST_LOCKUP=m")?;
    // A slow kernel takes seconds to load the module, and milliseconds for a sleep. So the walk
    // sleeps less, and starts amid a series of stalls.
    let (series, rounds) = match rig.options.slow_kernel {
        true => (
            "iterations=20 cooldown_nsecs=10000000 reacquire_locks=1",
            if rig.sink.is_per_cpu() { 32 } else { 128 },
        ),
        false => ("", 512),
    };
    let cue = rig.new_file("cue");
    mkfifoat(CWD, &cue, Mode::RUSR | Mode::WUSR)?;
    let stall = format!(
        "read line <{}; exec taskset -c {} \
         modprobe test_lockup disable_irq=1 time_nsecs=10000000 {series}",
        cue.display(),
        rig.cpus[1]
    );
    let workload = Workload::of(2 * MIB)
        .rounds(rounds)
        .with("--sleep-us=20")
        .on(&rig.cpus[..1])
        .through(["sh", "-c", &format!("({stall}) 2>&- & exec \"$@\""), "sh"]);

    // On a slow kernel one read takes as long as a stall, so perf keeps off the walker's CPU. It
    // also needs a larger ring, but an ETR must still switch within a stall.
    let ring = match (rig.options.slow_kernel, rig.sink.is_per_cpu()) {
        (false, _) => 256 * KIB,
        (true, false) => 512 * KIB,
        (true, true) => 2 * MIB,
    };
    let perf = Perf {
        cpu: rig.cpus.last().copied().filter(|_| rig.options.slow_kernel),
        ..Perf::with_ring(ring)
    };
    let recording = perf.options(options).start(rig, &workload)?;
    let mut log = KernelLog::follow()?;
    let mut stall_has = |word| log.has_line_with(&["test_lockup", word]);
    if rig.options.slow_kernel {
        system::write(&cue, "")?;
        wait_until("the stalls begin", || stall_has("START"))?;
        recording.open_gate()?;
        ensure!(!stall_has("FINISH")?, "the stalls ended too soon");
        wait_until("the stalls are over", || stall_has("FINISH"))?;
    } else {
        recording.open_gate()?;
        system::write(&cue, "")?;
        wait_until("the stall is over", || stall_has("FINISH"))?;
        ensure!(
            !recording.watch.has_finished()?,
            "the workload ended too soon"
        );
    }
    let outcome = recording.finish()?.check(&[])?;
    let walk = Duration::from_nanos(outcome.manifest.walkers[0].elapsed_ns);
    ensure!(
        walk > Duration::from_millis(20) || !rig.options.slow_kernel,
        "a walk of {walk:?} can miss most of a stall"
    );
    Ok(outcome)
}

fn interrupts_off(rig: &Rig, options: &str) -> Result<()> {
    let switches = Switches::watch()?;
    let outcome = record_during_stall(rig, options)?;
    if rig.sink.is_per_cpu() {
        return outcome.expect_complete();
    }
    outcome.expect_honest()?;
    expect_goes_on(&outcome)?;
    if options.is_empty() && outcome.stats.get("forced_switches")? == 0 {
        // The switch was put off, and the task throttled instead. Or the stalled task was about to
        // be throttled itself, so the switch could do without its CPU.
        if switches.longest_pause()? < ROUND_TIMEOUT {
            outcome.expect_some("throttles")?;
        }
        return outcome.expect_complete();
    }
    outcome.expect_some("forced_switches")?;
    let longest = Duration::from_nanos(outcome.manifest.walkers[0].longest_round_ns);
    note(format!("the other task's longest round took {longest:?}"));
    let may_be_held = options.is_empty();
    ensure!(
        longest < rig.time_bound(Duration::from_millis(2)) || may_be_held,
        "its CPU waited for the stalled one"
    );
    Ok(())
}
