// SPDX-License-Identifier: GPL-2.0

//! `--last` holds the event, enough of what came before, and no hole in any thread's history.

use std::fs;

use anyhow::{ensure, Context, Result};
use rustix::process::{getrlimit, setrlimit, Resource, Rlimit};
use serde_json::Value;

use super::{crowd, Shell, Test, NOBODY, ROOT};
use crate::ktap::note;
use crate::rig::Rig;
use crate::{system, timeline, KIB, MIB};

const SIZE: u64 = 256 * KIB;
/// A request of `sluice_server` makes a little more trace than this.
const REQUEST_BYTES: u64 = 70;
const BITS: usize = 20;

/// Each with its options, and the exit status that it leads to.
const ENDINGS: [(&str, &str, i32); 5] = [
    ("segv", "", 139),
    ("go-on", "--on event", 0),
    ("abort", "", 134),
    ("usr2", "", 0),
    ("exit", "", 7),
];

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("record.last.one_thread", |rig| tries(rig, 0, "")),
        Test::new("record.last.busy_threads", |rig| tries(rig, 2, "")),
        Test::new("record.last.napping_threads", |rig| tries(rig, 2, "50")),
        Test::new("record.last.stock_perf", stock_perf),
        Test::new("record.last.library_function", library_function),
        Test::new("record.last.attached", attached),
        Test::new("record.last.many_processes", many_processes),
        Test::new("record.last.hot_function", hot_function),
    ]
}

/// Restores `ulimit -l` when it is dropped.
struct LockLimit(Rlimit);

impl LockLimit {
    /// The usual limit, if its rings outlast the tick for which a user's recorder may wait for a CPU.
    /// They do not where timestamps cannot be thinned, and the manual asks for more there.
    fn for_a_late_recorder() -> Result<Self> {
        let timestamp = system::read("/sys/bus/event_source/devices/cs_etm/format/timestamp")?;
        let is_one_bit = !timestamp.contains('-');
        let bytes = Some(if is_one_bit { 32 * MIB } else { 8 * MIB });
        let old = getrlimit(Resource::Memlock);
        let (current, maximum) = (bytes, bytes);
        setrlimit(Resource::Memlock, Rlimit { current, maximum })?;
        Ok(Self(old))
    }
}

impl Drop for LockLimit {
    fn drop(&mut self) {
        // Root may set any limit.
        let _ = setrlimit(Resource::Memlock, self.0);
    }
}

fn tries(rig: &Rig, threads_per_cpu: u64, nap: &str) -> Result<()> {
    let _limit = LockLimit::for_a_late_recorder()?;
    let threads = (threads_per_cpu * rig.cpus.len() as u64).max(1);
    let mut random = fastrand::Rng::with_seed(rig.options.seed);
    let (mut least, mut failures) = (u64::MAX, 0);
    for (number, (ending, options, status)) in (0..rig.options.tries).zip(ENDINGS.iter().cycle()) {
        let shell = Shell::new(rig, [NOBODY, ROOT][number % 2])?;
        // Where the program ends, a user's rings have only twice the size, so that they are
        // overwritten.
        let limit = match status {
            0 => "hard".to_owned(),
            _ => (2 * SIZE * rig.cpus.len() as u64 / KIB).to_string(),
        };
        let requests = random.u64(4 * SIZE..6 * SIZE) / REQUEST_BYTES / threads;
        let line = format!(
            "ulimit -c 0 -l {limit}; $SLUICE --json record --last {SIZE} {options} -- \
             ./sluice_server {ending} {threads} {requests} {nap}"
        );
        let attempt = || {
            let summary = shell.run(&line)?.expect(*status, &[])?.summary()?;
            judge(&shell, &summary, requests)?;
            ensure!(summary["crash"].is_null() == (*status < 128), "{summary}");
            let ring = summary["last"]["ring_bytes"].as_u64();
            ensure!(ring >= Some(2 * SIZE), "{summary}");
            summary["last"]["kept_bytes"].as_u64().context("no size")
        };
        let outcome = attempt();
        shell.run("rm perf.data")?;
        match outcome {
            Ok(bytes) => least = least.min(bytes),
            Err(error) => {
                note(format!("try {number}: {line}: {error:#}"));
                failures += 1;
            }
        }
    }
    note(format!(
        "{} tries, of which the shortest kept {least} bytes",
        rig.options.tries
    ));
    ensure!(failures == 0, "{failures} have failed");
    Ok(())
}

