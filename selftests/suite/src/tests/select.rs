// SPDX-License-Identifier: GPL-2.0

//! Ways to trace only part of a run. What is chosen is all there, and nothing else is.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Result};

use super::{Test, SMALL_RING};
use crate::control::Control;
use crate::ktap::{note, skip_unless};
use crate::raw;
use crate::record::{Outcome, Perf, Reader};
use crate::rig::{Rig, WORKLOAD};
use crate::sink::Driver;
use crate::system::{self, KernelLog, Setting};
use crate::workload::Workload;
use crate::writers::Writers;
use crate::MIB;

const ROUNDS: u64 = 4;

pub fn tests() -> Vec<Test> {
    vec![
        Test::with_any_driver("select.pause.by_tracepoint", |rig| {
            pause_by_tracepoint(rig, 1)
        }),
        Test::new("select.pause.threads", |rig| pause_by_tracepoint(rig, 3)),
        Test::with_any_driver("select.pause.by_counter", |rig| pause_by_counter(rig, "u")),
        Test::new("select.throttled_by_perf.one", |rig| {
            throttled_by_perf(rig, 1, "u")
        }),
        Test::new("select.throttled_by_perf.threads", |rig| {
            throttled_by_perf(rig, 3, "u")
        }),
        Test::new("select.throttled_by_perf.in_a_poll", throttled_in_a_poll),
        Test::with_any_driver("select.filter.range", range),
        Test::with_any_driver("select.filter.start_stop", start_stop),
        Test::with_any_driver("select.control", control),
        // The counters run in the kernel too, so that the NMI comes while the driver holds its locks.
        Test::new("nmi.pauses", |rig| {
            need_nmis()?;
            // perf would otherwise find these NMIs too long, and throttle the group.
            let _limit = Setting::new("/proc/sys/kernel/perf_cpu_time_max_percent", 0)?;
            pause_by_counter(rig, "uk")
        }),
        Test::new("nmi.throttles", |rig| {
            need_nmis()?;
            throttled_by_perf(rig, 3, "uk")
        }),
        Test::new("nmi.holds", throttled_by_both),
    ]
}

/// A kernel without CONFIG_ARM64_PSEUDO_NMI ignores the boot option in silence.
fn need_nmis() -> Result<()> {
    skip_unless(
        KernelLog::since_boot()?.has_line_with(&["PMU driver", "using NMIs"])?,
        "needs CONFIG_ARM64_PSEUDO_NMI and irqchip.gicv3_pseudo_nmi=1",
    )
}

/// Each round overfills a small ring, so the sink is switched while the choice is in force.
fn workload(rig: &Rig) -> Workload {
    Workload::of(ROUNDS * 3 * SMALL_RING / 2)
        .rounds(ROUNDS)
        .on(&[rig.last_cpu()])
}

fn expect_odd_rounds_only(outcome: &Outcome) -> Result<()> {
    outcome.expect_nothing_invented()?;
    outcome.expect_no_flag()?;
    let even = (0..ROUNDS).step_by(2);
    let even: Vec<_> = even.map(|n| outcome.positions(n..n + 1)).collect();
    // All steps begin alike, so a record that ends in a round's first may be put before the gap.
    let step = (even[0].end - even[0].start) / u64::from(outcome.manifest.steps);
    let is_round = |(gap, round): (&Range<u64>, &Range<u64>)| {
        gap.start.abs_diff(round.start) < step && gap.end - gap.start == round.end - round.start
    };
    for walker in &outcome.report.decoded.walkers {
        ensure!(
            walker.gaps.len() == even.len() && walker.gaps.iter().zip(&even).all(is_round),
            "the gaps should be {even:?}"
        );
    }
    Ok(())
}

fn pause_by_tracepoint(rig: &Rig, walkers: usize) -> Result<()> {
    rig.need_cpus(walkers)?;
    let perf = Perf {
        terms: "aux-action=start-paused".into(),
        ..Perf::lossless(rig).options(
            "-e syscalls:sys_enter_getppid/aux-action=resume/ \
             -e syscalls:sys_enter_getpgid/aux-action=pause/",
        )
    };
    let workload = workload(rig)
        .walkers(walkers as u64)
        .on(&rig.cpus[..walkers]);
    expect_odd_rounds_only(&perf.record(rig, &workload.with("--mark --spread"))?)
}

/// The PMU's interrupt pauses the source at moments that nobody chose.
fn pause_by_counter(rig: &Rig, modes: &str) -> Result<()> {
    // The timer keeps the driver busy, so that a pause can fall inside it.
    let _period = (rig.sink.driver() == Some(Driver::Sluice))
        .then(|| rig.sink.set_flow("drain_period_us", 20))
        .transpose()?;
    let perf = Perf::lossless(rig).options(format!(
        "--sample-cpu -e cycles/aux-action=pause,period=61003/{modes} \
         -e cycles/aux-action=resume,period=37003/{modes}"
    ));
    // QEMU notices the second counter's overflow only at an exception. Without the system call of
    // each round, a resume would mostly share its interrupt with a pause that undoes it.
    let workload = Workload::of(ROUNDS * 4 * SMALL_RING).rounds(256);
    let recording = perf.start(rig, &workload.on(&[rig.last_cpu()]).with("--mark"))?;
    recording.open_gate()?;
    let finished = recording.finish()?;
    // The checker would take their addresses for trace.
    raw::blank_samples(&finished.data)?;
    let outcome = finished.check(&[])?;
    outcome.expect_nothing_invented()?;
    outcome.expect_no_flag()?;
    let decoded = &outcome.report.decoded;
    ensure!(
        decoded.gaps() >= 5 && (0.1..0.9).contains(&decoded.share()),
        "the trace should come and go all through the run"
    );
    Ok(())
}

