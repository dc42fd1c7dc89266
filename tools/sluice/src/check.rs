// SPDX-License-Identifier: GPL-2.0

//! `sluice check`: does Sluice work on this board?
//!
//! Each sink goes through [`trials`], which record a [`walk`] whose path is known. The recordings
//! are made here and not by perf, which takes seconds to start on a slow board.

mod bundle;
mod event;
mod fault;
mod interrupts;
mod judge;
mod rig;
mod text;
mod trials;
mod walk;
mod walker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::process::geteuid;
use rustix::thread::sched_getaffinity;
use serde::Serialize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use sluice_trace::opencsd::OpenCsd;

use crate::system::{self, Busy, Driver, Finding, Severity, Sink, Status, Sysfs, User};
pub use bundle::Bundle;
use rig::{Machine, Rig};
use trials::SinkCheck;

/// The sinks share this much time, and make their runs shorter to fit.
const AIM: Duration = Duration::from_secs(45);
/// This leaves time to decode the last recording within the minute.
const TIME_LIMIT: Duration = Duration::from_secs(52);

#[derive(Serialize)]
pub struct Check {
    pub pass: bool,
    pub sinks: Vec<SinkCheck>,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// The `perf record` line that suits the board, if any sink could be measured.
    pub command: Option<String>,
}

impl Check {
    pub fn run(sysfs: &Sysfs) -> Result<Self> {
        let start = Instant::now();
        let code = walk::code().context("the check runs on the arm64 board itself")?;
        ensure!(
            geteuid().is_root(),
            "the check needs root, to try each sink in each of its modes"
        );
        let _lock = system::lock()?;
        drop(OpenCsd::load()?);
        // The settings must be put back whatever ends the check.
        let is_interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            signal_hook::flag::register(signal, is_interrupted.clone())?;
        }
        let machine = Machine {
            sysfs,
            allowed: sched_getaffinity(None)?,
            is_interrupted: &is_interrupted,
            deadline: start + TIME_LIMIT,
            progress: ProgressBar::no_length()
                .with_style(ProgressStyle::with_template(
                    "Checking {msg:26} {wide_bar} {pos}/{len}",
                )?)
                .with_finish(ProgressFinish::AndClear),
        };
        machine.wait_until_idle();
        if let Some(activity) = sysfs.activity() {
            return Err(Busy(activity).into());
        }

        let Status {
            sinks,
            mut findings,
        } = Status::of(sysfs, &User::current());
        findings.retain(|finding| finding.severity != Severity::Note || finding.id == "old_perf");
        let own: Vec<_> = sinks
            .iter()
            .filter(|sink| sink.driver == Driver::Sluice)
            .collect();
        machine.progress.set_length(own.len() as u64);
        let mut check = Self {
            pass: false,
            sinks: Vec::new(),
            findings,
            command: None,
        };
        let routes = sysfs.routes();
        for (done, &sink) in own.iter().enumerate() {
            machine.progress.set_position(done as u64);
            let mut cpus = routes.cpus_reaching(&sink.name);
            // The TRBE of an offline CPU, or an ETR that only other kinds of source feed.
            if cpus.is_empty() {
                continue;
            }
            cpus.retain(|&cpu| machine.allowed.is_set(cpu as usize));
            if cpus.is_empty() {
                let cause = "not checked, since this process may use none of its CPUs";
                let cure = "run the check with no taskset or cpuset";
                check.add(&sink.name, ("left_out", Severity::Note), cause, cure);
                continue;
            }
            let share = AIM.saturating_sub(start.elapsed()) / (own.len() - done) as u32;
            let has_time = || Instant::now() < machine.deadline;
            let outcome =
                has_time().then(|| trials::run(Rig::new(&machine, sink, cpus), code, share));
            ensure!(!is_interrupted.load(Ordering::Relaxed), "interrupted");
            match outcome.filter(|outcome| outcome.is_ok() || has_time()) {
                Some(outcome) => check.add_sink(&sink.name, outcome),
                None => check.add_unfinished(sink),
            }
        }
        machine.wait_until_idle();
        check.conclude();
        Ok(check)
    }

    /// Sinks with the same cause share a finding, since there may be one for each CPU.
    fn add(
        &mut self,
        sink: &str,
        (id, severity): (&'static str, Severity),
        cause: &str,
        cure: &str,
    ) {
        let cause = format!(": {cause}");
        let mut earlier = self.findings.iter_mut();
        match earlier.find(|finding| finding.id == id && finding.cause.ends_with(&cause)) {
            Some(same) => same
                .cause
                .insert_str(same.cause.len() - cause.len(), &format!(", {sink}")),
            None => self.findings.push(Finding {
                id,
                severity,
                cause: format!("{sink}{cause}"),
                cure: cure.into(),
            }),
        }
    }

    fn add_unfinished(&mut self, sink: &Sink) {
        // Each CPU's TRBE is like the last, and a server can have hundreds.
        let is_like_another = !sink.is_etr()
            && self
                .sinks
                .iter()
                .any(|other| other.name.starts_with("trbe"));
        let severity = if is_like_another {
            Severity::Note
        } else {
            Severity::Degrades
        };
        let cure = "check it alone, with taskset and its CPUs";
        self.add(
            &sink.name,
            ("out_of_time", severity),
            "not checked, since the time was up",
            cure,
        );
    }

    fn add_sink(&mut self, name: &str, outcome: Result<SinkCheck>) {
        let sink = match outcome {
            Ok(sink) => sink,
            Err(error) => {
                let cure = "dmesg gives the cause and the cure of a refusal";
                return self.add(
                    name,
                    ("cannot_record", Severity::Stops),
                    &format!("{error:#}"),
                    cure,
                );
            }
        };
        for fault in &sink.faults {
            let (id, cause, cure) = fault.describe();
            self.add(name, (id, Severity::Degrades), cause, cure);
        }
        if sink.settings.contains_key("max_rate_mbps") {
            let cause = "it can receive trace faster than its timer is paced for";
            self.add(
                name,
                ("max_rate", Severity::Note),
                cause,
                "raise its flow/max_rate_mbps",
            );
        }
        let measures = sink.measures.as_ref();
        if measures.is_some_and(|measures| measures.default_timestamps_overflow) {
            let cause = "perf's default timestamps overflow the trace units, which loses trace";
            self.add(
                name,
                ("timestamps_overflow", Severity::Note),
                cause,
                "ask for fewer, with the event's timestamp term",
            );
        }
        self.sinks.push(sink);
    }

    fn conclude(&mut self) {
        self.findings.sort_by_key(|finding| finding.severity);
        let only_notes = self
            .findings
            .iter()
            .all(|finding| finding.severity == Severity::Note);
        self.pass = only_notes && !self.sinks.is_empty();
        let measures = self.sinks.iter().filter_map(|sink| sink.measures.as_ref());
        // A larger value asks for fewer timestamps, and 0 for none.
        let fewest = measures
            .map(|each| each.timestamp)
            .max_by_key(|value| value.wrapping_sub(1));
        let has_old_perf = self.findings.iter().any(|finding| finding.id == "old_perf");
        self.command = fewest.map(|value| match value {
            // Without timestamps, only a program on one CPU decodes in order.
            0 => "taskset -c 0 perf record -e cs_etm/timestamp=0/u -- PROGRAM".into(),
            _ if has_old_perf => format!(
                "perf record -e cs_etm/{}/u -- PROGRAM",
                system::terms_for_old_perf(value)
            ),
            1 => "perf record -e cs_etm//u -- PROGRAM".into(),
            _ => format!("perf record -e cs_etm/timestamp={value}/u -- PROGRAM"),
        });
    }
}
