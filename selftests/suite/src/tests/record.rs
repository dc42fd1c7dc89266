// SPDX-License-Identifier: GPL-2.0

//! `sluice record`, as a user runs it.

mod budget;
mod cost;
mod last;
mod trouble;

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use serde_json::Value;
use sluice_check::report::Report;

use super::command::command;
use super::throttle::allow_unprivileged_perf;
use super::{Test, SMALL_RING};
use crate::ktap::note;
use crate::record::NOBODY;
use crate::rig::Rig;
use crate::system::Setting;
use crate::workload::Workload;

const ROOT: u32 = 0;

pub fn tests() -> Vec<Test> {
    let whole = vec![
        Test::new("record.whole.root", |rig| whole(rig, ROOT)),
        Test::new("record.whole.unprivileged", |rig| whole(rig, NOBODY)),
        Test::new("record.whole.attached", attached),
    ];
    let groups = [
        whole,
        last::tests(),
        budget::tests(),
        cost::tests(),
        trouble::tests(),
    ];
    groups.into_iter().flatten().collect()
}

/// A user's shell in the scratch directory, in which `$SLUICE` is the command.
struct Shell<'a> {
    rig: &'a Rig<'a>,
    user: u32,
    _paranoia: Setting,
}

/// What a line has done.
struct Ran {
    status: i32,
    output: String,
    messages: String,
}

impl Ran {
    fn expect(self, status: i32, words: &[&str]) -> Result<Self> {
        let has_words = words.iter().all(|word| self.messages.contains(word));
        ensure!(
            self.status == status && has_words,
            "wanted status {status} and {words:?}, but got {} and: {}",
            self.status,
            self.messages
        );
        Ok(self)
    }

    fn summary(&self) -> Result<Value> {
        let line = self.output.lines().find(|line| line.starts_with('{'));
        Ok(serde_json::from_str(line.context("there is no summary")?)?)
    }
}

impl<'a> Shell<'a> {
    fn new(rig: &'a Rig, user: u32) -> Result<Self> {
        rig.bring("sluice_server")?;
        rig.bring("sluice_phases")?;
        Ok(Self {
            rig,
            user,
            _paranoia: allow_unprivileged_perf()?,
        })
    }

    fn command(&self, line: &str) -> Result<Command> {
        let mut shell = Command::new("bash");
        shell.args(["-c", line]).current_dir(self.rig.scratch());
        shell
            .env("SLUICE", command()?.get_program())
            .env("HOME", self.rig.scratch());
        shell.uid(self.user).gid(self.user);
        Ok(shell)
    }

    fn run(&self, line: &str) -> Result<Ran> {
        let output = self.command(line)?.output()?;
        Ok(Ran {
            status: output.status.code().unwrap_or(-1),
            output: String::from_utf8(output.stdout)?,
            messages: String::from_utf8(output.stderr)?,
        })
    }

    /// Runs `line`, in which `PROGRAM` is `workload`. Returns what stock perf decodes of that, and
    /// what the line has said.
    fn check(&self, line: &str, workload: &Workload) -> Result<(Report, Ran)> {
        let (words, watch) = workload.prepare(self.rig);
        let ran = self
            .run(&line.replace("PROGRAM", &words.join(" ")))?
            .expect(0, &[])?;
        fs::write(&watch.output, &ran.output)?;
        let data = self.rig.new_file("data");
        fs::copy(self.rig.scratch().join("perf.data"), &data)?;
        let report = self.rig.check(&data, &watch.output, &[])?;
        note(&report);
        Ok((report, ran))
    }
}

fn crowd(rig: &Rig, bytes: u64) -> Workload {
    let workload = Workload::of(bytes).walkers(2 * rig.cpus.len() as u64);
    workload.rounds(8).with("--migrate")
}

fn whole(rig: &Rig, user: u32) -> Result<()> {
    // With nothing of their own to lock, a user's rings are so small that the program is held.
    let line = "ulimit -l 512; echo go | $SLUICE record -- PROGRAM";
    let (report, ran) = Shell::new(rig, user)?.check(line, &crowd(rig, 16 * SMALL_RING))?;
    note(&ran.messages);
    ensure!(report.is_flawless(), "perf does not decode what ran");
    ran.expect(0, &["perf.data: complete\n", "held"]).map(drop)
}

fn attached(rig: &Rig) -> Result<()> {
    let line = "mkfifo gate; PROGRAM <>gate >output & program=$!; \
                until grep -q ready output; do sleep 0.1; done; \
                $SLUICE record -p $program & until test -s perf.data; do sleep 0.1; done; \
                echo go >gate; wait $! && cat output";
    let (report, ran) = Shell::new(rig, NOBODY)?.check(line, &crowd(rig, 4 * SMALL_RING))?;
    ensure!(report.is_flawless(), "perf does not decode what ran");
    ran.expect(0, &["perf.data: complete\n"]).map(drop)
}
