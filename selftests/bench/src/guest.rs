// SPDX-License-Identifier: GPL-2.0

//! The guest's side: makes one boot's recordings under the meter. It runs in `/share`.

mod flush;
mod memory;
mod meter;
mod sinks;

use crate::plan::{Case, Mode, HUGE_RING, KIB, SMALL_RING};
use crate::results::Sample;
use crate::workload::{Workload, GZIP_INPUT, GZIP_SOURCE, WALK};
use anyhow::{ensure, Context, Result};
use sinks::Sinks;
use sluice_check::manifest::Manifest;
use sluice_check::records::Records;
use std::fs::{self, File};
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::time::Instant;

pub const PLAN_FILE: &str = "plan.json";
pub const SAMPLES_FILE: &str = "samples.json";
/// Has the guest's programs at the guest's paths, for `perf --symfs`.
pub const ROOT: &str = "root";

pub const DATA: &str = "/tmp/perf.data";
pub const OUTPUT: &str = "/tmp/output";
pub const MESSAGES: &str = "/tmp/messages";

pub fn run() -> Result<()> {
    let cases: Vec<Case> = serde_json::from_slice(&fs::read(PLAN_FILE)?)?;
    let first = *cases.first().context("the plan is empty")?;
    let sinks = Sinks::list()?;
    prepare()?;
    // A first use of a file waits for the host, and the guest's clock races meanwhile.
    record(first.platform.sluice(Workload::Empty, SMALL_RING), &sinks)?;
    // The first allocation of a huge buffer takes milliseconds more than later ones.
    if let Some(huge) = cases.iter().find(|case| case.ring == HUGE_RING) {
        record(huge.empty(), &sinks)?;
    }

    let mut samples = Vec::new();
    for case in cases {
        samples.push(record(case, &sinks).with_context(|| case.to_string())?);
        if case.is_decoded() {
            fs::copy(DATA, case.to_string())?;
        }
    }
    let resident_bytes = memory::freed_by_unloading(first)?;
    for sample in &mut samples {
        sample.resident_bytes = resident_bytes;
    }
    Ok(fs::write(SAMPLES_FILE, serde_json::to_vec(&samples)?)?)
}

fn prepare() -> Result<()> {
    let link = format!(r#"ln -sfn "$(readlink "$SLUICE_GUEST_ROOT/usr")" {ROOT}/usr"#);
    execute(&["on-host", "sh", "-c", &link])?;
    meter::publish_symbols()?;
    install(&[])
}

/// Brings the workloads and `programs` into memory, and makes perf start and stop promptly.
pub fn install(programs: &[&str]) -> Result<()> {
    for program in [WALK].iter().chain(programs) {
        fs::copy(format!("{ROOT}{program}"), program)?;
    }
    let (source, length) = GZIP_SOURCE;
    io::copy(
        &mut File::open(source)?.take(length),
        &mut File::create(GZIP_INPUT)?,
    )?;
    execute(&["gzip", "--stdout", "/etc/passwd"])?;
    // Or perf reads every kernel symbol at each start, though it traces no kernel code.
    fs::write("/proc/sys/kernel/kptr_restrict", "2")?;
    // Or each recording waits for several ticks, which blurs its time by milliseconds.
    Ok(fs::write("/sys/kernel/rcu_expedited", "1")?)
}

fn execute(words: &[&str]) -> Result<()> {
    let mut command = Command::new(words[0]);
    let status = command.args(&words[1..]).stdout(Stdio::null()).status()?;
    ensure!(status.success(), "{words:?} failed ({status})");
    Ok(())
}

/// Also removes the last recording, which perf would keep.
pub fn perf_record(event: &str, ring: u64) -> Result<Command> {
    if fs::exists(DATA)? {
        fs::remove_file(DATA)?;
    }
    let mut perf = Command::new("perf");
    perf.args(["record", "--no-buildid", "--no-bpf-event", "-e", event])
        .arg(format!("--mmap-pages=,{}K", ring / KIB));
    Ok(perf)
}

fn record(case: Case, sinks: &Sinks) -> Result<Sample> {
    let keeps_trace = case.mode != Mode::Unthrottled;
    sinks.set_throttle(keeps_trace)?;
    let mut perf = perf_record("cs_etm//u", case.ring)?;
    perf.args(["-o", if keeps_trace { DATA } else { "/dev/null" }, "--"])
        .args(case.workload.command(case.platform.cpus))
        .stdout(File::create(OUTPUT)?)
        .stderr(File::create(MESSAGES)?);

    let stats_before = sinks.stats()?;
    let ((status, time), counts) = meter::measure(|| {
        let start = Instant::now();
        let mut perf = perf.spawn()?;
        if case.mode == Mode::Flushed {
            flush::until_exit(&perf, case.workload.time_to_trace(case.ring / 4))?;
        }
        Ok((perf.wait()?, start.elapsed()))
    })?;
    let messages = fs::read_to_string(MESSAGES)?;
    ensure!(status.success(), "perf failed ({status}): {messages}");

    let mut stats = sinks.stats()?;
    for (name, count) in &mut stats {
        *count -= stats_before[name];
    }
    let records = keeps_trace.then(|| Records::read(DATA.as_ref()));
    let walk_ns = match case.workload {
        Workload::Gzip => None,
        _ => {
            let manifest = Manifest::parse(&fs::read_to_string(OUTPUT)?)?;
            let times = manifest.walkers.iter().map(|walker| walker.elapsed_ns);
            times.max()
        }
    };
    Ok(Sample {
        case,
        guest_ns: time.as_nanos().try_into()?,
        counts,
        records: records.transpose()?.map(|records| records.totals()),
        stats,
        walk_ns,
        resident_bytes: 0,
        sinks: sinks.count(),
        decode: None,
    })
}
