// SPDX-License-Identifier: GPL-2.0

//! Following a cure of `sluice report` gives a recording that perf decodes exactly.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{bail, ensure, Context, Result};
use serde_json::Value;
use sluice_check::report::Report;

use super::command::{command, detached, entry};
use super::throttle::allow_unprivileged_perf;
use super::{Test, SMALL_RING};
use crate::ktap::{note, skip_unless};
use crate::process::{output_of, Process};
use crate::record::NOBODY;
use crate::rig::Rig;
use crate::sink::Sink;
use crate::system::Setting;
use crate::workload::{Watch, Workload};

const ROOT: u32 = 0;

const PLAIN: &str = "perf record -e cs_etm//u PROGRAM";

/// A full ring gets either flag, depending on whether a last byte fits.
const FULL: &str = "full_ring|gap";

const SYMBOLS: &str = "perf script --itrace=b -F ip,sym";
const SYSTEM_CALL: &str = "__arm64_sys_write";

/// Each finding, who records, and a line that leaves a `perf.data` with it on any board.
const MISTAKES: [(&str, u32, &str); 12] = [
    (
        "no_index",
        NOBODY,
        "perf record -e cs_etm//u -o - PROGRAM | perf inject -o perf.data",
    ),
    ("compressed", NOBODY, "perf record -e cs_etm//u -z PROGRAM"),
    (
        "late_description",
        NOBODY,
        "perf record -e cs_etm//u --tail-synthesize PROGRAM",
    ),
    (
        "pipe_mode",
        NOBODY,
        "perf record -e cs_etm//u -o - PROGRAM >perf.data",
    ),
    (
        "no_timestamps",
        NOBODY,
        "perf record -e cs_etm/timestamp=0/u PROGRAM",
    ),
    (
        "no_thread_ids",
        NOBODY,
        "perf record -e cs_etm/contextid=0/u PROGRAM",
    ),
    (
        "no_thread_ids.namespace",
        ROOT,
        "unshare --pid --fork --mount-proc perf record -e cs_etm//u PROGRAM",
    ),
    (
        "untraced_tasks",
        NOBODY,
        "perf record -e cs_etm//u --per-thread taskset -c 0 PROGRAM",
    ),
    (
        "no_trace_ids",
        NOBODY,
        "perf record -e cs_etm//u --switch-output sh -c 'kill -USR2 $PPID; sleep 1; PROGRAM' && \
         mv $(ls perf.data.* | tail -1) perf.data",
    ),
    (
        "refused_start",
        NOBODY,
        "perf record -e cs_etm/branch_broadcast/u PROGRAM",
    ),
    (
        "no_mappings",
        NOBODY,
        "perf record -e cs_etm//u --synth=no -p PID",
    ),
    (
        "replaced_code",
        NOBODY,
        "perf record -e cs_etm//u setarch -R sh -c 'exec /bin/true'",
    ),
];

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        Test::new("command.cures.full_ring", full_ring),
        Test::new("command.cures.throttle_off", throttle_off),
        Test::new("command.cures.full_data_ring", full_data_ring),
        Test::new("command.cures.gap", gap),
        Test::new("command.cures.reused_id", reused_id),
        Test::new("command.cures.snapshot_hole", snapshot_hole),
        Test::new("command.cures.anonymous_code", anonymous_code),
        Test::new("cures.etr.unknown_clock", unknown_clock),
        Test::new("cures.etr.missing_trace", missing_trace),
        Test::new("cures.etr.kernel_as_guest", kernel_as_guest),
        Test::new("cures.unreachable_cpu", unreachable_cpu),
        Test::new("cures.trbe.several_sinks", |rig| {
            let line = "perf record -e cs_etm//u --per-thread PROGRAM";
            on_trbes(rig, "several_sinks", line)
        }),
        Test::new("cures.trbe.threads_merged", |rig| {
            let line = "perf record -e cs_etm//u --per-thread -p PID";
            on_trbes(rig, "threads_merged", line)
        }),
        Test::new("cures.trbe.kernel_code", kernel_code),
        Test::new("cures.dead_clock", dead_clock),
        Test::new("cures.old_perf", old_perf),
        Test::new("cures.slow_clock", slow_clock),
        Test::new("cures.source_overflow", source_overflow),
    ];
    tests.extend(MISTAKES.map(|(name, user, line)| {
        Test::new(format!("command.cures.{name}"), move |rig| {
            let id = name.split('.').next().unwrap_or(name);
            Shell::new(rig, user, &moving())?.follow(id, line)
        })
    }));
    tests
}

