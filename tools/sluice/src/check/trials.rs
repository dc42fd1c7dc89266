// SPDX-License-Identifier: GPL-2.0

//! Takes one sink through the trials, and measures it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;

use super::event::Record;
use super::fault::{diagnose, Evidence, Fault, Stage};
use super::judge::{self, Match};
use super::rig::{Plan, Recording, Rig};
use super::walk::Walk;

/// perf's defaults, for other users and for root.
const SMALL_RING: usize = 128 << 10;
const LARGE_RING: usize = 4 << 20;
/// At four bytes a step, about 16 KiB of trace.
const SHORT_WALK: u64 = 4_000;
/// The fewest, so that each of an ETR's two buffers is used twice. Each CPU gets one at least.
const SHORT_RUNS: usize = 4;
/// How many small rings a long run fills: the most, if there is time to decode that.
const RINGS_FILLED: RangeInclusive<u64> = 4..=8;
const MOST_CPUS: usize = 8;
/// Values of the `timestamp` term, of which the first is perf's default. 0 asks for none.
const TIMESTAMPS: [u64; 2] = [1, 12];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Pass,
    Fail,
    /// An earlier trial has failed, or the sink does not work that way here.
    Untried,
}

#[derive(Debug, Serialize)]
pub struct Measures {
    /// The time of the walk with a ring of 4 MiB, over its time untraced.
    pub slowdown: f64,
    /// Those that tracing adds on its CPU meanwhile.
    pub interrupts_per_second: u64,
    /// From one CPU.
    pub peak_rate_mbps: u64,
    pub default_timestamps_overflow: bool,
    /// A value of the `timestamp` term with which no source overflows.
    pub timestamp: u64,
}

#[derive(Debug, Serialize)]
pub struct SinkCheck {
    pub name: String,
    pub mode: Option<String>,
    pub pass: bool,
    pub assumptions: BTreeMap<&'static str, Outcome>,
    /// How much trace was compared with the walk, and found exact.
    pub exact_bytes: u64,
    pub measures: Option<Measures>,
    /// The settings under `flow/` that should change.
    pub settings: BTreeMap<&'static str, u64>,
    #[serde(skip)]
    pub faults: Vec<Fault>,
}

struct Trials<'a> {
    rig: Rig<'a>,
    code: &'static [u8],
    seed: u64,
    /// How long one long run may take to decode, and how long the exact trace has taken.
    allowance: Duration,
    decoding: Duration,
    result: SinkCheck,
}

/// `code` is that of the walk. It aims to take no longer than `time`.
pub fn run(rig: Rig<'_>, code: &'static [u8], time: Duration) -> Result<SinkCheck> {
    let stages = [
        Stage::OneRecord,
        Stage::Timer,
        Stage::Watermark,
        Stage::TwoCpus,
    ];
    let assumptions = stages
        .iter()
        .flat_map(|stage| stage.assumptions(rig.sink.is_etr()));
    let result = SinkCheck {
        name: rig.sink.name.clone(),
        mode: rig.sink.mode.clone(),
        pass: false,
        assumptions: assumptions.map(|&id| (id, Outcome::Untried)).collect(),
        exact_bytes: 0,
        measures: None,
        settings: BTreeMap::new(),
        faults: Vec::new(),
    };
    let mut trials = Trials {
        rig,
        code,
        seed: 0,
        allowance: time / 5,
        decoding: Duration::ZERO,
        result,
    };
    trials.all()?;
    trials.result.pass = trials.result.faults.is_empty();
    Ok(trials.result)
}

fn seconds(recording: &Recording) -> Result<f64> {
    let elapsed = recording.elapsed.as_ref().map(Duration::as_secs_f64);
    elapsed.context("the traced program did not end")
}

