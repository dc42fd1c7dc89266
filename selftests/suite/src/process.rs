// SPDX-License-Identifier: GPL-2.0

//! Child processes, and waits that cannot hang.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{
    kill_process, kill_process_group, pidfd_open, waitid, Pid, PidfdFlags, Signal, WaitId,
    WaitIdOptions,
};

/// After this long, a wait counts as a hang.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `is_done`, ever less often, and returns how long that took.
pub fn wait_until(what: &str, is_done: impl FnMut() -> Result<bool>) -> Result<Duration> {
    poll(what, Duration::MAX, is_done)
}

/// The same for a moment that must not be missed by more than a millisecond.
pub fn wait_closely(what: &str, is_done: impl FnMut() -> Result<bool>) -> Result<Duration> {
    poll(what, Duration::from_millis(1), is_done)
}

fn poll(
    what: &str,
    longest_sleep: Duration,
    mut is_done: impl FnMut() -> Result<bool>,
) -> Result<Duration> {
    let start = Instant::now();
    while !is_done()? {
        ensure!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        sleep((start.elapsed() / 16).clamp(Duration::from_micros(200), longest_sleep));
    }
    Ok(start.elapsed())
}

/// The standard output of a command that must succeed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {messages}");
    Ok(String::from_utf8(output.stdout)?)
}

/// A child in a process group of its own, all of which is killed if it is dropped unfinished.
pub struct Process {
    name: &'static str,
    child: Child,
}

impl Process {
    pub fn spawn(name: &'static str, command: &mut Command) -> Result<Self> {
        let child = command.process_group(0).stdin(Stdio::piped()).spawn();
        Ok(Self {
            name,
            child: child.with_context(|| format!("cannot run {name}"))?,
        })
    }

    pub fn take_output(&mut self) -> Option<ChildStdout> {
        self.child.stdout.take()
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        kill_process(self.pid(), signal).with_context(|| format!("cannot signal {}", self.name))
    }

    pub fn tell(&self, line: &str) -> std::io::Result<()> {
        let mut input = self
            .child
            .stdin
            .as_ref()
            .ok_or(std::io::ErrorKind::BrokenPipe)?;
        input.write_all(format!("{line}\n").as_bytes())
    }

    /// Whether it ends within `timeout`. Does not reap it, so its pid stays valid.
    pub fn ends_within(&self, timeout: Duration) -> Result<bool> {
        let pidfd = pidfd_open(self.pid(), PidfdFlags::empty())?;
        let timeout = Timespec::try_from(timeout)?;
        let ended = rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&timeout))
        });
        Ok(ended? > 0)
    }

    /// Whether its parent has been told of a stop or a continuation.
    pub fn has_stopped(&self) -> Result<bool> {
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::CONTINUED | WaitIdOptions::NOHANG;
        Ok(waitid(WaitId::Pid(self.pid()), changes)?.is_some())
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        ensure!(self.ends_within(TIMEOUT)?, "{} hangs", self.name);
        Ok(self.child.wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // The test has its verdict already, whatever happens here.
            let _ = kill_process_group(self.pid(), Signal::KILL);
            let _ = self.wait();
        }
    }
}