/// A user's shell, in a directory of its own.
struct Shell<'a> {
    rig: &'a Rig<'a>,
    user: u32,
    directory: PathBuf,
    sluice: String,
    program: String,
    watch: Watch,
    _paranoia: Setting,
}

impl<'a> Shell<'a> {
    fn new(rig: &'a Rig, user: u32, workload: &Workload) -> Result<Self> {
        rig.need_cpus(2)?;
        let (mut sluice, directory) = (command()?, rig.new_file("cure"));
        let runs = sluice.arg("--version").uid(user).output().is_ok();
        skip_unless(runs, "needs a sluice that any user may run")?;
        fs::create_dir(&directory)?;
        std::os::unix::fs::chown(&directory, Some(user), None)?;
        let (words, watch) = workload.prepare(rig);
        Ok(Self {
            rig,
            user,
            directory,
            sluice: sluice.get_program().to_string_lossy().into(),
            program: words.join(" "),
            watch,
            _paranoia: allow_unprivileged_perf()?,
        })
    }

    /// Runs `line`, in which `PROGRAM` starts the workload and `PID` is one that has started.
    fn run(&self, line: &str) -> Result<String> {
        // Build IDs and BPF events are of no use here, and slow to gather under emulation.
        // Without `-o`, perf would write to our pipe.
        let perf = "perf record --no-buildid --no-bpf-event -o perf.data";
        let line = match line.replace("perf record", perf).split_once("PID") {
            // perf answers on the gate, once it is recording. Version 6.12 does not read a closed pipe.
            Some((perf, "")) => format!(
                "rm -f gate control; mkfifo gate control; PROGRAM <>gate >output & \
                 until grep -q ready output; do sleep 0.1; done; \
                 exec <>control; echo ping >control; \
                 {perf} $! --control=fd:0,3 3>gate; wait; cat output; rm output"
            ),
            _ => format!("echo go | {}", line.replace("perf record", perf)),
        };
        let mut shell = Command::new("sh");
        shell.args(["-c", &line.replace("PROGRAM", &self.program)]);
        shell
            .current_dir(&self.directory)
            .env("HOME", &self.directory);
        output_of(shell.uid(self.user).gid(self.user))
    }

    /// A cure that repeats the user's line names the process that has ended, or the program as it
    /// was run then.
    fn with_own_program(&self, line: &str) -> String {
        match (line.split_once(" -p "), line.split_once(" -- ")) {
            (Some((perf, rest)), _) => {
                let options = rest
                    .split(' ')
                    .filter(|word| word.starts_with("--") && !word.starts_with("--control"));
                format!("{perf} {} -p PID", Vec::from_iter(options).join(" "))
            }
            (_, Some((perf, _))) => format!("{} -- PROGRAM", perf.replace("--control fd:0,3", "")),
            _ => line.into(),
        }
    }

    /// Records with `line`, which must lead to a finding with one of `ids`. Returns its cure.
    fn provoke(&self, ids: &str, line: &str) -> Result<String> {
        fs::write(&self.watch.output, self.run(line)?)?;
        let report = self.run(&format!("{} --json report; true", self.sluice))?;
        let report: Value = serde_json::from_str(&report)?;
        let mut found = ids
            .split('|')
            .map(|id| entry(&report["findings"], "id", id));
        let found = found.find_map(Result::ok);
        let cure =
            found.with_context(|| format!("no {ids} in {}", report["findings"]))?["cure"].as_str();
        Ok(cure.context("no cure")?.into())
    }

