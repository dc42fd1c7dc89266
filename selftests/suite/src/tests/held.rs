// SPDX-License-Identifier: GPL-2.0

//! What may and may not happen to a task while it is held.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use rustix::mount::{mount, unmount, MountFlags, UnmountFlags};
use rustix::process::Signal;

use super::throttle::{allow_unprivileged_perf, expect_held};
use super::{Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::process::{wait_closely, wait_until};
use crate::record::{Perf, Recording, NOBODY};
use crate::rig::Rig;
use crate::system::{self, Setting};
use crate::traced::Traced;
use crate::workload::Workload;

/// Far below the throttle's timeout, so a release this soon has another cause.
const AT_ONCE: Duration = Duration::from_millis(100);

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("held.notices_nothing", notices_nothing),
        Test::new("held.two_threads_on_one_cpu", two_threads_on_one_cpu),
        Test::new("held.dies_on_sigkill", |rig| dies_on(rig, Signal::KILL)),
        Test::new("held.dies_on_sigquit", |rig| dies_on(rig, Signal::QUIT)),
        Test::new("held.stops_and_continues", stops_and_continues),
        Test::new("held.outlasts_handled_stop", outlasts_handled_stop),
        Test::new("held.released_when_disabled", released_when_disabled),
        Test::new("held.released_when_perf_dies", released_when_perf_dies),
        Test::new("held.released_by_timeout", released_by_timeout),
        Test::new("held.cgroup_freezer", cgroup_freezer),
        Test::new("held.suspend_freezer", suspend_freezer),
        Test::new("held.only_traced_tasks", only_traced_tasks),
        Test::new("held.never_real_time", never_real_time),
    ]
}

/// Attached, so that the workload is our child and outlives perf.
fn attached() -> Perf {
    Perf {
        attach: true,
        ..Perf::with_ring(SMALL_RING)
    }
}

fn workload() -> Workload {
    Workload::of(8 * SMALL_RING).rounds(64)
}

/// For a task that is woken while held. On another CPU it would find room, and rightly run on.
fn pinned(rig: &Rig) -> Workload {
    workload().on(&rig.cpus[..1])
}

/// Returns with perf stopped and every walker held.
fn hold<'a>(rig: &'a Rig, perf: &Perf, workload: &Workload) -> Result<Recording<'a>> {
    let recording = perf.start(rig, workload)?;
    recording.stop_reader()?;
    recording.open_gate()?;
    wait_until("the workload is held", || {
        ensure!(
            !recording.watch.has_finished()?,
            "the workload was never held"
        );
        Ok(recording.stats()?.get("throttles")? > 0)
    })?;
    sleep(AT_ONCE);
    expect_still_held(&recording)?;
    Ok(recording)
}

fn expect_still_held(recording: &Recording) -> Result<()> {
    let before = recording.watch.progress()?;
    sleep(AT_ONCE);
    let after = recording.watch.progress()?;
    ensure!(
        before == after && !recording.watch.has_finished()?,
        "it ran on from {before:?} to {after:?}"
    );
    Ok(())
}

fn release_and_expect_complete(recording: Recording) -> Result<()> {
    recording.continue_reader()?;
    expect_held(&recording.finish()?.check(&[])?)
}

fn expect_at_once(what: &str, took: Duration) -> Result<()> {
    note(format!("{what} after {took:?}"));
    ensure!(took < AT_ONCE, "that is not at once");
    Ok(())
}

/// The state, and the priority, nice value, real-time priority and policy.
fn scheduling(recording: &mut Recording) -> Result<(String, [String; 4])> {
    let stat = system::read(format!(
        "/proc/{}/stat",
        recording.workload()?.pid().as_raw_nonzero()
    ))?;
    let fields: Vec<&str> = stat.split(' ').collect();
    Ok((
        fields[2].to_owned(),
        [17, 18, 39, 40].map(|index| fields[index].to_owned()),
    ))
}

/// The workload itself counts signals and EINTRs, which its sleeps would show.
fn notices_nothing(rig: &Rig) -> Result<()> {
    let workload = workload().with("--sleep-us=100");
    let (_, usual) = scheduling(&mut attached().start(rig, &workload)?)?;
    let mut recording = hold(rig, &attached(), &workload)?;
    let (state, priority) = scheduling(&mut recording)?;
    ensure!(state != "T" && state != "t", "it is stopped");
    ensure!(
        priority == usual,
        "its priority went from {usual:?} to {priority:?}"
    );
    ensure!(
        !recording.workload()?.has_stopped()?,
        "its parent saw a stop"
    );
    release_and_expect_complete(recording)
}

