// SPDX-License-Identifier: GPL-2.0

//! Recordings that end at a bad moment, and machines that change under them.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use fastrand::Rng;
use rustix::process::Signal;
use rustix::system::delete_module;

use super::{module, Test, SMALL_RING};
use crate::disturb::{self, Meddler};
use crate::events::Events;
use crate::ktap::{note, skip_unless};
use crate::process::{wait_until, Process, TIMEOUT};
use crate::record::{Outcome, Perf};
use crate::rig::Rig;
use crate::system::{self, KernelLog};
use crate::traced::{expect_idle, Traced};
use crate::workload::Workload;
use crate::{KIB, MIB};

const TINY_RING: u64 = 64 * KIB;

/// Each takes away one of the things that keep a recording alive.
pub const TEARDOWN: [&str; 4] = ["unmap-aux", "unmap-page", "close-fd", "kill-task"];

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("lifecycle.perf_killed", perf_killed),
        Test::new("lifecycle.teardown.flowing", |rig| every_order(rig, false)),
        Test::new("lifecycle.teardown.held", |rig| every_order(rig, true)),
        Test::new("lifecycle.exec.task", task_execs),
        Test::new("lifecycle.exec.reader", reader_execs),
        Test::new("lifecycle.hotplug.task", hotplug),
        Test::new("lifecycle.hotplug.wide", hotplug_under_all_cpus),
        Test::new("lifecycle.suspend.freezer", |rig| {
            suspend(rig, || disturb::suspend("freezer"))
        }),
        Test::new("lifecycle.suspend.devices", |rig| {
            skip_unless(rig.options.suspend_devices, "needs --suspend-devices")?;
            suspend(rig, || disturb::suspend("platform"))
        }),
        Test::new("lifecycle.suspend.kernel_code", suspend_under_kernel_trace),
        Test::new("lifecycle.suspend.by_traced_task", traced_task_suspends),
        Test::new("lifecycle.suspend.rings_apart", suspend_with_rings_apart),
        Test::new("lifecycle.suspend.to_idle", |rig| {
            skip_unless(rig.options.suspend_devices, "needs --suspend-devices")?;
            suspend(rig, disturb::sleep_until_alarm)
        }),
        Test::new("lifecycle.settings.harmless", |rig| {
            meddled_with(rig, Meddler::new(rig, Meddler::HARMLESS)?)?.expect_complete()
        }),
        Test::new("lifecycle.settings.any", |rig| {
            meddled_with(rig, Meddler::new(rig, Meddler::ANY)?)?.expect_honest()?;
            expect_recovered(rig)
        }),
        Test::new("lifecycle.unload", unload),
    ]
}

/// Whatever went before has left the driver idle, and fit for a complete recording.
pub fn expect_recovered(rig: &Rig) -> Result<()> {
    expect_idle()?;
    Perf::with_ring(SMALL_RING)
        .record(rig, &Workload::of(2 * SMALL_RING))?
        .expect_complete()
}

/// Kills perf `delay` after it has begun to map its rings. The workload must not notice.
pub fn kill_perf_after(rig: &Rig, delay: Duration) -> Result<()> {
    let workload = Workload::of(1024 * MIB).walkers(3).rounds(1 << 14);
    let (task, watch) = workload.with("--sleep-us=1000").spawn(rig)?;
    let perf = Perf::with_ring(TINY_RING).options(format!("-p {}", task.pid().as_raw_nonzero()));
    let mut command = perf.command(rig, &rig.new_file("data"))?;
    let mut perf = Process::spawn("perf", command.stderr(File::create(rig.new_file("log"))?))?;
    // No back-off: the rings are mapped within a millisecond or so.
    let start = Instant::now();
    while system::read("/sys/module/coresight_sluice/refcnt")? == "0" {
        ensure!(start.elapsed() < TIMEOUT, "perf maps no ring");
        sleep(Duration::from_micros(100));
    }
    task.tell("go")?;
    sleep(delay);
    perf.signal(Signal::KILL)?;
    perf.wait()?;
    let ahead = watch.progress()?.into_iter().max().unwrap_or(0);
    watch.wait_for_round(ahead + 4)?;
    expect_idle()
}

fn perf_killed(rig: &Rig) -> Result<()> {
    expect_idle()?;
    let before = rig.sink.stats()?;
    let growth = || rig.sink.stats()?.since(&before);
    for microseconds in [
        0, 100, 300, 1000, 3000, 10_000, 20_000, 40_000, 400_000, 4_000_000,
    ] {
        // The last two are for a machine on which perf is slow to start.
        if microseconds > 40_000 && growth()?.get("switches")? > 0 {
            break;
        }
        kill_perf_after(rig, Duration::from_micros(microseconds))
            .with_context(|| format!("after {microseconds} us"))?;
    }
    let growth = growth()?;
    note(&growth);
    ensure!(growth.get("switches")? > 0, "perf never got to record");
    ensure!(
        growth.get("throttle_timeouts")? == 0,
        "a task waited for a dead reader"
    );
    expect_recovered(rig)
}

