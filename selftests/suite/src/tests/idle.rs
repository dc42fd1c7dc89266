// SPDX-License-Identifier: GPL-2.0

//! What has nothing to do costs nothing: a CPU during a recording, and a sink between two.

use std::fs;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use rustix::thread::{sched_setaffinity, CpuSet};

use super::{module, Test, SMALL_RING};
use crate::footprint::Footprint;
use crate::ktap::{note, skip_unless};
use crate::record::Perf;
use crate::rig::Rig;
use crate::system;
use crate::traced::expect_idle;
use crate::workload::Workload;
use crate::{KIB, MIB};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("idle.cpus.task", |rig| cpus(rig, Perf::lossless(rig))),
        Test::new("idle.cpus.wide", |rig| {
            cpus(rig, Perf::with_ring(4 * MIB).options("-a"))
        }),
        Test::new("idle.cpus.kernel", |rig| {
            let perf = Perf::with_ring(16 * MIB).options("-a");
            cpus(
                rig,
                Perf {
                    kernel: true,
                    ..perf
                },
            )
        }),
        Test::new("idle.sinks.hold_little_memory", memory),
        Test::new("idle.sinks.cost_the_scheduler_nothing", scheduler),
    ]
}

/// The `usage` or the `time` of `cpu`'s first idle state that is deeper than WFI.
pub fn deep_idle(cpu: usize, counter: &str) -> Result<u64> {
    let file = format!("/sys/devices/system/cpu/cpu{cpu}/cpuidle/state1/{counter}");
    skip_unless(
        fs::exists(&file)?,
        "needs an idle state that powers CPUs down",
    )?;
    Ok(system::read(file)?.parse()?)
}

/// Returns how long `cpu` has been in deep idle. The kernel counts a stay only at its end.
fn time_in_deep_idle(cpu: usize) -> Result<Duration> {
    on_cpus([cpu], || ())?;
    Ok(Duration::from_micros(deep_idle(cpu, "time")?))
}

/// Runs `work` in a thread on each of `cpus`.
fn on_cpus<const N: usize>(cpus: [usize; N], work: impl Fn() + Sync) -> Result<()> {
    let pinned = |cpu| {
        let mut set = CpuSet::new();
        set.set(cpu);
        sched_setaffinity(None, &set).map(|()| work())
    };
    thread::scope(|scope| {
        for thread in cpus.map(|cpu| scope.spawn(move || pinned(cpu))) {
            thread.join().ok().context("a thread panicked")??;
        }
        Ok(())
    })
}

/// Two walkers nap on their CPUs, which lose power each time, and a third CPU has no work.
fn cpus(rig: &Rig, perf: Perf) -> Result<()> {
    rig.need_cpus(4)?;
    let (napping, unused) = (rig.cpus[1], rig.cpus[3]);
    let workload = Workload::of(8 * SMALL_RING).walkers(2).rounds(16);
    let workload = workload
        .with("--spread --sleep-us=20000")
        .on(&rig.cpus[1..3]);
    let perf = Perf {
        cpu: Some(rig.cpus[0]),
        ..perf
    };
    let recording = perf.start(rig, &workload)?;
    let (naps, rest) = (deep_idle(napping, "usage")?, time_in_deep_idle(unused)?);
    let start = Instant::now();
    recording.open_gate()?;
    // Each look at the progress would be work for some CPU.
    sleep(Duration::from_millis(20 * workload.rounds));
    let share = (time_in_deep_idle(unused)? - rest).div_duration_f64(start.elapsed());
    recording.watch.wait_for_round(workload.rounds)?;
    let naps = deep_idle(napping, "usage")? - naps;
    note(format!(
        "one CPU lost power {naps} times, and one was without for {share:.3} of the time"
    ));
    ensure!(naps >= workload.rounds / 2, "that is too few");
    ensure!(
        share > if rig.options.slow_kernel { 0.5 } else { 0.95 },
        "that is too little"
    );
    recording.finish()?.check(&[])?.expect_complete()
}

/// Returns what `measure` gives after a recording, and then without the module.
fn with_and_without<T>(rig: &Rig, measure: impl Fn() -> Result<T>) -> Result<[T; 2]> {
    let workload = Workload::of(2 * SMALL_RING);
    Perf::with_ring(SMALL_RING)
        .record(rig, &workload)?
        .expect_complete()?;
    expect_idle()?;
    let with = measure()?;
    module::unload()?;
    let without = measure();
    module::load(rig)?;
    Ok([with, without?])
}

fn memory(rig: &Rig) -> Result<()> {
    let sinks = rig.sink.directories()?.len() as u64;
    // With fewer, the module's own code would count for too much.
    skip_unless(sinks >= 8, "needs 8 sinks")?;
    let [with, without] = with_and_without(rig, Footprint::measure)?;
    let each = with.growth_since(&without) / sinks;
    note(format!("{} KiB for each of {sinks} sinks", each / KIB));
    ensure!(each <= 256 * KIB, "that is too much");
    Ok(())
}

fn scheduler(rig: &Rig) -> Result<()> {
    let switches = || {
        let start = Instant::now();
        on_cpus([rig.last_cpu(); 2], || {
            (0..20_000).for_each(|_| thread::yield_now())
        })?;
        anyhow::Ok(start.elapsed())
    };
    let fastest = || (0..3).try_fold(Duration::MAX, |best, _| Ok(best.min(switches()?)));
    let [with, without] = with_and_without(rig, fastest)?;
    let ratio = with.div_duration_f64(without);
    note(format!(
        "task switches take {ratio:.4} of their time without the module"
    ));
    ensure!(ratio < 1.005, "that is too much");
    Ok(())
}