/// perf starts the workload here: only inherited events switch threads unseen by the sink.
fn two_threads_on_one_cpu(rig: &Rig) -> Result<()> {
    let workload = Workload::of(16 * SMALL_RING)
        .rounds(64)
        .walkers(2)
        .on(&rig.cpus[..1]);
    release_and_expect_complete(hold(rig, &Perf::with_ring(SMALL_RING), &workload)?)
}

fn dies_on(rig: &Rig, signal: Signal) -> Result<()> {
    let mut recording = hold(rig, &attached(), &workload())?;
    let (workload, start) = (recording.workload()?, Instant::now());
    workload.signal(signal)?;
    ensure!(
        workload.wait()?.signal() == Some(signal.as_raw()),
        "it outlived {signal:?}"
    );
    expect_at_once("it died", start.elapsed())
}

/// As with Ctrl-Z and `fg`. A signal that is waiting for its handler must not hide the stop.
fn stops_and_continues(rig: &Rig) -> Result<()> {
    let timeout = Duration::from_secs(2);
    let mut recording = hold(rig, &attached(), &pinned(rig).walkers(2))?;
    recording.workload()?.signal(Signal::USR1)?;
    expect_still_held(&recording)?;
    let workload = recording.workload()?;
    workload.signal(Signal::STOP)?;
    expect_at_once(
        "it stopped",
        wait_until("it stops", || workload.has_stopped())?,
    )?;
    sleep(2 * timeout);
    workload.signal(Signal::CONT)?;
    expect_still_held(&recording)?;

    recording.continue_reader()?;
    let mut outcome = recording.finish()?.check(&[])?;
    let handled = std::mem::take(&mut outcome.manifest.signals);
    ensure!(
        handled == 2,
        "it handled {handled} signals, not USR1 and CONT"
    );
    expect_held(&outcome)
}

/// Ctrl-Z for a program that handles it. The task is as good as stopped, and `fg` takes the signal
/// back.
fn outlasts_handled_stop(rig: &Rig) -> Result<()> {
    let mut recording = hold(rig, &attached(), &pinned(rig))?;
    recording.workload()?.signal(Signal::TSTP)?;
    sleep(Duration::from_secs(4));
    recording.workload()?.signal(Signal::CONT)?;
    expect_still_held(&recording)?;

    recording.continue_reader()?;
    let mut outcome = recording.finish()?.check(&[])?;
    let handled = std::mem::take(&mut outcome.manifest.signals);
    ensure!(handled == 1, "it handled {handled} signals, not only CONT");
    expect_held(&outcome)
}

/// The driver is not told when the event of a sleeping task is disabled.
fn released_when_disabled(rig: &Rig) -> Result<()> {
    let mut traced = Traced::start_held(rig, SMALL_RING)?;
    let before = rig.sink.stats()?;
    traced.events.run("disable 0")?;
    let took = wait_until("it is released", || {
        Ok(rig.sink.stats()?.since(&before)?.get("throttled_us")? > 0)
    })?;
    ensure!(took < 2 * AT_ONCE, "it was released after {took:?}");
    Ok(())
}

fn released_when_perf_dies(rig: &Rig) -> Result<()> {
    let mut recording = hold(rig, &attached(), &workload())?;
    recording.perf.signal(Signal::KILL)?;
    recording.perf.wait()?;
    let round = recording.watch.progress()?[0];
    expect_at_once(
        "it ran again",
        recording
            .watch
            .wait_for_round(workload().rounds.min(round + 1))?,
    )?;
    ensure!(
        recording.workload()?.wait()?.success(),
        "the workload failed"
    );
    ensure!(
        recording.stats()?.get("throttle_timeouts")? == 0,
        "it took the timeout"
    );
    Ok(())
}

fn released_by_timeout(rig: &Rig) -> Result<()> {
    let timeout = Duration::from_millis(600);
    let _timeout = rig
        .sink
        .set_flow("throttle_timeout_ms", timeout.as_millis())?;
    let workload = workload().with("--quiet-us=500");
    let recording = hold(rig, &attached(), &workload)?;
    // One long wait would look so seldom that a fast CPU could finish the workload meanwhile.
    wait_closely("half of the workload has run", || {
        Ok(recording.watch.progress()?[0] >= workload.rounds / 2)
    })?;
    recording.continue_reader()?;
    let outcome = recording.finish()?.check(&[])?;

    // The hold may begin in a round or between two, so it shows only in the whole run's time.
    let untraced_ns = workload.run_untraced(rig)?.walkers[0].elapsed_ns;
    let delay = Duration::from_nanos(
        outcome.manifest.walkers[0]
            .elapsed_ns
            .saturating_sub(untraced_ns),
    );
    note(format!("a timeout of {timeout:?} delayed it by {delay:?}"));
    // On a slow kernel, tracing itself takes time.
    let slack = if rig.options.allow_gaps {
        timeout
    } else {
        AT_ONCE
    };
    ensure!(
        delay < timeout + slack,
        "it was held for too long, or more than once"
    );
    outcome.expect_some("throttle_timeouts")?;
    outcome.expect_flagged_full_ring()?;
    outcome.expect_resumed()
}