    /// Does as `cure` says, which must satisfy `report`. Returns what the exact checker finds.
    fn apply(&self, cure: &str) -> Result<Report> {
        note(cure);
        if let Some((_, rest)) = cure.split_once("have root run `") {
            let line = rest.split('`').next().unwrap_or(rest);
            output_of(Command::new("sh").args(["-c", &line.replace("sluice", &self.sluice)]))?;
        }
        let line = self.with_own_program(line_of(cure)?);
        fs::write(&self.watch.output, self.run(&line)?)?;
        self.run(&format!("{} report --strict >&2", self.sluice))?;
        self.check()
    }

    fn check(&self) -> Result<Report> {
        let data = self.rig.new_file("data");
        fs::copy(self.directory.join("perf.data"), &data)?;
        let checked = self.rig.check(&data, &self.watch.output, &[])?;
        note(&checked);
        Ok(checked)
    }

    /// Returns how many different lines `perf script` prints with `word` in them.
    fn count(&self, script: &str, word: &str) -> Result<u64> {
        // perf would read the gate's pipe in place of perf.data.
        let lines = self.run(&format!(
            "true; {script} </dev/null | grep -e '{word}' | sort -u | wc -l"
        ))?;
        note(format!("{script}: {}", lines.trim()));
        Ok(lines.trim().parse()?)
    }

    fn expect_cured(&self, cure: &str) -> Result<()> {
        ensure!(self.apply(cure)?.is_flawless(), "that is no cure");
        Ok(())
    }

    fn follow(&self, id: &str, line: &str) -> Result<()> {
        self.expect_cured(&self.provoke(id, line)?)
    }
}

fn line_of(cure: &str) -> Result<&str> {
    Ok(cure.split_once(": ").context("no command line")?.1)
}

fn moving() -> Workload {
    let workload = Workload::of(SMALL_RING).walkers(2).rounds(8);
    workload.with("--migrate")
}

