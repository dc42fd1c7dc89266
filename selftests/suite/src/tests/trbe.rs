// SPDX-License-Identifier: GPL-2.0

//! What is special about a sink in each CPU that writes straight into the ring.

use std::process::Command;

use anyhow::{ensure, Context, Result};
use rustix::process::Signal;
use sluice_check::records::PARTIAL;

use super::idle::deep_idle;
use super::throttle::allow_unprivileged_perf;
use super::{Test, SMALL_RING};
use crate::damage::Specimen;
use crate::events::Events;
use crate::ktap::{need, note, skip_unless};
use crate::process::{wait_until, Process};
use crate::record::{Perf, Reader, NOBODY};
use crate::rig::Rig;
use crate::sink::Driver;
use crate::system;
use crate::workload::Workload;
use crate::MIB;

#[derive(Clone, Copy, PartialEq)]
enum Hindrance {
    None,
    SlowReader,
    SharedCpu,
}

fn test(name: impl Into<String>, run: impl Fn(&Rig) -> Result<()> + 'static) -> Test {
    Test::new(name, move |rig| {
        skip_unless(rig.sink.is_per_cpu(), "needs TRBE")?;
        rig.need_cpus(4)?;
        run(rig)
    })
}

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for (threads, walkers) in [("one", 1), ("ten", 10)] {
        for (size, ring) in [("small_ring", Some(SMALL_RING)), ("default_ring", None)] {
            for (reader, hindrance) in [
                ("free", Hindrance::None),
                ("slow", Hindrance::SlowReader),
                ("shared_cpu", Hindrance::SharedCpu),
            ] {
                let name = format!("trbe.long.{threads}.{size}.{reader}");
                tests.push(Test {
                    driver: None,
                    ..test(name, move |rig| long_trace(rig, walkers, ring, hindrance))
                });
            }
        }
    }
    tests.extend([
        test("trbe.checker_follows_handlers", checker_follows_handlers),
        test("trbe.checker_sees_damage.pinned", |rig| {
            checker_sees_damage(
                rig,
                Workload::of(MIB / 2).walkers(2).rounds(8).with("--spread"),
            )
        }),
        test("trbe.checker_sees_damage.migrating", |rig| {
            checker_sees_damage(rig, Workload::of(MIB / 2).rounds(16).with("--migrate"))
        }),
        test("trbe.two_users", two_users),
        test("trbe.overrun_spares_unread", overrun_spares_unread),
        test("trbe.hotplug", hotplug),
        test("trbe.late_interrupt", late_interrupt),
        test("trbe.power_down", power_down),
    ]);
    tests
}

/// The records of two TRBEs overlap in time, yet a flag on one must not excuse the other's loss.
fn checker_sees_damage(rig: &Rig, workload: Workload) -> Result<()> {
    let cpus = &rig.cpus[..2];
    let is_one_walker = workload.walkers == 1;
    let specimen = Specimen::record(rig, &Perf::default(), workload.on(cpus))?;
    let [early, late] = specimen.two_rounds(Some(cpus[0] as u32))?;
    let [long_before, meanwhile] = specimen.two_rounds(Some(cpus[1] as u32))?;
    // A flag may excuse the record that its own walker made next.
    let elsewhere = if is_one_walker {
        long_before
    } else {
        meanwhile
    };
    for (place, flagged, unflagged) in [
        ("itself", late, 0),
        ("an earlier one", early, 1),
        ("one of the other CPU", elsewhere, 1),
    ] {
        let damage = format!("one record dropped, and {place} flagged");
        specimen.expect_gaps(&damage, (1, unflagged), |index, record| {
            record.size *= u64::from(index != late);
            record.flags |= if index == flagged { PARTIAL } else { 0 };
        })?;
    }
    Ok(())
}

