// SPDX-License-Identifier: GPL-2.0

//! The process to record: a child that waits before its `exec`, or one that is running.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::io::{retry_on_intr, Errno};
use rustix::process::{kill_process, pidfd_open, waitpid, Pid, PidfdFlags, Signal, WaitOptions};

use crate::report::printable;

pub struct Program {
    pub pid: u32,
    pub name: String,
    pub is_child: bool,
    /// It is stopped under ptrace, before its `main`, and is killed if this is dropped.
    pub is_held: bool,
    exit: OwnedFd,
    /// The child goes on when this is written to, and exits when it is closed.
    gate: Option<UnixStream>,
    status: Option<ExitStatus>,
}

fn ptrace(request: libc::c_uint, pid: u32, signal: i32) -> io::Result<()> {
    // SAFETY: none of the requests in this file takes a pointer.
    match unsafe { libc::ptrace(request, pid, 0usize, signal as usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Answers with the error, if there is one.
fn exec_when_told(mut gate: UnixStream, command: &[OsString], holds: bool) -> ! {
    let mut attempt = || {
        gate.read_exact(&mut [0])?;
        if holds {
            let refused =
                |error| format!("--on needs ptrace to start a command, or else -p: {error}");
            ptrace(libc::PTRACE_TRACEME, 0, 0).map_err(|error| io::Error::other(refused(error)))?;
        }
        Err(Command::new(&command[0]).args(&command[1..]).exec())
    };
    let Err::<std::convert::Infallible, io::Error>(error) = attempt();
    let _ = write!(gate, "{error}");
    // SAFETY: it takes no pointer.
    unsafe { libc::_exit(127) }
}

impl Program {
    pub fn find(pid: i32) -> Result<Self> {
        let id = Pid::from_raw(pid).context("no process has that ID")?;
        let exit = match pidfd_open(id, PidfdFlags::empty()) {
            Err(Errno::SRCH) => bail!("there is no process with PID {pid}"),
            Err(Errno::INVAL | Errno::NOENT) => bail!("{pid} is a thread: give its process's PID"),
            exit => exit?,
        };
        Ok(Self {
            pid: pid as u32,
            name: printable(&super::process::name(pid as u32)),
            is_child: false,
            is_held: false,
            exit,
            gate: None,
            status: None,
        })
    }

    /// If it `holds` the program, that stops at its first instruction.
    pub fn prepare(command: &[OsString], holds: bool) -> Result<Self> {
        let (gate, childs_end) = UnixStream::pair()?;
        // SAFETY: this process has only one thread.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()).context("cannot start a process"),
            0 => {
                drop(gate);
                exec_when_told(childs_end, command, holds)
            }
            pid => {
                let mut program = Self::find(pid)?;
                program.name = printable(&command[0].to_string_lossy());
                (program.is_child, program.is_held, program.gate) = (true, holds, Some(gate));
                Ok(program)
            }
        }
    }

    fn id(&self) -> Option<Pid> {
        Pid::from_raw(self.pid as i32)
    }

    /// Lets a child run its command.
    pub fn start(&mut self) -> Result<()> {
        if let Some(mut gate) = self.gate.take() {
            let mut error = String::new();
            gate.write_all(&[0])?;
            gate.read_to_string(&mut error)?;
            ensure!(error.is_empty(), "cannot run {}: {error}", self.name);
        }
        match self.is_held {
            true => self.wait_for_trap(),
            false => Ok(()),
        }
    }

    /// Lets a program that is held run to its next SIGTRAP.
    pub fn run_to_trap(&mut self) -> Result<()> {
        ptrace(libc::PTRACE_CONT, self.pid, 0)?;
        self.wait_for_trap()
    }

    fn wait_for_trap(&mut self) -> Result<()> {
        loop {
            let waited = retry_on_intr(|| waitpid(self.id(), WaitOptions::empty()))?;
            match waited.and_then(|(_, status)| status.stopping_signal()) {
                Some(libc::SIGTRAP) => return Ok(()),
                Some(signal) => ptrace(libc::PTRACE_CONT, self.pid, signal)?,
                None => {
                    self.is_held = false;
                    bail!("{} ended before it had loaded its libraries", self.name)
                }
            }
        }
    }

    pub fn release(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_held) {
            ptrace(libc::PTRACE_DETACH, self.pid, 0)?;
        }
        Ok(())
    }

    /// It becomes readable once all the threads have exited, and their trace is in the rings.
    pub fn exit(&self) -> BorrowedFd<'_> {
        self.exit.as_fd()
    }

    /// Whether it has ended, or does so within `timeout` and before a signal comes.
    pub fn ends_within(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).ok();
        poll(
            &mut [PollFd::new(&self.exit, PollFlags::IN)],
            timeout.as_ref(),
        ) == Ok(1)
    }

    /// Present once it has ended.
    pub fn status(&mut self) -> Option<ExitStatus> {
        if self.status.is_none() && self.ends_within(Duration::ZERO) {
            let status = match self.is_child {
                true => (waitpid(self.id(), WaitOptions::empty()).ok().flatten())
                    .map(|(_, status)| status.as_raw()),
                false => super::process::wait_status(self.pid),
            };
            self.status = status
                .or_else(|| self.reaped_status())
                .map(ExitStatus::from_raw);
        }
        self.status
    }

    /// The kernel keeps it for as long as the process has a pidfd.
    fn reaped_status(&self) -> Option<i32> {
        // SAFETY: zeros are a valid structure, and the request has that structure's size.
        let (result, info) = unsafe {
            let mut info: libc::pidfd_info = std::mem::zeroed();
            info.mask = libc::PIDFD_INFO_EXIT.into();
            (
                libc::ioctl(self.exit.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info),
                info,
            )
        };
        (result == 0 && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0).then_some(info.exit_code)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if let Some(pid) = self.id().filter(|_| self.is_held) {
            // It can only have exited already.
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}
