// SPDX-License-Identifier: GPL-2.0

//! `sluice export` gives the stacks, the calls and the instructions that `sluice_calls` declares.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use super::command::{command, entry};
use super::Test;
use crate::ktap::note;
use crate::process::output_of;
use crate::rig::Rig;
use crate::timeline;

const ONE_TASK: &str = "tail callback signals longjmp exception libraries exec libraries tail";
const ALL: &str =
    "tail callback signals longjmp exception threads fork libraries exec fork libraries";

/// Each test's name, the options of `perf record`, and the scenes.
const WHOLE: [(&str, &str, &str); 7] = [
    ("small_ring", "-e cs_etm//u -m ,128K -o perf.data", ALL),
    ("large_ring", "-e cs_etm//u -o perf.data", ALL),
    ("compressed_pipe", "-e cs_etm//u -z -o - >perf.data", ALL),
    (
        "per_thread",
        "-e cs_etm//u --per-thread -o perf.data",
        ONE_TASK,
    ),
    (
        "no_timestamps",
        "-e cs_etm/timestamp=0/u -o perf.data",
        ONE_TASK,
    ),
    (
        "kernel_unseen",
        "-e cs_etm/timestamp=12/ -m ,32M -o perf.data",
        ALL,
    ),
    ("all_cpus", "-e cs_etm//u -a -m ,32M -o perf.data", ALL),
];

pub fn tests() -> Vec<Test> {
    let whole = WHOLE.map(|(name, options, scenes)| {
        Test::new(format!("export.exact.{name}"), move |rig| {
            Recorded::new(rig, options, "", &format!("20000 {scenes}"))?.expect_exact()
        })
    });
    let others = [
        Test::new("export.kernel_code", kernel_code),
        Test::new("export.snapshot", snapshot),
        Test::new("export.no_context_ids", no_context_ids),
        Test::new("export.gap", gap),
        Test::new("export.window", window),
        Test::new("export.missing_library", missing_library),
    ];
    whole.into_iter().chain(others).collect()
}

/// How many calls or instructions each stack of `leaf` has.
type Stacks = BTreeMap<String, u64>;

/// Writes the stack as the program does, if it ends in `leaf`.
fn add<'a>(stacks: &mut Stacks, frames: impl Iterator<Item = &'a str>, count: u64) {
    let is_own = |name: &str| name.starts_with("do_") || ["main", "leaf"].contains(&name);
    let mut frames: Vec<_> = frames
        .map(|name| if is_own(name) { name } else { "*" })
        .collect();
    frames.dedup_by(|a, b| [*a, *b] == ["*"; 2]);
    if frames.last() == Some(&"leaf") {
        *stacks.entry(frames.join(";")).or_default() += count;
    }
}

fn lines(folded: &str) -> impl Iterator<Item = (&str, u64)> {
    (folded.lines()).filter_map(|line| {
        line.rsplit_once(' ')
            .and_then(|(stack, count)| Some((stack, count.parse().ok()?)))
    })
}

struct Recorded<'a> {
    rig: &'a Rig<'a>,
    calls: Stacks,
    instructions: Stacks,
    is_wide: bool,
}

impl<'a> Recorded<'a> {
    /// perf runs the program `through` a command, if that is not empty.
    fn new(rig: &'a Rig, options: &str, through: &str, arguments: &str) -> Result<Self> {
        for file in ["sluice_calls", "sluice_first.so", "sluice_second.so"] {
            rig.bring(file)?;
        }
        // With fixed addresses, each program's code replaces that of the one before.
        let line = format!(
            "setarch -R perf record --no-bpf-event {options} -- {through} \
             sh -c 'exec ./sluice_calls {arguments} >>declared'"
        );
        let mut shell = Command::new("sh");
        output_of(
            shell
                .args(["-c", &line])
                .current_dir(rig.scratch())
                .env("HOME", rig.scratch()),
        )?;
        let (mut calls, mut instructions) = (Stacks::new(), Stacks::new());
        for (stack, count) in lines(&fs::read_to_string(rig.scratch().join("declared"))?) {
            add(&mut calls, stack.split(';'), 1);
            add(&mut instructions, stack.split(';'), count);
        }
        ensure!(!calls.is_empty(), "the program declared nothing");
        Ok(Self {
            rig,
            calls,
            instructions,
            is_wide: options.contains(" -a "),
        })
    }

