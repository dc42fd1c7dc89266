// SPDX-License-Identifier: GPL-2.0

//! What would stop or degrade a recording on this machine, and the cure.

use std::collections::BTreeSet;
use std::process::Command;

use rustix::thread::{capabilities, CapabilitySet};
use serde::Serialize;

use super::sysfs::{Sysfs, DEVICES};
use super::{Sink, SLUICE};
use Severity::{Degrades, Note, Stops};

const PMU: &str = "sys/bus/event_source/devices/cs_etm";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Stops,
    Degrades,
    Note,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// For programs. The wording of the cause and the cure may change.
    pub id: &'static str,
    pub severity: Severity,
    pub cause: String,
    pub cure: String,
}

/// Whoever would record.
pub struct User {
    pub is_privileged: bool,
    /// What the `perf` on their PATH says of its build, if there is one.
    pub perf_features: Option<String>,
}

impl User {
    pub fn current() -> Self {
        let enough = CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN;
        let perf = Command::new("perf")
            .args(["version", "--build-options"])
            .output();
        let perf = perf.ok().filter(|output| output.status.success());
        Self {
            is_privileged: capabilities(None).is_ok_and(|sets| sets.effective.intersects(enough)),
            perf_features: perf.map(|output| String::from_utf8_lossy(&output.stdout).into()),
        }
    }
}

struct Survey<'a> {
    sysfs: &'a Sysfs,
    sinks: &'a [Sink],
    found: Vec<Finding>,
}

pub fn all(sysfs: &Sysfs, sinks: &[Sink], user: &User) -> Vec<Finding> {
    let mut survey = Survey {
        sysfs,
        sinks,
        found: Vec::new(),
    };
    if sysfs.has(DEVICES) {
        survey.paths();
        survey.drivers();
        survey.settings();
        survey.history();
        survey.kernel();
    } else {
        survey.add(
            ("no_coresight", Stops),
            "the kernel shows no CoreSight bus",
            "modprobe coresight; it needs an Arm machine, and a kernel with CONFIG_CORESIGHT",
        );
    }
    survey.user(user);
    survey.found.sort_by_key(|finding| finding.severity);
    survey.found
}