impl Trials<'_> {
    fn all(&mut self) -> Result<()> {
        let has_watermark = self.rig.sink.mode.as_deref() != Some("timer");
        self.advise("throttle", 1)?;
        self.advise("drain_period_us", 0)?;
        self.rig.set("force_timer", 1)?;
        if !self.stage(Stage::OneRecord)? {
            return Ok(());
        }
        let peak_rate_mbps = self.peak_rate()?;
        if !self.stage(Stage::Timer)? {
            return Ok(());
        }
        if has_watermark {
            self.rig.set("force_timer", 0)?;
            if !self.stage(Stage::Watermark)? {
                self.advise("force_timer", 1)?;
            }
        }
        if self.rig.cpus.len() > 1 && !self.stage(Stage::TwoCpus)? {
            return Ok(());
        }
        self.result.measures = Some(self.measure(peak_rate_mbps)?);
        Ok(())
    }

    fn show(&self, step: &str) {
        let message = format!("{}: {step}", self.result.name);
        self.rig.machine().progress.set_message(message);
    }

    /// Uses a setting from here on, and tells the user to.
    fn advise(&mut self, name: &'static str, value: u64) -> Result<()> {
        if self.rig.sink.flow.get(name) != Some(&value) {
            self.result.settings.insert(name, value);
        }
        self.rig.set(name, value)
    }

    /// No two walks are alike, so that no stale trace can pass for new.
    fn plan(&mut self, cpus: usize, steps: u64, ring_size: usize) -> Plan {
        let walk = |_| {
            self.seed += 1;
            Walk {
                steps,
                seed: (u64::from(std::process::id()) << 32) | self.seed,
                is_dense: false,
            }
        };
        Plan {
            first_cpu: 0,
            walks: (0..cpus).map(walk).collect(),
            ring_size: Some(ring_size),
            timestamp: 0,
            keeps_trace: true,
            counts_interrupts: false,
        }
    }

    /// Returns whether it showed no fault.
    fn stage(&mut self, stage: Stage) -> Result<bool> {
        self.show(match stage {
            Stage::OneRecord => "short runs",
            Stage::Timer => "the timer",
            Stage::Watermark => "the interrupt",
            Stage::TwoCpus => "two CPUs",
        });
        let fault = match stage {
            Stage::OneRecord => self.short_runs()?,
            _ => self.long_run(stage)?,
        };
        // A bus that cannot carry two such walks is no fault of the sink's.
        if (stage, fault) == (Stage::TwoCpus, Some(Fault::SourceOverflow)) {
            return Ok(true);
        }
        let assumptions = &mut self.result.assumptions;
        let Some(fault) = fault else {
            let passed = stage.assumptions(self.rig.sink.is_etr());
            assumptions.extend(passed.iter().map(|&id| (id, Outcome::Pass)));
            return Ok(true);
        };
        if let Some(outcome) = assumptions.get_mut(fault.describe().0) {
            *outcome = Outcome::Fail;
        }
        self.result.faults.push(fault);
        Ok(false)
    }

    fn short_runs(&mut self) -> Result<Option<Fault>> {
        let mut ends_early = None;
        let cpus = self.rig.cpus.len();
        for run in 0..SHORT_RUNS.max(cpus) {
            // Each ends at another place in a cache line.
            let mut plan = self.plan(1, SHORT_WALK + 4 * run as u64, LARGE_RING);
            plan.first_cpu = run % cpus;
            match diagnose(Stage::OneRecord, &self.evidence(&plan)?) {
                // Damage near the end looks the same, but would show elsewhere in another run.
                fault @ Some(Fault::FlushShort) => ends_early = fault,
                fault @ Some(_) => return Ok(fault),
                None => {}
            }
        }
        Ok(ends_early)
    }

    fn long_run(&mut self, stage: Stage) -> Result<Option<Fault>> {
        let cpus = if stage == Stage::TwoCpus { 2 } else { 1 };
        let speed = self.result.exact_bytes as f64 / self.decoding.as_secs_f64();
        let ring = SMALL_RING.max(self.rig.sink.min_ring().unwrap_or(0) as usize);
        let rings = (speed * self.allowance.as_secs_f64()) as u64 / ring as u64;
        let rings = rings.clamp(*RINGS_FILLED.start(), *RINGS_FILLED.end());
        let steps = rings * (ring / 4 / cpus) as u64;
        let mut attempt = || {
            let mut plan = self.plan(cpus, steps, ring);
            plan.counts_interrupts = stage == Stage::Watermark;
            self.evidence(&plan)
        };
        let mut evidence = attempt()?;
        // Other work can make an interrupt late once. The user is told of that, so it is no fault.
        if evidence.is_flagged && evidence.bus_errors + evidence.flush_timeouts == 0 {
            evidence = attempt()?;
        }
        Ok(diagnose(stage, &evidence))
    }

    fn evidence(&mut self, plan: &Plan) -> Result<Evidence> {
        let recording = self.rig.record(plan)?;
        let (records, stat) = (&recording.records, |name| {
            recording.stats.get(name).copied()
        });
        let mut evidence = Evidence {
            is_etr: self.rig.sink.is_etr(),
            has_stalled: recording.elapsed.is_none(),
            records: records.len() as u64,
            bytes: recording.bytes(),
            is_flagged: records.iter().any(Record::is_flagged),
            bus_errors: stat("bus_errors").unwrap_or(0),
            flush_timeouts: stat("flush_timeouts").unwrap_or(0),
            sink_interrupts: recording.interrupts.of_sinks,
            ..Evidence::default()
        };
        let start = Instant::now();
        for (&walk, unit) in plan.walks.iter().zip(&recording.units) {
            let path = unit.map(|unit| judge::compare(records, unit, walk, self.code));
            let path = path.transpose()?.unwrap_or(Match::Differs);
            evidence.path = evidence.path.max(path);
        }
        if evidence.path == Match::Exact {
            self.result.exact_bytes += evidence.bytes;
            self.decoding += start.elapsed();
        } else {
            let counts = judge::count(records, &recording.units)?;
            evidence.overflows = counts.overflows;
            evidence.bad_packets = counts.bad_packets;
            evidence.skipped_bytes = counts.skipped_bytes;
        }
        Ok(evidence)
    }

    /// Measures it with the densest walk and the most timestamps, and paces the timer for it.
    fn peak_rate(&mut self) -> Result<u64> {
        let mut plan = self.plan(1, 50_000, LARGE_RING);
        (plan.walks[0].is_dense, plan.timestamp, plan.keeps_trace) = (true, TIMESTAMPS[0], false);
        let recording = self.rig.record(&plan)?;
        let peak = (recording.bytes() as f64 / seconds(&recording)? / 1e6) as u64;
        // A burst can pass the rate of the bus by a little.
        if Some(&(peak * 9 / 10)) > self.rig.sink.flow.get("max_rate_mbps") {
            self.advise(
                "max_rate_mbps",
                (peak * 5 / 4).next_multiple_of(100).min(100_000),
            )?;
        }
        Ok(peak)
    }

    fn overflows(&mut self, (cpus, is_dense): (usize, bool), timestamp: u64) -> Result<bool> {
        let mut plan = self.plan(cpus, 4 * SHORT_WALK, LARGE_RING);
        plan.timestamp = timestamp;
        plan.walks
            .iter_mut()
            .for_each(|walk| walk.is_dense = is_dense);
        let recording = self.rig.record(&plan)?;
        Ok(judge::count(&recording.records, &recording.units)?.overflows > 0)
    }

    /// Returns the most timestamps that fit beside the heaviest load that fits without any.
    fn fitting_timestamp(&mut self) -> Result<u64> {
        let mut cpus = self.rig.cpus.len().min(MOST_CPUS);
        while cpus > 0 && self.overflows((cpus, true), 0)? {
            cpus /= 2;
        }
        let load = (cpus.max(1), cpus > 0);
        let largest = self.rig.machine().pmu().largest("timestamp")?;
        for value in TIMESTAMPS.into_iter().filter(|&value| value <= largest) {
            if !self.overflows(load, value)? {
                return Ok(value);
            }
        }
        Ok(0)
    }

    fn measure(&mut self, peak_rate_mbps: u64) -> Result<Measures> {
        self.show("measuring");
        let timestamp = self.fitting_timestamp()?;

        // Twice the ring.
        let mut plan = self.plan(1, 2 * LARGE_RING as u64 / 4, LARGE_RING);
        (plan.timestamp, plan.keeps_trace, plan.counts_interrupts) = (timestamp, false, true);
        let traced = self.rig.record(&plan)?;
        plan.ring_size = None;
        let untraced = self.rig.record(&plan)?;
        let added = (traced.interrupts - untraced.interrupts).on_cpu;
        Ok(Measures {
            slowdown: (seconds(&traced)? / seconds(&untraced)? * 100.0).round() / 100.0,
            interrupts_per_second: (added as f64 / seconds(&traced)?) as u64,
            peak_rate_mbps,
            default_timestamps_overflow: timestamp != TIMESTAMPS[0],
            timestamp,
        })
    }
}