    /// Returns the summary and the output.
    fn export(&self, options: &str) -> Result<(Value, Vec<u8>)> {
        let mut sluice = command()?;
        sluice
            .args(["export", "--json", "-o", "output"])
            .args(options.split(' '));
        let summary = output_of(
            sluice
                .current_dir(self.rig.scratch())
                .env("HOME", self.rig.scratch()),
        )?;
        note(&summary);
        Ok((
            serde_json::from_str(&summary)?,
            fs::read(self.rig.scratch().join("output"))?,
        ))
    }

    /// Returns the summary, the text, and the instructions of `leaf` in it.
    fn folded(&self, options: &str) -> Result<(Value, String, Stacks)> {
        let (summary, text) = self.export(format!("--format folded {options}").trim())?;
        let (text, mut stacks) = (String::from_utf8(text)?, Stacks::new());
        lines(&text).for_each(|(stack, count)| add(&mut stacks, stack.split(';'), count));
        Ok((summary, text, stacks))
    }

    /// Returns the slices, and the calls of `leaf` among them.
    fn timeline(&self, options: &str) -> Result<(Vec<Vec<String>>, Stacks)> {
        let (_, trace) = self.export(format!("--format perfetto {options}").trim())?;
        let (slices, mut stacks) = (timeline::slices(&trace)?, Stacks::new());
        (slices.iter()).for_each(|slice| add(&mut stacks, slice.iter().map(String::as_str), 1));
        Ok((slices, stacks))
    }

    fn expect_exact(&self) -> Result<()> {
        let (summary, _, instructions) = self.folded("")?;
        expect_equal("instructions", &instructions, &self.instructions)?;
        // With -a, perf itself runs on CPUs whose events it has not yet started.
        ensure!(self.is_wide || summary["gaps"] == 0, "it has found a gap");
        expect_equal("calls", &self.timeline("")?.1, &self.calls)
    }
}

fn expect_equal(what: &str, found: &Stacks, declared: &Stacks) -> Result<()> {
    let stacks: Stacks = found
        .iter()
        .chain(declared)
        .map(|(stack, _)| (stack.clone(), 0))
        .collect();
    for stack in stacks
        .keys()
        .filter(|stack| found.get(*stack) != declared.get(*stack))
    {
        note(format!(
            "{stack}: {:?}, and not {:?}",
            found.get(stack),
            declared.get(stack)
        ));
    }
    ensure!(found == declared, "the {what} are not those that ran");
    Ok(())
}

fn has_slice(slices: &[Vec<String>], name: &str) -> bool {
    slices
        .iter()
        .any(|slice| slice.last().is_some_and(|own| own == name))
}

fn kernel_code(rig: &Rig) -> Result<()> {
    let options = "-e cs_etm/timestamp=12/ -m ,32M --kcore -o perf.data";
    let recorded = Recorded::new(rig, options, "", "20000 signals fork")?;
    let (_, text, instructions) = recorded.folded("")?;
    expect_equal("instructions", &instructions, &recorded.instructions)?;
    let is_below_caller = |(stack, _): (&str, u64)| {
        (stack.split_once(";main;do_signals;"))
            .is_some_and(|(_, rest)| rest.ends_with(";__arm64_sys_setitimer"))
    };
    ensure!(
        lines(&text).any(is_below_caller),
        "no system call has its caller's stack"
    );
    Ok(())
}

/// As in a PID namespace. Only the kernel's own clock can then tell the threads apart.
fn no_context_ids(rig: &Rig) -> Result<()> {
    let options = "-e cs_etm/contextid=0/u -o perf.data";
    let recorded = Recorded::new(rig, options, "", "20000 threads fork")?;
    match rig.sink.is_per_cpu() {
        true => recorded.expect_exact(),
        false => entry(&recorded.folded("")?.0["warnings"], "id", "no_thread_ids").map(drop),
    }
}

