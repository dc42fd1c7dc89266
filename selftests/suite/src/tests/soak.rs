// SPDX-License-Identifier: GPL-2.0

//! Random recordings and life-cycle events for a given time, on a board with any faults.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use fastrand::Rng;

use super::command::command;
use super::lifecycle::{kill_perf_after, tear_down, unload_behind_reader, TEARDOWN};
use super::untrusted::thrash_tail;
use super::Test;
use crate::disturb::{self, Meddler};
use crate::footprint::Footprint;
use crate::ktap::{need, note};
use crate::record::{Perf, Reader};
use crate::rig::Rig;
use crate::traced::{expect_idle, Traced};
use crate::workload::Workload;
use crate::writers::Writers;
use crate::{KIB, MIB};

/// Kernel memory that may come and go by itself. One leaked trace buffer or ring an episode, or a
/// leaked stock of files, is soon more.
const MEMORY_NOISE: u64 = 4 * MIB;

/// The kernel's caches grow by more than the noise in the first episodes, however long those take.
const WARM_UP_EPISODES: u32 = 24;

/// How long a recording of kernel code is disturbed. Each disturbance is traced too, and on a slow
/// host that alone can take all the room that perf frees, so that no user code runs.
const KERNEL_DISTURBANCE: Duration = Duration::from_secs(10);

const PROMISED: &str = "recordings that should be complete";
const FLAWLESS: &str = "flawless ones among them";

pub fn tests() -> Vec<Test> {
    vec![Test::new("soak", soak)]
}

struct Soak<'a> {
    rig: &'a Rig<'a>,
    random: Rng,
    /// How often each thing has happened.
    tally: BTreeMap<&'static str, u64>,
}

impl Soak<'_> {
    fn count(&mut self, what: &'static str, times: u64) {
        *self.tally.entry(what).or_default() += times;
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn episode(&mut self) -> Result<()> {
        let rig = self.rig;
        match self.random.u32(..12) {
            0 => {
                self.count("kills", 1);
                kill_perf_after(rig, Duration::from_micros(1 << self.random.u32(..18)))
            }
            1 => {
                self.count("teardowns", 1);
                let mut order = TEARDOWN;
                self.random.shuffle(&mut order);
                tear_down(rig, &order, self.random.bool())
            }
            2 => {
                self.count("wild tails", 1);
                let mut traced = Traced::start(rig, 64 * KIB)?;
                thrash_tail(&mut traced.events, &mut self.random, 64 * KIB, 50)?;
                traced.consume(64 * KIB)
            }
            3 => {
                self.count("reloads", 1);
                unload_behind_reader(rig)
            }
            _ => self.record(),
        }
    }

    fn record(&mut self) -> Result<()> {
        let rig = self.rig;
        let target = self.pick(&["", "", "", "-a"]);
        let perf = Perf {
            // One trace of a slow kernel can take minutes, which leaves no time for other episodes.
            kernel: self.random.u32(..4) == 0 && !rig.options.slow_kernel,
            attach: target.is_empty() && self.random.bool(),
            // Only tasks are held for a data ring.
            data_ring: self
                .pick(&[None, Some(64 * KIB)])
                .filter(|_| target.is_empty()),
            ..Perf::with_ring(self.pick(&[64, 128, 512, 4096]) * KIB).options(target)
        };
        let disturbance = self.pick(&[
            "none",
            "slow reader",
            "hotplug",
            "suspend",
            "settings",
            "stop",
        ]);
        let mut workload = Workload::of(self.random.u64(64..1024) * KIB)
            .walkers(self.random.u64(1..=6))
            .rounds(self.random.u64(1..=16))
            .with(format!("--seed={}", self.random.u32(..)))
            .with(format!("--sleep-us={}", self.pick(&[0, 100, 5000])));
        let writer_count = self.pick(&[0, 0, 64]);
        let writers = Writers::new(rig, writer_count)?;
        workload = workload.with(&writers.options);
        let spare = rig.last_cpu();
        workload = match disturbance {
            // A CPU's own event ends with it, and a walker cannot move to one that is away.
            "hotplug" if target == "-a" => workload.on(&rig.cpus[..rig.cpus.len() - 1]),
            "hotplug" => workload,
            _ => workload.with(self.pick(&["--migrate", "--spread", "--ping-pong", "--far"])),
        };
        note(format!(
            "{disturbance}: {:?} {:?}",
            perf.command(rig, "FILE".as_ref())?.get_args(),
            workload.prepare(rig).0
        ));

        let recording = perf.start(rig, &workload)?;
        let limit = perf.kernel.then_some(KERNEL_DISTURBANCE);
        let times = match disturbance {
            "hotplug" => disturb::up_to(limit, &recording, || disturb::replug(spare))?,
            "suspend" => disturb::up_to(limit, &recording, || disturb::suspend("freezer"))?,
            "settings" => {
                let meddler = Meddler::new(rig, Meddler::ANY)?;
                disturb::up_to(limit, &recording, || meddler.meddle(&mut self.random))?
            }
            "stop" => disturb::up_to(limit, &recording, || {
                writers.wake(writer_count)?;
                recording.stop_and_continue()
            })?,
            "slow reader" => recording.run_with(Reader::SLOW).map(|()| 1)?,
            _ => recording.open_gate().map(|()| 1)?,
        };
        self.count(disturbance, times.into());
        let finished = recording.finish()?;
        // With any driver, perf cannot read a file whose header it wrote while a CPU came or went.
        if disturbance == "hotplug" && has_torn_header(&finished.data)? {
            self.count("torn headers", 1);
            return Ok(());
        }
        let mut outcome = finished.check(&[])?;
        if disturbance == "stop" {
            outcome.manifest.signals = 0;
            outcome.manifest.interruptions = 0;
        }
        outcome.expect_honest()?;
        self.count("recordings", 1);
        // Otherwise only flags are promised.
        let faults = outcome.stats.get("bus_errors")? + outcome.stats.get("flush_timeouts")?;
        if target.is_empty() && !perf.kernel && disturbance != "settings" && faults == 0 {
            self.count(PROMISED, 1);
            self.count(FLAWLESS, outcome.report.is_flawless().into());
            match &rig.allowance {
                Some(_) if outcome.report.is_flawless() => {}
                Some(allowance) => {
                    let share = outcome.report.decoded.share();
                    // One gap can be much of a short run, so the usual floor is too high.
                    ensure!(share >= 0.25, "too little is decoded: {share}");
                    allowance.note(share);
                }
                None => outcome.expect_complete()?,
            }
        }
        self.count("flagged records", outcome.report.records.flagged);
        self.count("bytes checked", outcome.report.records.bytes);
        for counter in [
            "bus_errors",
            "flush_timeouts",
            "forced_switches",
            "throttles",
        ] {
            self.count(counter, outcome.stats.get(counter)?);
        }
        Ok(())
    }

    /// Removes what an episode that passed has written.
    fn tidy(&self) -> Result<()> {
        for directory in [Some(self.rig.scratch()), self.rig.options.keep.as_deref()] {
            for file in directory.iter().flat_map(fs::read_dir).flatten() {
                let file = file?;
                if file.file_name().to_string_lossy().starts_with("soak.") {
                    fs::remove_file(file.path())?;
                }
            }
        }
        Ok(())
    }
}