/// With the stock driver, this measures the share that Sluice's is to be compared with.
fn long_trace(rig: &Rig, walkers: u64, ring: Option<u64>, hindrance: Hindrance) -> Result<()> {
    let cpus = &rig.cpus[..if walkers == 1 { 1 } else { 4 }];
    let workload = Workload::of(50 * SMALL_RING).walkers(walkers).rounds(4);
    let perf = Perf {
        ring,
        cpu: (hindrance == Hindrance::SharedCpu).then_some(cpus[0]),
        ..Perf::default()
    };
    let reader = match hindrance {
        Hindrance::SlowReader => Reader::SLOW,
        _ => Reader::Free,
    };
    let outcome = perf.record_with(reader, rig, &workload.with("--migrate").on(cpus))?;
    if outcome.driver == Some(Driver::Sluice) {
        return outcome.expect_complete();
    }
    ensure!(outcome.report.decoded.share() > 0.0, "nothing decodes");
    Ok(())
}

fn two_users(rig: &Rig) -> Result<()> {
    let _paranoia = allow_unprivileged_perf()?;
    let start = |user| {
        let perf = Perf {
            user: Some(user),
            ..Perf::default()
        };
        // On the same CPUs, so that they take turns on the same sinks.
        let workload = Workload::of(16 * SMALL_RING)
            .walkers(2)
            .rounds(8)
            .on(&rig.cpus[..2]);
        perf.start(rig, &workload.with(format!("--seed={user}")))
    };
    let (stalled, running) = (start(NOBODY)?, start(NOBODY - 1)?);
    stalled.stop_reader()?;
    stalled.open_gate()?;
    running.open_gate()?;
    running.watch.wait_for_round(4)?;
    ensure!(
        !stalled.watch.has_finished()?,
        "the first user was never held"
    );
    stalled.continue_reader()?;

    for finished in [running.finish()?, stalled.finish()?] {
        let outcome = finished.check(&[])?;
        ensure!(outcome.report.is_flawless(), "a recording is not complete");
    }
    Ok(())
}

/// Lets the TRBE run into its limit, with unread trace just before its pointer and just after the
/// page of the limit.
fn overrun_spares_unread(rig: &Rig) -> Result<()> {
    // Less than the line that an overrun writes, and enough for the window to reach the ring's end.
    const TAIL: u64 = 40;

    let _throttle = rig.sink.set_flow("throttle", 0)?;
    let cpu = rig.cpus[1];
    let mut shell = Command::new("taskset");
    let script = "while read line; do :; done; while :; do :; done";
    let mut task = Process::spawn(
        "sh",
        shell.args(["-c", &cpu.to_string(), "sh", "-c", script]),
    )?;
    let mut events = Events::start(rig)?;
    events.open(0, &task, cpu)?;
    events.run(&format!("map 0 {SMALL_RING}"))?;
    events.run("enable 0")?;
    wait_until("there is some trace", || {
        task.tell("")?;
        Ok(events.run("head 0")? > 8 * TAIL)
    })?;
    events.run("disable 0")?;
    events.run(&format!("tail 0 {TAIL}"))?;
    let unread = format!("checksum 0 {TAIL} {}", events.run("head 0")?);
    let (before, stats) = (events.run(&unread)?, rig.sink.stats()?);

    let _period = rig.sink.set_flow("drain_period_us", 1_000_000)?;
    task.close_input();
    events.run("enable 0")?;
    wait_until("the ring is full", || {
        Ok(rig.sink.stats()?.since(&stats)?.get("truncated_records")? > 0)
    })?;
    note(format!(
        "{unread}; the head is now at {}",
        events.run("head 0")?
    ));
    ensure!(
        events.run(&unread)? == before,
        "unread trace was overwritten"
    );
    Ok(())
}