/// The trace starts deep in the stack, and the callers show only as they are returned to.
fn snapshot(rig: &Rig) -> Result<()> {
    let options = "-e cs_etm//u -Se524288 -m ,32M -o perf.data";
    let recorded = Recorded::new(rig, options, "", "100000 long")?;
    let ((_, _, instructions), (_, calls)) = (recorded.folded("")?, recorded.timeline("")?);
    for found in [&instructions, &calls] {
        note(format!("{found:?}"));
        ensure!(
            found.keys().eq(recorded.calls.keys()),
            "the callers are wrong"
        );
    }
    ensure!(calls != recorded.calls, "the snapshot has the whole run");
    Ok(())
}

fn gap(rig: &Rig) -> Result<()> {
    let _off = rig.sink.set_flow("throttle", 0)?;
    // perf reads nothing until the program has ended.
    let through = r#"sh -c 'kill -STOP $PPID; "$@"; kill -CONT $PPID; sleep 0.5' sh"#;
    let recorded = Recorded::new(
        rig,
        "-e cs_etm//u -m ,256K -o perf.data",
        through,
        "100000 long",
    )?;
    let (summary, _, instructions) = recorded.folded("")?;
    entry(&summary["warnings"], "id", "gaps")?;
    for (stack, count) in &instructions {
        let mut whole = recorded.instructions.iter();
        let is_real = whole.any(|(own, total)| own.ends_with(stack.as_str()) && count < total);
        ensure!(is_real, "{stack} has not run {count} instructions");
    }
    ensure!(
        has_slice(&recorded.timeline("")?.0, "[gap]"),
        "no gap is drawn"
    );
    Ok(())
}

fn window(rig: &Rig) -> Result<()> {
    let recorded = Recorded::new(
        rig,
        "-e cs_etm//u -o perf.data",
        "",
        "200000 threads longjmp tail callback",
    )?;
    let (slices, _) = recorded.timeline("")?;
    for name in ["[off CPU]", "[system call]", "qsort@plt"] {
        ensure!(has_slice(&slices, name), "the timeline has no {name}");
    }
    let (_, calls) = recorded.timeline("--around do_second_tail_call --span 20us")?;
    note(format!("{calls:?}"));
    ensure!(
        calls.get("*;main;do_tail;leaf") == Some(&1),
        "the call lacks its stack"
    );
    ensure!(calls.len() <= 2, "the window is too wide");

    let script = ["script", "--itrace=e", "--show-task-events", "-Ftid"];
    let events = output_of(Command::new("perf").args(script).current_dir(rig.scratch()))?;
    let (_, rest) = events
        .split_once("PERF_RECORD_FORK(")
        .context("no thread was made")?;
    let tid = rest.split([':', ')']).nth(1).unwrap_or(rest);
    let (_, calls) = recorded.timeline(&format!("--tid {tid}"))?;
    let own = ["*;do_thread;do_move;leaf", "*;do_thread;leaf"].map(|stack| (stack.into(), 6));
    expect_equal("calls", &calls, &own.into())
}

/// The stacks around its code stay right.
fn missing_library(rig: &Rig) -> Result<()> {
    let recorded = Recorded::new(rig, "-e cs_etm//u -o perf.data", "", "1000 libraries tail")?;
    let [first, second] =
        ["sluice_first.so", "sluice_second.so"].map(|name| rig.scratch().join(name));
    let elsewhere = rig.scratch().join("elsewhere");
    fs::create_dir(&elsewhere)?;
    fs::rename(&second, elsewhere.join("sluice_second.so"))?;
    fs::copy(first, second)?;

    let (summary, text, instructions) = recorded.folded("--buildid-dir elsewhere")?;
    let cause = entry(&summary["warnings"], "id", "missing_code")?["cause"].to_string();
    ensure!(
        cause.contains("sluice_second.so has another build ID"),
        "it does not name the file"
    );
    ensure!(
        text.contains(";do_libraries;[sluice_second.so];do_second_callback;leaf "),
        "the callback has lost its stack"
    );
    let tail = "*;main;do_tail;leaf";
    ensure!(
        instructions.get(tail) == recorded.instructions.get(tail),
        "the stack after it is wrong"
    );
    let (_, _, instructions) = recorded.folded("--buildid-dir elsewhere --symfs elsewhere")?;
    expect_equal("instructions", &instructions, &recorded.instructions)
}