/// A cgroup in a mount of our own. Drop it after its tasks.
struct Cgroup {
    root: PathBuf,
    directory: PathBuf,
}

impl Cgroup {
    fn new(rig: &Rig) -> Result<Self> {
        let root = rig.new_file("cgroup");
        fs::create_dir(&root)?;
        let mounted = mount("none", &root, "cgroup2", MountFlags::empty(), None);
        skip_unless(mounted.is_ok(), "cannot mount cgroup2")?;
        let cgroup = Self {
            directory: root.join(format!("sluice.{}", std::process::id())),
            root,
        };
        fs::create_dir(&cgroup.directory)?;
        Ok(cgroup)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let removed = fs::remove_dir(&self.directory);
        let unmounted = unmount(&self.root, UnmountFlags::DETACH);
        if removed.is_err() || unmounted.is_err() {
            note(format!("cannot remove {}", self.directory.display()));
        }
    }
}

fn cgroup_freezer(rig: &Rig) -> Result<()> {
    let cgroup = Cgroup::new(rig)?;
    let file = |name| cgroup.directory.join(name);
    let mut recording = hold(rig, &attached(), &pinned(rig))?;
    system::write(
        file("cgroup.procs"),
        recording.workload()?.pid().as_raw_nonzero(),
    )?;
    system::write(file("cgroup.freeze"), 1)?;
    let is_frozen = || Ok(system::read(file("cgroup.events"))?.contains("frozen 1"));
    expect_at_once("it froze", wait_until("it is frozen", is_frozen)?)?;
    system::write(file("cgroup.freeze"), 0)?;
    expect_still_held(&recording)?;
    release_and_expect_complete(recording)
}

/// Freezes and thaws every task as suspend does, but goes no further.
fn suspend_freezer(rig: &Rig) -> Result<()> {
    skip_unless(fs::exists("/sys/power/pm_test")?, "needs CONFIG_PM_DEBUG")?;
    let _settings = [
        Setting::new("/sys/power/pm_test", "freezer")?,
        Setting::new("/sys/power/sync_on_suspend", 0)?,
        Setting::new("/sys/module/suspend/parameters/pm_test_delay", 0)?,
    ];
    let recording = hold(rig, &attached(), &pinned(rig))?;
    system::write("/sys/power/state", "freeze")?;
    expect_still_held(&recording)?;
    release_and_expect_complete(recording)
}

fn only_traced_tasks(rig: &Rig) -> Result<()> {
    let _paranoia = allow_unprivileged_perf()?;
    let workload = pinned(rig);
    let perf = Perf {
        user: Some(NOBODY),
        ..Perf::default()
    };
    for forbidden in [
        Perf {
            attach: true,
            ..perf.clone()
        },
        perf.clone().options("-a"),
    ] {
        ensure!(
            forbidden.start(rig, &workload).is_err(),
            "perf lets anyone trace root's tasks"
        );
    }

    let recording = hold(rig, &perf, &workload)?;
    let bystander = workload.clone().with("--seed=2").run_untraced(rig)?;
    let took = Duration::from_nanos(bystander.walkers[0].elapsed_ns);
    expect_at_once("root's task on the same CPU finished", took)?;
    expect_still_held(&recording)?;
    release_and_expect_complete(recording)
}

fn never_real_time(rig: &Rig) -> Result<()> {
    let mut recording = attached().start(rig, &workload())?;
    let pid = recording.workload()?.pid().as_raw_nonzero().to_string();
    ensure!(
        Command::new("chrt")
            .args(["--fifo", "--pid", "1", &pid])
            .status()?
            .success(),
        "chrt failed"
    );
    recording.stop_reader()?;
    recording.open_gate()?;
    expect_at_once(
        "it finished",
        recording.watch.wait_for_round(workload().rounds)?,
    )?;
    recording.continue_reader()?;
    let outcome = recording.finish()?.check(&[])?;
    outcome.expect_flagged_loss()?;
    outcome.expect_some("throttle_escapes")?;
    outcome.expect_none("throttled_us")
}