fn hotplug(rig: &Rig) -> Result<()> {
    let online = format!("/sys/devices/system/cpu/cpu{}/online", rig.cpus[3]);
    let workload = Workload::of(16 * SMALL_RING).walkers(4).rounds(64);
    let workload = workload.with("--sleep-us=5000").on(&rig.cpus[2..4]);
    let recording = Perf::with_ring(SMALL_RING).start(rig, &workload)?;
    recording.open_gate()?;
    recording.watch.wait_for_round(2)?;
    system::write(&online, 0)?;
    system::write(&online, 1)?;
    ensure!(
        !recording.watch.has_finished()?,
        "the workload ended too soon"
    );
    recording.finish()?.check(&[])?.expect_complete()?;

    // Only the interrupt can keep this one complete, where there is one.
    let period = if rig.sink.flow("mode")? == "trigger" {
        1_000_000
    } else {
        0
    };
    let _period = rig.sink.set_flow("drain_period_us", period)?;
    let workload = Workload::of(8 * SMALL_RING).on(&rig.cpus[3..4]);
    Perf::with_ring(SMALL_RING)
        .record(rig, &workload)?
        .expect_complete()
}

/// The headroom is two quanta of the ring, or 32 KiB: about 20 us of the workload.
fn late_interrupt(rig: &Rig) -> Result<()> {
    let delay = *need(&rig.options.irq_delay, "--irq-delay")?;
    let workload = Workload::of(16 * SMALL_RING).rounds(16).on(&rig.cpus[..1]);
    let perf = Perf::with_ring(SMALL_RING);
    let timer = rig.sink.set_flow("force_timer", 1)?;
    perf.record(rig, &workload)?
        .expect_complete()
        .context("with the timer")?;
    drop(timer);

    let _period = rig.sink.set_flow("drain_period_us", 1_000_000)?;
    let outcome = perf.record(rig, &workload)?;
    if delay <= 10 && rig.sink.flow("mode")? == "trigger" {
        return outcome.expect_complete();
    }
    outcome.expect_flagged_loss()?;
    let (records, walker) = (&outcome.report.records, &outcome.report.decoded.walkers[0]);
    ensure!(
        records.partial > 0 && records.truncated == 0,
        "the flag is not PARTIAL"
    );
    ensure!(
        walker.has_any(walker.executed / 4 * 3..walker.executed),
        "the event did not run on"
    );
    Ok(())
}

/// With kernel code in the trace, perf shows no discontinuity around a signal handler.
fn checker_follows_handlers(rig: &Rig) -> Result<()> {
    let perf = Perf {
        kernel: true,
        attach: true,
        ..Perf::with_ring(16 * MIB)
    };
    let mut recording = perf.start(rig, &Workload::of(2 * MIB).on(&[rig.last_cpu()]))?;
    recording.open_gate()?;
    wait_until("the walk is over", || {
        recording.workload()?.signal(Signal::CONT)?;
        recording.watch.has_finished()
    })?;
    let outcome = recording.finish()?.check(&[])?;
    note(format!("{} signals", outcome.manifest.signals));
    ensure!(outcome.manifest.signals > 0, "no handler ran");
    outcome.expect_nothing_invented()
}

fn power_down(rig: &Rig) -> Result<()> {
    let cpu = rig.cpus[1];
    let workload = Workload::of(MIB)
        .rounds(16)
        .with("--sleep-us=20000")
        .on(&[cpu]);
    let perf = Perf {
        kernel: true,
        // Reading makes more kernel trace to read, so perf's own CPU may never be idle.
        cpu: Some(rig.cpus[0]),
        ..Perf::with_ring(16 * MIB).options("-a")
    };
    let recording = perf.start(rig, &workload)?;
    let before = deep_idle(cpu, "usage")?;
    recording.open_gate()?;
    recording.watch.wait_for_round(workload.rounds)?;
    let count = deep_idle(cpu, "usage")? - before;
    note(format!("the CPU was powered down {count} times"));
    ensure!(count >= workload.rounds / 2, "that is too few");
    recording.finish()?.check(&[])?.expect_complete()
}
