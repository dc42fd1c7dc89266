// SPDX-License-Identifier: GPL-2.0

//! Drives `sluice_events`, a reader that does what stock perf never does.

use std::io::{BufRead, BufReader, Read};
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{ensure, Context, Result};

use crate::process::Process;
use crate::rig::Rig;
use crate::system;

pub struct Events {
    process: Process,
    answers: BufReader<ChildStdout>,
}

impl Events {
    pub fn start(rig: &Rig) -> Result<Self> {
        let mut command = Command::new(rig.bring("sluice_events")?);
        let mut process = Process::spawn("sluice_events", command.stdout(Stdio::piped()))?;
        Ok(Self {
            answers: BufReader::new(process.take_output().context("no output")?),
            process,
        })
    }

    /// Opens event `number` for the user code of `task` and its future children on `cpu`.
    pub fn open(&mut self, number: usize, task: &Process, cpu: usize) -> Result<()> {
        self.open_for(number, &format!("{} {cpu}", task.pid().as_raw_nonzero()))
    }

    /// Opens event `number` for the reader's own user code, on any CPU.
    pub fn open_on_itself(&mut self, number: usize) -> Result<()> {
        self.open_for(number, "0 -1")
    }

    /// Opens event `number` for all user code on `cpu`.
    pub fn open_on_cpu(&mut self, number: usize, cpu: usize) -> Result<()> {
        self.open_for(number, &format!("-1 {cpu}"))
    }

    fn open_for(&mut self, number: usize, target: &str) -> Result<()> {
        let pmu = system::read("/sys/bus/event_source/devices/cs_etm/type")?;
        self.run(&format!("open {number} {pmu} {target}")).map(drop)
    }

    /// All that is in the AUX ring of event `number`, committed or not.
    pub fn ring(&mut self, number: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.run(&format!("dump {number}"))? as usize];
        self.answers.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Runs a command of `workload/events.c`. A negative answer is an errno.
    pub fn answer(&mut self, command: &str) -> Result<i64> {
        self.process.tell(command)?;
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        let answer = line.trim().parse();
        answer.with_context(|| format!("{command}: no answer"))
    }

    /// The same for a command that must succeed.
    pub fn run(&mut self, command: &str) -> Result<u64> {
        let answer = self.answer(command)?;
        ensure!(
            answer >= 0,
            "{command}: {}",
            std::io::Error::from_raw_os_error(-answer as i32)
        );
        Ok(answer as u64)
    }
}