/// Has perf read nothing during `workload`.
fn unread(workload: Workload) -> Workload {
    workload.through([r#"sh -c 'kill -STOP $PPID; "$@"; kill -CONT $PPID' sh"#])
}

fn full_ring(rig: &Rig) -> Result<()> {
    let _off = rig.sink.set_flow("throttle", 0)?;
    Shell::new(rig, NOBODY, &unread(Workload::of(4 * SMALL_RING)))?.follow(FULL, PLAIN)
}

fn throttle_off(rig: &Rig) -> Result<()> {
    let line = "perf record -e cs_etm/config1=0x8000000000000000/u PROGRAM";
    let late = r#"sh -c 'kill -STOP $PPID; echo $PPID >stopped; "$@"' sh"#;
    let shell = Shell::new(rig, NOBODY, &Workload::of(4 * SMALL_RING).through([late]))?;
    // Whatever lets perf go on must not be traced, or it would be throttled too.
    let resume = "while sleep 0.1; do \
                  test -s stopped && sleep 1 && kill -CONT $(cat stopped; rm stopped); done";
    let mut resumer = Command::new("sh");
    resumer.args(["-c", resume]).current_dir(&shell.directory);
    let _resumer = Process::spawn("the resumer", &mut resumer)?;
    shell.follow(FULL, line)
}

fn full_data_ring(rig: &Rig) -> Result<()> {
    let _off = rig.sink.set_flow("throttle", 0)?;
    let workload = Workload::of(SMALL_RING / 4).walkers(2).rounds(100);
    let workload = unread(workload.with("--ping-pong --spread"));
    let line = "perf record -e cs_etm//u -m 1,128K PROGRAM";
    Shell::new(rig, NOBODY, &workload)?.follow("full_data_ring", line)
}

/// A timer that is far too slow overruns a small ring's room, but not a large one's.
fn gap(rig: &Rig) -> Result<()> {
    let _timer = rig.sink.set_flow("force_timer", 1)?;
    let _period = rig.sink.set_flow("drain_period_us", 1_000_000)?;
    let workload = Workload::of(4 * SMALL_RING).rounds(2);
    Shell::new(rig, NOBODY, &workload.with("--sleep-us=20000"))?.follow("gap", PLAIN)
}

fn reused_id(rig: &Rig) -> Result<()> {
    // The kernel wraps round to 300.
    let _few = Setting::new("/proc/sys/kernel/pid_max", 380)?;
    let forks = r#"sh -c 'for i in $(seq 400); do (:); done; exec "$@"' sh"#;
    Shell::new(rig, NOBODY, &moving().through([forks]))?.follow("reused_id", PLAIN)
}

/// On an ETR only the stock driver leaves holes.
fn snapshot_hole(rig: &Rig) -> Result<()> {
    let workload = Workload::of(15 * SMALL_RING).rounds(24);
    let shell = Shell::new(rig, NOBODY, &workload.with("--migrate"))?;
    let line = "perf record -e cs_etm//u -Se PROGRAM";
    let apply = |cure: String| {
        let checked = shell.apply(&cure)?;
        let walker = &checked.decoded.walkers[0];
        ensure!(
            walker.extent().is_some() && walker.breaks().count() == 0,
            "that is no cure"
        );
        Ok(())
    };
    match rig.sink.is_per_cpu() {
        true => apply(shell.provoke("snapshot_hole", line)?),
        false => detached(rig, || apply(shell.provoke("snapshot_hole", line)?)),
    }
}

fn missing_trace(rig: &Rig) -> Result<()> {
    skip_unless(!rig.sink.is_per_cpu(), "needs a shared sink")?;
    let workload = Workload::of(8 * SMALL_RING).walkers(rig.cpus.len() as u64);
    let shell = Shell::new(rig, ROOT, &workload.with("--spread"))?;
    // The stock driver drops a capture, repeats it or is lucky, depending on when the sources stop.
    detached(rig, || {
        for _ in 0..20 {
            match shell.provoke("missing_trace|backward_time", PLAIN) {
                Ok(cure) => return shell.expect_cured(&cure),
                Err(error) => ensure!(shell.check()?.is_flawless(), error),
            }
        }
        bail!("the stock driver has lost nothing")
    })
}

/// The checker does not decode the kernel, so this looks for a system call's function as well.
fn kernel_as_guest(rig: &Rig) -> Result<()> {
    skip_unless(!rig.sink.is_per_cpu(), "needs a kernel at EL1")?;
    let line = "perf record -e cs_etm// --per-thread PROGRAM";
    let shell = Shell::new(rig, ROOT, &Workload::of(SMALL_RING / 8))?;
    let mut cure = shell.provoke("kernel_as_guest", line)?;
    if rig.options.slow_kernel {
        // Kernel code is never throttled, and this kernel's trace exceeds the default ring.
        cure = cure.replace(" -- ", " -m ,32M -- ");
    }
    ensure!(
        shell.count(SYMBOLS, SYSTEM_CALL)? == 0,
        "perf decodes it as it is"
    );
    shell.expect_cured(&cure)?;
    ensure!(shell.count(SYMBOLS, SYSTEM_CALL)? > 0, "that is no cure");
    Ok(())
}

/// Another boot would have other code, which hiding /proc stands for.
fn kernel_code(rig: &Rig) -> Result<()> {
    skip_unless(rig.sink.is_per_cpu(), "needs a kernel at EL2")?;
    let shell = Shell::new(rig, ROOT, &Workload::of(SMALL_RING / 8))?;
    let elsewhere =
        format!("unshare --mount sh -c 'mount --bind /dev/null /proc/kcore; {SYMBOLS}'");
    let cure = shell.provoke("kernel_code", "perf record -e cs_etm// PROGRAM")?;
    ensure!(
        shell.count(&elsewhere, SYSTEM_CALL)? == 0,
        "perf decodes it as it is"
    );
    shell.run(&format!(
        "true; rm perf.data; echo go | {}",
        shell.with_own_program(line_of(&cure)?)
    ))?;
    ensure!(shell.count(&elsewhere, SYSTEM_CALL)? > 0, "that is no cure");
    Ok(())
}

fn anonymous_code(rig: &Rig) -> Result<()> {
    let shell = Shell::new(rig, NOBODY, &moving())?;
    let line = format!(
        "perf record -e cs_etm//u {}",
        rig.bring("sluice_jit")?.display()
    );
    let cure = shell.provoke("anonymous_code", &line)?;
    shell.run(&format!("{} report --strict >&2", shell.sluice))?;
    shell.run(line_of(&cure)?)?;
    let branches = |file| shell.run(&format!("{SYMBOLS} -i {file} | grep -c jitted; true"));
    let (before, after) = (branches("perf.data")?, branches("jit.data")?);
    ensure!(
        [before.trim(), after.trim()] == ["0", "999"],
        "{before} and then {after} branches"
    );
    Ok(())
}

fn unknown_clock(rig: &Rig) -> Result<()> {
    skip_unless(!rig.sink.is_per_cpu(), "needs CPUs before Armv8.4")?;
    let workload = Workload::of(SMALL_RING / 8)
        .with("--quiet-us=500")
        .rounds(8);
    let shell = Shell::new(rig, NOBODY, &workload.on(&rig.cpus[..1]))?;
    let cure = shell.provoke("unknown_clock", PLAIN)?;
    let times = |script: &str| shell.count(&format!("{script} --ns -F time"), ".");
    ensure!(
        times(line_of(&cure)?)? > 10 * times("perf script --itrace=b")?,
        "that is no cure"
    );
    Ok(())
}

fn dead_clock(rig: &Rig) -> Result<()> {
    skip_unless(rig.options.dead_clock, "needs --dead-clock")?;
    let shell = Shell::new(
        rig,
        NOBODY,
        &Workload::of(SMALL_RING / 8).on(&rig.cpus[..1]),
    )?;
    let cure = shell.provoke("dead_clock", PLAIN)?;
    let cured = format!("{} -F ip,sym", line_of(&cure)?);
    ensure!(
        shell.count(SYMBOLS, "walk")? == 0,
        "perf decodes it as it is"
    );
    ensure!(shell.count(&cured, "walk")? > 0, "that is no cure");
    Ok(())
}

fn unreachable_cpu(rig: &Rig) -> Result<()> {
    let second = Sink::new(Some("tmc_etr1"));
    skip_unless(second.driver().is_some(), "needs two ETRs")?;
    let line = "perf record -e cs_etm/@tmc_etr1/u --per-thread PROGRAM";
    Shell::new(rig, NOBODY, &moving().walkers(1))?.follow("unreachable_cpu", line)
}

fn on_trbes(rig: &Rig, id: &str, line: &str) -> Result<()> {
    skip_unless(rig.sink.is_per_cpu(), "needs a sink for each CPU")?;
    let walkers = if id == "threads_merged" { 2 } else { 1 };
    Shell::new(rig, NOBODY, &moving().walkers(walkers))?.follow(id, line)
}

fn old_perf(rig: &Rig) -> Result<()> {
    let version = output_of(Command::new("perf").arg("version"))?;
    skip_unless(version.contains("version 6."), "needs perf 6 on Linux 7")?;
    Shell::new(rig, NOBODY, &moving())?.follow("no_timestamps", PLAIN)
}

fn slow_clock(rig: &Rig) -> Result<()> {
    skip_unless(rig.options.slow_clock, "needs --slow-clock")?;
    Shell::new(rig, NOBODY, &moving().rounds(64))?.follow("slow_clock", PLAIN)
}

/// The walk is thinned until it fits the bus, but for perf's default timestamps.
fn source_overflow(rig: &Rig) -> Result<()> {
    skip_unless(rig.options.fit_bus, "needs a bus with a limit")?;
    // The threads must run together, and a slow kernel takes long to start or wake each.
    let (bytes, line) = match rig.options.slow_kernel {
        true => (64 * SMALL_RING, "perf record -e cs_etm//u -m ,1M PROGRAM"),
        false => (4 * SMALL_RING, PLAIN),
    };
    let workload = Workload::of(bytes).walkers(rig.cpus.len() as u64);
    let workload = workload.with("--spread").filler(1);
    Shell::new(rig, NOBODY, &workload)?.follow("source_overflow", line)
}
