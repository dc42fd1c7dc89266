// SPDX-License-Identifier: GPL-2.0

//! Runs the job's command, with its standard streams connected to the runner's.

use crate::link::Link;
use anyhow::Result;
use lab_protocol::{read_chunk, shell_status, Job, Streams, ToHost};
use rustix::io::Errno;
use rustix::pipe::{pipe_with, PipeFlags};
use rustix::process::{kill_process_group, wait, Pid, Signal, WaitOptions};
use rustix::pty::{ioctl_tiocgptpeer, openpt, unlockpt, OpenptFlags};
use rustix::termios::{tcsetwinsize, Winsize};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::{ffi::OsStrExt, process::ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::Receiver;
use std::thread;

const ENVIRONMENT: [(&str, &str); 4] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"),
    ("HOME", "/root"),
    ("USER", "root"),
    ("LOGNAME", "root"),
];

/// Our ends of the command's streams.
struct Ends {
    stdin: OwnedFd,
    stdout: OwnedFd,
    stderr: Option<OwnedFd>,
}

/// Returns the command's status once its output is sent and whatever it left running is dead.
pub fn run(job: &Job, link: &Link, input: Receiver<Vec<u8>>) -> Result<u8> {
    let (pid, ends) = spawn(job)?;
    let input_link = link.clone();
    thread::spawn(move || feed(ends.stdin.into(), &input_link, &input));
    thread::scope(|scope| {
        scope.spawn(|| forward(ends.stdout.into(), link, ToHost::Stdout));
        if let Some(stderr) = ends.stderr {
            scope.spawn(|| forward(stderr.into(), link, ToHost::Stderr));
        }
        let status = reap_until(pid)?;
        // To kill(2), group 1 means every process but init. There may be none.
        let _ = kill_process_group(Pid::INIT, Signal::KILL);
        while wait(WaitOptions::empty()).is_ok() {}
        Ok(status)
    })
}

fn spawn(job: &Job) -> Result<(Pid, Ends)> {
    // Besides making a session, setsid reports a command that cannot be run as a shell would.
    let mut command = Command::new("/usr/bin/setsid");
    command.env_clear().envs(ENVIRONMENT).current_dir("/share");
    let ends = match &job.streams {
        Streams::Pipes => connect_pipes(&mut command, false)?,
        Streams::MergedPipes => connect_pipes(&mut command, true)?,
        Streams::Terminal {
            name,
            rows,
            columns,
        } => connect_terminal(command.arg("--ctty").env("TERM", name), *rows, *columns)?,
    };
    let arguments = job.command.iter().map(|bytes| OsStr::from_bytes(bytes));
    let child = command.arg("--").args(arguments).spawn()?;
    Ok((Pid::from_child(&child), ends))
}

fn connect_pipes(command: &mut Command, merged: bool) -> Result<Ends> {
    let (child_stdin, stdin) = pipe_with(PipeFlags::CLOEXEC)?;
    let (stdout, child_stdout) = pipe_with(PipeFlags::CLOEXEC)?;
    let (stderr, child_stderr) = if merged {
        (None, child_stdout.try_clone()?)
    } else {
        let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
        (Some(ours), theirs)
    };
    command
        .stdin(child_stdin)
        .stdout(child_stdout)
        .stderr(child_stderr);
    Ok(Ends {
        stdin,
        stdout,
        stderr,
    })
}

fn connect_terminal(command: &mut Command, rows: u16, columns: u16) -> Result<Ends> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&ours, size)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    command
        .stdin(theirs.try_clone()?)
        .stdout(theirs.try_clone()?)
        .stderr(theirs);
    Ok(Ends {
        stdin: ours.try_clone()?,
        stdout: ours,
        stderr: None,
    })
}

/// Asks for one chunk at a time, so that unread input never blocks the link.
fn feed(mut stdin: File, link: &Link, input: &Receiver<Vec<u8>>) {
    while link.send(&ToHost::WantInput).is_ok() {
        let chunk = input.recv().unwrap_or_default();
        if chunk.is_empty() || stdin.write_all(&chunk).is_err() {
            return;
        }
    }
}

fn forward(output: File, link: &Link, message: fn(Vec<u8>) -> ToHost) {
    loop {
        let chunk = read_chunk(&output);
        if chunk.is_empty() || link.send(&message(chunk)).is_err() {
            return;
        }
    }
}

/// Init inherits every orphan, so it waits for any child.
fn reap_until(command: Pid) -> Result<u8> {
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command => {
                return Ok(shell_status(ExitStatus::from_raw(status.as_raw())));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