/// The first thread has served so many `requests` before the event.
fn judge(shell: &Shell, summary: &Value, requests: u64) -> Result<()> {
    let report = &summary["report"];
    ensure!(
        report["complete"] == true && summary["held_us"] == 0,
        "{summary}"
    );
    ensure!(
        report["total"]["bytes"].as_u64() >= Some(SIZE / 4 * 3),
        "{summary}"
    );
    if let Some(threads) = summary["crash"]["threads"].as_array() {
        let has = |list: &str, name: &str| threads[0][list].to_string().contains(name);
        ensure!(
            threads.len() == 1
                && has("name", "first")
                && has("calls", "event")
                && has("stack", "finish"),
            "{summary}"
        );
    }
    let export = shell.run("$SLUICE --json export --format perfetto -o timeline")?;
    let export = export.expect(0, &[])?.summary()?;
    ensure!(export["gaps"] == 0, "{export}");
    let timeline = fs::read(shell.rig.scratch().join("timeline"))?;
    shell.run("rm timeline")?;
    let letter = |stack: &[String]| match stack[stack.len() - 1].as_str() {
        "zero" => "0",
        "one" => "1",
        "request" => " ",
        "event" => " event",
        _ => "",
    };
    let histories = timeline::tracks(&timeline, letter)?
        .into_iter()
        .map(|calls| calls.concat());
    let mut has_event = false;
    for history in histories {
        let words = Vec::from_iter(history.split_whitespace());
        let number = |word: &str| {
            u64::from_str_radix(word, 2)
                .ok()
                .filter(|_| word.len() == BITS)
        };
        if let Some(at) = words.iter().position(|&word| word == "event") {
            // A thread that has waited for a CPU may have no more than the call itself.
            let before = words[..at].last().and_then(|word| number(word));
            has_event = before.is_none_or(|number| number == requests);
        }
        // The first and the last may be cut.
        let inner = words
            .get(1..words.len().saturating_sub(1))
            .unwrap_or_default();
        let numbers = inner
            .iter()
            .filter(|&&word| word != "event")
            .map(|word| number(word));
        let numbers: Vec<_> = numbers
            .collect::<Option<_>>()
            .context("a request is broken")?;
        let hole = numbers.windows(2).find(|pair| pair[1] != pair[0] + 1);
        ensure!(hole.is_none(), "a thread's history has a hole: {hole:?}");
    }
    ensure!(has_event, "the event is missing: {summary}");
    Ok(())
}

/// Stock perf decodes the end of each thread exactly, although all that names them is long gone.
fn stock_perf(rig: &Rig) -> Result<()> {
    let line = format!("echo go | $SLUICE record --last {SIZE} -- PROGRAM");
    let (report, _) = Shell::new(rig, ROOT)?.check(&line, &crowd(rig, 8 * SIZE))?;
    let walkers = &report.decoded.walkers;
    ensure!(
        report.decoded.invented() == 0,
        "perf has invented instructions"
    );
    ensure!(report.decoded.share() > 0.05, "perf has decoded too little");
    ensure!(
        walkers.iter().any(|walker| walker.extent().is_some()),
        "no thread has a whole step"
    );
    ensure!(
        walkers.iter().all(|walker| walker.breaks().count() == 0),
        "a thread's history has a hole, or lacks its end"
    );
    Ok(())
}

fn library_function(rig: &Rig) -> Result<()> {
    let _limit = LockLimit::for_a_late_recorder()?;
    let shell = Shell::new(rig, NOBODY)?;
    let line =
        format!("$SLUICE --json record --last {SIZE} --on gettid ./sluice_server go-on 3 5000");
    let ran = shell.run(&line)?.expect(0, &[])?;
    let summary = ran.summary()?;
    let caller = summary["last"]["caller"].to_string();
    ensure!(
        ran.output.lines().any(|line| line == caller),
        "{}",
        ran.output
    );
    judge(&shell, &summary, 5000)
}

fn attached(rig: &Rig) -> Result<()> {
    let _limit = LockLimit::for_a_late_recorder()?;
    let shell = Shell::new(rig, NOBODY)?;
    for (ending, options, status) in &ENDINGS[..2] {
        let line = format!(
            "ulimit -c 0; ./sluice_server {ending} 3 30000 20 >/dev/null & sleep 0.01; \
             $SLUICE --json record --last {SIZE} {options} -p $!; status=$?; wait; exit $status"
        );
        judge(
            &shell,
            &shell.run(&line)?.expect(*status, &[])?.summary()?,
            30000,
        )?;
    }
    Ok(())
}

/// The first call comes as soon as the breakpoint is set.
fn hot_function(rig: &Rig) -> Result<()> {
    let _limit = LockLimit::for_a_late_recorder()?;
    let line = "./sluice_server go-on 2 10000000 & sleep 0.01; \
                $SLUICE record --last 1M --on request -p $!; kill $!; \
                $SLUICE export --format folded | grep -q request";
    let words = ["complete", "ends with the call"];
    Shell::new(rig, NOBODY)?
        .run(line)?
        .expect(0, &words)
        .map(drop)
}

/// The cut falls between some process's fork and its exec. Now and then, address randomisation puts
/// the new program's code where the old one's was, which perf misreads with any recorder.
fn many_processes(rig: &Rig) -> Result<()> {
    let line = "for size in $(seq 64 3 100); do \
                $SLUICE record --last ${size}K sh -c 'for i in $(seq 20); do /bin/true; done' && \
                $SLUICE report >verdict && cat verdict >&2 && \
                ! grep 'misread: ' verdict | grep -v 'code of two files' || exit; done";
    Shell::new(rig, NOBODY)?
        .run(line)?
        .expect(0, &["complete"])
        .map(drop)
}