/// perf stops a whole group until its next tick if one member interrupts too often.
fn throttled_by_perf(rig: &Rig, walkers: usize, modes: &str) -> Result<()> {
    rig.need_cpus(walkers)?;
    let _rate = Setting::new("/proc/sys/kernel/perf_event_max_sample_rate", 2000)?;
    let perf = Perf {
        companion: Some(format!("cycles/period=50021/{modes}")),
        ..Perf::lossless(rig)
    };
    let workload = Workload::of(96 * SMALL_RING).walkers(walkers as u64);
    let recording = perf.start(rig, &workload.on(&rig.cpus[..walkers]).with("--spread"))?;
    recording.open_gate()?;
    let finished = recording.finish()?;
    raw::blank_samples(&finished.data)?;
    let outcome = finished.check(&[])?;
    outcome.expect_flagged_loss()?;
    outcome.expect_some("perf_throttles")?;
    let gaps = outcome.report.decoded.gaps();
    ensure!(gaps > walkers as u64, "tracing did not resume");
    Ok(())
}

/// A poll wakes the worker that makes task works, and the scheduler then accounts the running task's
/// time. So a tracepoint can stop the group while the driver is in the middle of that poll.
fn throttled_in_a_poll(rig: &Rig) -> Result<()> {
    let _rate = Setting::new("/proc/sys/kernel/perf_event_max_sample_rate", 1)?;
    let perf = Perf {
        companion: Some("sched:sched_stat_runtime".into()),
        // perf throttles a tracepoint only if one hit stands for several samples.
        options: "--count=100 --no-period".into(),
        data_ring: Some(4 * MIB),
        ..Perf::with_ring(SMALL_RING)
    };
    let writers = Writers::new(rig, 200)?;
    // The walk fills the ring, and `--lockstep` keeps the writers alive after it.
    let workload = Workload::of(24 * SMALL_RING).with("--lockstep");
    let recording = perf.start(rig, &workload.with(&writers.options).on(&rig.cpus[..1]))?;
    let usual_files = system::open_files()?;
    recording.stop_reader()?;
    recording.open_gate()?;
    let mut most_files = 0;
    for _ in 0..400 {
        // A writer that takes over from another finds the group stopped already.
        sleep(Duration::from_millis(1));
        writers.wake(1)?;
        most_files = most_files.max(system::open_files()?.saturating_sub(usual_files));
    }
    recording.continue_reader()?;
    recording.open_gate()?;
    note(format!("the writers kept {most_files} files"));
    let finished = recording.finish()?;
    raw::blank_samples(&finished.data)?;
    let outcome = finished.check(&[])?;
    outcome.expect_flagged_loss()?;
    outcome.expect_some("perf_throttles")?;
    ensure!(most_files > 50, "too few for the worker to have been woken");
    outcome.expect_none("internal_errors")
}

/// perf stops the group from an NMI while other CPUs put their tasks to sleep.
fn throttled_by_both(rig: &Rig) -> Result<()> {
    need_nmis()?;
    rig.need_cpus(3)?;
    // The group must run for long enough to fill the rings.
    let _rate = Setting::new("/proc/sys/kernel/perf_event_max_sample_rate", 8000)?;
    let perf = Perf {
        companion: Some("cycles/period=50021/uk".into()),
        ..Perf::with_ring(SMALL_RING)
    };
    let workload = Workload::of(96 * SMALL_RING).walkers(3);
    let recording = perf.start(rig, &workload.on(&rig.cpus[..3]).with("--spread"))?;
    recording.run_with(Reader::SLOW)?;
    let finished = recording.finish()?;
    raw::blank_samples(&finished.data)?;
    let outcome = finished.check(&[])?;
    outcome.expect_flagged_loss()?;
    outcome.expect_some("perf_throttles")?;
    outcome.expect_some("throttles")
}

fn filtered(rig: &Rig, filters: &[&str], workload: &Workload) -> Result<Outcome> {
    let program = rig.scratch().join(WORKLOAD);
    let in_program = |filter| format!("{filter} @ {}", program.display());
    // With timestamps perf drops the end of a record's last frame, which only Sluice pads.
    let is_stock = rig.sink.driver() == Some(Driver::Stock);
    let perf = Perf {
        terms: if is_stock { "timestamp=0" } else { "" }.into(),
        filter: Some(filters.iter().map(in_program).collect::<Vec<_>>().join(",")),
        ..Perf::lossless(rig)
    };
    perf.record(rig, workload)
}

fn range(rig: &Rig) -> Result<()> {
    filtered(rig, &["filter walk"], &workload(rig))?.expect_complete()?;
    let elsewhere = filtered(rig, &["filter main"], &workload(rig))?;
    elsewhere.expect_no_flag()?;
    let bytes = elsewhere.report.records.bytes;
    ensure!(
        elsewhere.report.decoded.share() == 0.0 && (1..SMALL_RING).contains(&bytes),
        "only main() should be traced"
    );
    Ok(())
}

fn start_stop(rig: &Rig) -> Result<()> {
    let filters = ["start mark_start", "stop mark_stop"];
    expect_odd_rounds_only(&filtered(rig, &filters, &workload(rig).with("--mark"))?)
}

fn control(rig: &Rig) -> Result<()> {
    let control = Control::new(rig)?;
    let perf = Perf::lossless(rig).options(format!("--delay=-1 {}", control.option));
    let recording = perf.start(rig, &workload(rig).with("--lockstep"))?;
    for round in 0..ROUNDS {
        control.run(["disable", "enable"][round as usize % 2])?;
        recording.open_gate()?;
        recording.watch.wait_for_round(round + 1)?;
    }
    recording.open_gate()?;
    expect_odd_rounds_only(&recording.finish()?.check(&[])?)
}