pub fn tear_down(rig: &Rig, order: &[&str], held: bool) -> Result<()> {
    let Traced { mut events, task } = match held {
        true => Traced::start_held(rig, TINY_RING)?,
        false => Traced::start(rig, 4 * MIB)?,
    };
    let mut task = Some(task);
    for &step in order {
        if step == "kill-task" {
            task = None;
            continue;
        }
        events.run(&format!("{step} 0"))?;
        if let (Some(task), "unmap-aux") = (&task, step) {
            task.expect_running(rig)?;
        }
    }
    // The reader is still there, so its exit cannot be what frees the sink.
    expect_idle()
}

fn orders<'a>(steps: &[&'a str]) -> Vec<Vec<&'a str>> {
    let Some((&first, rest)) = steps.split_first() else {
        return vec![Vec::new()];
    };
    let with_first = |order: Vec<&'a str>| {
        (0..=order.len()).map(move |at| [&order[..at], &[first], &order[at..]].concat())
    };
    orders(rest).into_iter().flat_map(with_first).collect()
}

fn every_order(rig: &Rig, held: bool) -> Result<()> {
    let orders = orders(&TEARDOWN);
    for order in &orders {
        tear_down(rig, order, held).with_context(|| order.join(", "))?;
    }
    note(format!("{} orders", orders.len()));
    expect_recovered(rig)
}

/// The task is held again and again on its way through a dozen programs to the walk.
fn task_execs(rig: &Rig) -> Result<()> {
    let script = format!("echo ready; read line; exec {}\"$@\"", "env ".repeat(12));
    let workload = Workload::of(SMALL_RING).through(["sh", "-c", &script, "sh"]);
    let recording = Perf::with_ring(TINY_RING).start(rig, &workload.on(&rig.cpus[..1]))?;
    recording.stop_reader()?;
    recording.open_gate()?;
    wait_until("the task is held, or the last program runs", || {
        Ok(recording.stats()?.get("throttles")? > 0 || recording.watch.progress().is_ok())
    })?;
    wait_until("the last program runs", || {
        recording.stop_reader()?;
        sleep(Duration::from_millis(5));
        recording.continue_reader()?;
        Ok(recording.watch.progress().is_ok())
    })?;
    let holds = recording.stats()?.get("throttles")?;
    note(format!("held {holds} times before the last program began"));
    ensure!(holds > 0, "that tests nothing");
    recording.open_gate()?;
    recording.finish()?.check(&[])?.expect_complete()
}

/// The reader loses its mappings, but keeps its event and its PID.
fn reader_execs(rig: &Rig) -> Result<()> {
    let mut traced = Traced::start_held(rig, TINY_RING)?;
    traced.events.run("exec 0")?;
    traced.task.expect_running(rig)?;
    expect_idle()?;
    drop(traced);
    expect_recovered(rig)
}

/// It lasts for several disturbances, and fills a tiny ring during each.
fn steady(rig: &Rig, cpus: std::ops::Range<usize>) -> Result<Workload> {
    rig.need_cpus(4)?;
    let workload = Workload::of(2 * MIB).walkers(4).rounds(64);
    Ok(workload.with("--sleep-us=2000").on(&rig.cpus[cpus]))
}

fn disturbed(
    rig: &Rig,
    perf: &Perf,
    workload: &Workload,
    disturb: impl FnMut() -> Result<()>,
) -> Result<Outcome> {
    let recording = perf.start(rig, workload)?;
    let count = disturb::throughout(&recording, disturb)?;
    note(format!("disturbed {count} times"));
    ensure!(count >= 2, "that is too few");
    let _not_waiting = recording.open_gate();
    recording.finish()?.check(&[])
}

/// The third and fourth CPU go and come back in turn.
fn replugged(rig: &Rig, perf: &Perf, workload: Workload) -> Result<Outcome> {
    // perf writes a header that it cannot read if a CPU comes or goes meanwhile, so a shell keeps
    // it waiting until the last CPU is back.
    let workload = workload.through(["sh", "-c", "\"$@\" && read line", "sh"]);
    let mut cpus = rig.cpus[2..4].iter().cycle();
    let replug = || disturb::replug(*cpus.next().context("no CPU")?);
    disturbed(rig, perf, &workload, replug)
}

fn hotplug(rig: &Rig) -> Result<()> {
    let outcome = replugged(rig, &Perf::with_ring(TINY_RING), steady(rig, 2..4)?)?;
    outcome.expect_complete()?;
    outcome.expect_some("throttles")
}

/// perf's core ends a CPU's own event with the CPU, so the walkers stay off those that go.
fn hotplug_under_all_cpus(rig: &Rig) -> Result<()> {
    let perf = Perf::with_ring(16 * MIB).options("-a");
    replugged(rig, &perf, steady(rig, 0..2)?)?.expect_complete()?;
    expect_recovered(rig)
}

fn suspend(rig: &Rig, how: fn() -> Result<()>) -> Result<()> {
    let workload = steady(rig, 2..4)?;
    for perf in [
        Perf::with_ring(TINY_RING),
        Perf::with_ring(16 * MIB).options("-a"),
    ] {
        disturbed(rig, &perf, &workload, how)?.expect_complete()?;
    }
    expect_recovered(rig)
}

