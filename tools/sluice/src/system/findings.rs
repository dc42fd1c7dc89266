// SPDX-License-Identifier: GPL-2.0

//! What would stop or degrade a recording on this machine, and the cure.

use std::fmt::{self, Display};
use std::process::Command;

use rustix::thread::{capabilities, CapabilitySet};
use serde::Serialize;

use super::sysfs::{Sysfs, DEVICES, PMU};
use super::{Sink, SLUICE};
use Severity::{Degrades, Note, Stops};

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

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = match self.severity {
            Stops => "Stops a recording",
            Degrades => "Degrades a recording",
            Note => "Note",
        };
        writeln!(f, "{effect}: {}.\n  Cure: {}.", self.cause, self.cure)
    }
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

/// Linux 7.0 moved the `timestamp` term, and an older perf still looks at its old bit. The kernel
/// takes both. A `config` term makes perf leave out its defaults, so these have those too.
pub fn terms_for_old_perf(timestamp: u64) -> String {
    format!("config=0x10000000,timestamp={timestamp},contextid")
}

/// The size of perf's AUX ring for a user who gives none.
const UNPRIVILEGED_RING: u64 = 128 << 10;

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

fn how_to_get_module(sysfs: &Sysfs) -> String {
    let release = sysfs.release();
    if !sysfs.has("var/lib/dkms/coresight-sluice") {
        return "in Sluice's source, run make and sudo make install; the DKMS package of make deb \
                does that for each new kernel"
            .into();
    }
    let series: Vec<_> = release.split(['.', '-', '+']).take(2).collect();
    format!(
        "install linux-headers-{release} and the same version of linux-source-{}, and run sudo dkms \
         autoinstall",
        series.join(".")
    )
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

    fn paths(&mut self) {
        let cpus = self.sysfs.routes().0;
        let (mut sourceless, mut sinkless, mut small) = (vec![], vec![], vec![]);
        for (cpu, route) in &cpus {
            let sinks = route.as_ref().map(|devices| -> Vec<_> {
                let sinks = self.sinks.iter();
                sinks.filter(|sink| devices.contains(&sink.name)).collect()
            });
            let cpu = format!("cpu{cpu}");
            match sinks {
                None => sourceless.push(cpu),
                Some(sinks) if sinks.is_empty() => sinkless.push(cpu),
                Some(sinks) if sinks.iter().all(|sink| sink.stock_module().is_none()) => {
                    small.push(cpu)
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
                "the trace reaches no ETR or TRBE, and Sluice cannot help with an ETF or ETB, which \
                 holds only a few KiB that must be read out a word at a time",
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
        let has_module = sysfs.is_loaded(SLUICE) || sysfs.is_installed(SLUICE);
        if !has_module {
            let release = sysfs.release();
            let cause = format!("Sluice has no module for the running kernel, {release}");
            self.add(("no_module", Degrades), &cause, &how_to_get_module(sysfs));
        }
        self.add_for(
            ("stock_driver", Degrades),
            |sink| sink.is_missed() && is_module(sink),
            cause,
            match sysfs.is_loaded(SLUICE) {
                true => "sluice attach; if Sluice declines a sink, dmesg says why",
                false if has_module => "sluice attach",
                false => "get a module for this kernel, and then attach it or reboot",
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
            &format!("{cause}, and Sluice drives no ETR with reserved memory"),
            "use a ring larger than the run, or remove the memory-region from the firmware's description",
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
        let needed = self.sinks.iter().filter_map(Sink::min_ring).max();
        let needed = needed.unwrap_or(0) >> 10;
        self.add_for(
            ("min_ring", Note),
            |sink| sink.min_ring() > Some(UNPRIVILEGED_RING),
            &format!("it needs a ring of {needed} KiB, and perf's default is smaller but for root"),
            &format!("record with -m,{needed}K"),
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
                "suspends",
                "a system suspend has left a gap in a recording",
                "trace only user code and suspend to idle, or keep the system awake",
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
        let release = self.sysfs.release();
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
        let version = user
            .perf_features
            .as_deref()
            .and_then(|text| text.strip_prefix("perf version "));
        let major = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
        let format = self.sysfs.read(format!("{PMU}/format/timestamp"));
        if major.is_some_and(|major| major < 7) && format.is_some_and(|bits| bits.contains('-')) {
            self.add(
                ("old_perf", Note),
                "this perf does not know this kernel's timestamps, and decodes a thread that moves between CPUs out of order",
                &format!("use perf 7.0 or later, or record with -e cs_etm/{}/u", terms_for_old_perf(1)),
            );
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