fn has_torn_header(data: &Path) -> Result<bool> {
    let report = command()?.args(["report", "--json"]).arg(data).output()?;
    Ok(String::from_utf8(report.stdout)?.contains(r#""id":"torn_header""#))
}

fn soak(rig: &Rig) -> Result<()> {
    let length = Duration::from_secs(60 * need(&rig.options.minutes, "--minutes")?);
    rig.need_cpus(2)?;
    let mut soak = Soak {
        rig,
        random: Rng::with_seed(rig.options.seed),
        tally: BTreeMap::new(),
    };
    let (start, mut episodes, mut warmed_up) = (Instant::now(), 0, None);
    while start.elapsed() < length || episodes < 2 * WARM_UP_EPISODES {
        episodes += 1;
        soak.episode()
            .and_then(|()| expect_idle())
            .with_context(|| format!("episode {episodes} of seed {}", rig.options.seed))?;
        soak.tidy()?;
        if warmed_up.is_none() && episodes >= WARM_UP_EPISODES && start.elapsed() > length / 5 {
            warmed_up = Some(Footprint::measure()?);
        }
    }
    let (before, after) = (warmed_up.context("no episode ran")?, Footprint::measure()?);
    note(format!("{episodes} episodes: {:?}", soak.tally));
    note(after.change_since(&before));
    ensure!(
        soak.tally.get("bytes checked") > Some(&0),
        "nothing was recorded"
    );
    ensure!(after.growth_since(&before) < MEMORY_NOISE, "that is a leak");
    let [promised, flawless] = [PROMISED, FLAWLESS].map(|what| *soak.tally.get(what).unwrap_or(&0));
    ensure!(
        2 * flawless > promised,
        "too few recordings are flawless: {flawless} of {promised}"
    );
    Ok(())
}