impl Survey<'_> {
    fn add(&mut self, (id, severity): (&'static str, Severity), cause: &str, cure: &str) {
        self.found.push(Finding {
            id,
            severity,
            cause: cause.into(),
            cure: cure.into(),
        });
    }

    /// One finding for all the sinks that `have` the cause, since there may be one for each CPU.
    fn add_for(
        &mut self,
        kind: (&'static str, Severity),
        have: impl Fn(&Sink) -> bool,
        cause: &str,
        cure: &str,
    ) {
        let sinks = self.sinks.iter().filter(|sink| have(sink));
        let names: Vec<_> = sinks.map(|sink| sink.name.as_str()).collect();
        if !names.is_empty() {
            self.add(kind, &format!("{}: {cause}", names.join(", ")), cure);
        }
    }

    /// The sinks to which the trace of `source` can flow.
    fn reached(&self, cpu: &str, source: String) -> Vec<&Sink> {
        let mut seen = BTreeSet::from([cpu.replace("cpu", "trbe")]);
        let mut next = vec![source];
        while let Some(device) = next.pop() {
            let connections = format!("{DEVICES}/{device}/connections");
            if seen.insert(device) {
                let ports = self.sysfs.list(&connections).into_iter();
                let outputs = ports.filter(|port| port.starts_with("out:"));
                next.extend(
                    outputs.filter_map(|port| self.sysfs.target(format!("{connections}/{port}"))),
                );
            }
        }
        self.sinks
            .iter()
            .filter(|sink| seen.contains(&sink.name))
            .collect()
    }

    fn paths(&mut self) {
        let mut cpus = self.sysfs.list("sys/devices/system/cpu");
        cpus.retain(|name| {
            let online = self
                .sysfs
                .read(format!("sys/devices/system/cpu/{name}/online"));
            let number = name
                .strip_prefix("cpu")
                .and_then(|number| number.parse::<u32>().ok());
            number.is_some() && online.as_deref() != Some("0")
        });
        let (mut sourceless, mut sinkless, mut small) = (vec![], vec![], vec![]);
        for cpu in &cpus {
            let source = self.sysfs.target(format!("{PMU}/{cpu}"));
            match source.map(|source| self.reached(cpu, source)) {
                None => sourceless.push(cpu.as_str()),
                Some(sinks) if sinks.is_empty() => sinkless.push(cpu.as_str()),
                Some(sinks) if sinks.iter().all(|sink| sink.stock_module().is_none()) => {
                    small.push(cpu.as_str())
                }
                Some(_) => {}
            }
        }
        let none_works = sourceless.len() + sinkless.len() == cpus.len();
        let severity = if none_works { Stops } else { Degrades };
        let load =
            "modprobe -a coresight-sluice coresight-tmc coresight-funnel coresight-replicator";
        for (kind, cpus, cause, cure) in [
            (
                ("no_source", severity),
                sourceless,
                "no trace unit has a driver",
                "modprobe coresight-etm4x; firmware must describe the trace units".into(),
            ),
            (
                ("no_sink", severity),
                sinkless,
                "the trace reaches no sink",
                format!("{load}; a TRBE also needs firmware that allows it, and kpti=off"),
            ),
            (
                ("small_sink", Degrades),
                small,
                "the trace reaches no ETR or TRBE, only sinks that Sluice does not drive",
                format!("{load}; firmware must describe the ETR"),
            ),
        ] {
            if !cpus.is_empty() {
                self.add(kind, &format!("{}: {cause}", cpus.join(", ")), &cure);
            }
        }
    }

    fn drivers(&mut self) {
        let sysfs = self.sysfs;
        let is_module = |sink: &Sink| {
            sink.stock_module()
                .is_some_and(|module| sysfs.is_loaded(module))
        };
        let cause = "the stock driver loses trace when its buffer fills";
        self.add_for(
            ("stock_driver", Degrades),
            |sink| sink.is_missed() && is_module(sink),
            cause,
            match sysfs.is_loaded(SLUICE) {
                true => "sluice attach; if Sluice declines a sink, dmesg says why",
                false => "sluice attach",
            },
        );
        self.add_for(
            ("stock_built_in", Degrades),
            |sink| sink.is_missed() && !is_module(sink),
            &format!("{cause}, and it is built into the kernel"),
            "build the kernel with CORESIGHT_LINK_AND_SINK_TMC and CORESIGHT_TRBE as modules",
        );
        self.add_for(
            ("stock_only", Degrades),
            |sink| sink.is_declined,
            &format!("{cause}, and Sluice drives no ETR with a CATU or with reserved memory"),
            "use a ring larger than the run, or remove those from the firmware's description",
        );
        if let Some(activity) = sysfs.activity() {
            let has_trbe = self.sinks.iter().any(|sink| sink.name.starts_with("trbe"));
            self.add(
                ("busy", if has_trbe { Note } else { Stops }),
                &format!(
                    "a recording is active ({activity}), and a shared sink serves one at a time"
                ),
                "wait for it, or end it",
            );
        }
    }

    fn settings(&mut self) {
        let is_timed = |sink: &Sink| sink.mode.as_deref() == Some("timer");
        self.add_for(
            ("throttle_off", Degrades),
            |sink| sink.flow.get("throttle") == Some(&0),
            "the throttle is off, so trace is lost whenever perf falls behind",
            &format!("write 1 to /{DEVICES}/SINK/flow/throttle"),
        );
        self.add_for(
            ("fixed_period", Degrades),
            |sink| is_timed(sink) && sink.flow.get("drain_period_us") > Some(&0),
            "only a timer drains it, and a burst can outrun the period that is set",
            &format!("write 0 to /{DEVICES}/SINK/flow/drain_period_us"),
        );
        self.add_for(
            ("timer_mode", Note),
            is_timed,
            "only a timer drains it, which interrupts the program more often; dmesg says why",
            "for an ETR, describe its interrupt: see Documentation/boards.md",
        );
    }

    /// What went wrong in earlier recordings is likely to again.
    fn history(&mut self) {
        for (counter, cause, cure) in [
            (
                "lost_bytes",
                "trace has been lost to a full ring",
                "use larger rings, as with -m,64M, and record tasks rather than CPUs",
            ),
            (
                "throttle_timeouts",
                "a reader has stalled for longer than tasks are held",
                "record to a faster disk, or raise flow/throttle_timeout_ms",
            ),
            (
                "throttle_escapes",
                "a task that outran its ring could not be held",
                "use larger rings for real-time tasks and for a process that traces itself",
            ),
            (
                "diversions",
                "an ETF on the way to it has been in use as a sink, and kept the trace",
                "use no ETF as a sink during a recording",
            ),
            (
                "wraps",
                "its buffer has filled before it was drained",
                "raise flow/max_rate_mbps, or find what keeps interrupts off",
            ),
            (
                "forced_switches",
                "a CPU has been too late to pause its trace",
                "find what keeps interrupts off",
            ),
            (
                "perf_throttles",
                "perf has stopped the trace because an event in its group sampled too often",
                "lengthen that event's period, or raise kernel.perf_event_max_sample_rate",
            ),
            (
                "flush_timeouts",
                "a flush has timed out",
                "check that every device on the path is powered and clocked",
            ),
            (
                "bus_errors",
                "a write to memory has failed",
                "check its IOMMU and dma-ranges in the firmware's description",
            ),
        ] {
            let have = |sink: &Sink| sink.stats.get(counter) > Some(&0);
            self.add_for((counter, Note), have, cause, cure);
        }
    }

    fn kernel(&mut self) {
        let release = self
            .sysfs
            .read("proc/sys/kernel/osrelease")
            .unwrap_or_default();
        let config = self.sysfs.read(format!("boot/config-{release}"));
        if config.is_some_and(|config| !config.contains("CONFIG_PID_IN_CONTEXTIDR=y")) {
            self.add(
                ("no_context_id", Degrades),
                "the kernel puts no thread IDs in the trace, so a decode cannot tell threads apart",
                "build it with CONFIG_PID_IN_CONTEXTIDR",
            );
        }
    }

    fn user(&mut self, user: &User) {
        let decodes = |line: &str| line.contains("libopencsd") && line.contains("[ on");
        match &user.perf_features {
            None => self.add(
                ("no_perf", Stops),
                "there is no working perf on the PATH",
                "install it; Debian calls it linux-perf",
            ),
            Some(features) if !features.lines().any(decodes) => self.add(
                ("no_decoder", Note),
                "this perf can record trace, but not decode it",
                "decode elsewhere, or build perf with CORESIGHT=1",
            ),
            Some(_) => {}
        }
        let paranoid = self.sysfs.read("proc/sys/kernel/perf_event_paranoid");
        // Only the kernels of some distributions have levels above 2.
        if !user.is_privileged && paranoid.and_then(|level| level.parse().ok()) > Some(2) {
            self.add(
                ("paranoid", Stops),
                "kernel.perf_event_paranoid denies perf to this user",
                "record as root, or sysctl kernel.perf_event_paranoid=2",
            );
        }
    }
}