/// That task is not frozen, and runs while an ETR has no power.
fn traced_task_suspends(rig: &Rig) -> Result<()> {
    skip_unless(rig.options.suspend_devices, "needs --suspend-devices")?;
    skip_unless(!rig.sink.is_per_cpu(), "a TRBE is powered with its CPU")?;
    let script =
        "echo +2 >/sys/class/rtc/rtc0/wakealarm; echo freeze >/sys/power/state; exec \"$@\"";
    let workload = Workload::of(4 * SMALL_RING).through(["sh", "-c", script, "sh"]);
    let log = KernelLog::follow()?;
    let outcome = Perf::with_ring(SMALL_RING).record(rig, &workload)?;
    outcome.expect_nothing_invented()?;
    ensure!(outcome.report.records.truncated > 0, "the gap has no flag");
    log.expect_line_with(&["cannot be traced while it suspends"])?;
    expect_recovered(rig)
}

/// If two processes map the two rings, the driver finds no file through which to disable the event.
fn suspend_with_rings_apart(rig: &Rig) -> Result<()> {
    skip_unless(rig.options.suspend_devices, "needs --suspend-devices")?;
    skip_unless(!rig.sink.is_per_cpu(), "a TRBE is powered with its CPU")?;
    let (cpu, mut events) = (rig.last_cpu(), Events::start(rig)?);
    events.open_on_cpu(0, cpu)?;
    for command in ["apart 0 1", &format!("map 0 {MIB}"), "enable 0"] {
        events.run(command)?;
    }
    let log = KernelLog::follow()?;
    disturb::suspend("platform")?;
    log.expect_line_with(&["different processes"])?;

    let head = events.run("head 0")?;
    events.run("enable 0")?;
    let (task, _watch) = Workload::of(2 * SMALL_RING).on(&[cpu]).spawn(rig)?;
    task.tell("go")?;
    wait_until("trace flows again", || {
        Ok(events.run("head 0")? > head + SMALL_RING)
    })?;
    drop((task, events));
    expect_recovered(rig)
}

/// The kernel runs on while the ETR is suspended, which leaves a gap.
fn suspend_under_kernel_trace(rig: &Rig) -> Result<()> {
    skip_unless(rig.options.suspend_devices, "needs --suspend-devices")?;
    skip_unless(!rig.sink.is_per_cpu(), "a TRBE is powered with its CPU")?;
    let perf = Perf {
        kernel: true,
        ..Perf::with_ring(64 * MIB).options("-a")
    };
    let workload = Workload::of(4 * SMALL_RING).rounds(2).with("--lockstep");
    let recording = perf.start(rig, &workload)?;
    recording.open_gate()?;
    recording.watch.wait_for_round(1)?;
    disturb::suspend("platform")?;
    recording.open_gate()?;
    recording.open_gate()?;
    let outcome = recording.finish()?.check(&[])?;
    outcome.expect_some("suspends")?;
    outcome.expect_some("partial_records")?;
    outcome.expect_user_code_complete()
}

fn meddled_with(rig: &Rig, meddler: Meddler) -> Result<Outcome> {
    let mut random = Rng::with_seed(rig.options.seed);
    let workload = steady(rig, 2..4)?;
    disturbed(rig, &Perf::with_ring(TINY_RING), &workload, || {
        meddler.meddle(&mut random)
    })
}

/// Unloads the module at the first instant that the kernel allows after the death of a reader,
/// whose task is then still waking up.
pub fn unload_behind_reader(rig: &Rig) -> Result<()> {
    let Traced { events, task } = Traced::start_held(rig, TINY_RING)?;
    let try_unload = || delete_module(c"coresight_sluice", 0).is_ok();
    ensure!(!try_unload(), "the module was unloaded under a recording");
    let unloaded = thread::scope(|scope| {
        let unloader = scope.spawn(|| {
            let start = Instant::now();
            std::iter::repeat_with(try_unload)
                .take_while(|_| start.elapsed() < TIMEOUT)
                .any(|done| done)
        });
        drop(events);
        unloader.join().is_ok_and(|done| done)
    });
    ensure!(unloaded, "the module stays in use");
    module::load(rig)?;
    task.expect_running(rig)
}

/// Meanwhile a CPU comes and goes.
fn unload(rig: &Rig) -> Result<()> {
    rig.need_cpus(3)?;
    let (cpu, done) = (rig.cpus[1], AtomicBool::new(false));
    thread::scope(|scope| {
        let plugger = scope.spawn(|| {
            while !done.load(Relaxed) {
                disturb::replug(cpu)?;
            }
            anyhow::Ok(())
        });
        let unloads = (0..6).try_for_each(|_| unload_behind_reader(rig));
        done.store(true, Relaxed);
        plugger
            .join()
            .ok()
            .context("the hotplug thread panicked")??;
        unloads
    })?;
    wait_until("every CPU has its sink", || {
        Ok(!rig.sink.is_per_cpu() || rig.sink.directories()?.len() == rig.cpus.len())
    })?;
    expect_recovered(rig)
}
