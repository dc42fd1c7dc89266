// SPDX-License-Identifier: GPL-2.0

//! Runs the job's command, with its standard streams connected to the runner's.

use crate::link::Link;
use crate::output_device;
use anyhow::Result;
use lab_protocol::{read_chunk, shell_status, Job, Terminal, ToHost};
use rustix::io::Errno;
use rustix::process::{kill_process_group, wait, Pid, Signal, WaitOptions};
use rustix::pty::{ioctl_tiocgptpeer, openpt, unlockpt, OpenptFlags};
use rustix::termios::{tcsetwinsize, Winsize};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::{ffi::OsStrExt, net::UnixStream, process::ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::Receiver;
use std::thread;

const ENVIRONMENT: [(&str, &str); 4] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"),
    ("HOME", "/root"),
    ("USER", "root"),
    ("LOGNAME", "root"),
];

/// Returns the command's status once its output is sent and whatever it left running is dead.
pub fn run(job: &Job, link: &Link, input: Receiver<Vec<u8>>) -> Result<u8> {
    // Besides making a session, setsid reports a command that cannot be run as a shell would.
    let mut command = Command::new("/usr/bin/setsid");
    command.env_clear().envs(ENVIRONMENT).current_dir("/share");
    let (stdin, screen) = match &job.terminal {
        None => (connect_streams(&mut command, link)?, None),
        Some(terminal) => {
            let ours = connect_terminal(&mut command, terminal)?;
            (ours.try_clone()?, Some(ours))
        }
    };
    let arguments = job.command.iter().map(|bytes| OsStr::from_bytes(bytes));
    let pid = Pid::from_child(&command.arg("--").args(arguments).spawn()?);
    // It holds the terminal open, and the screen would never end.
    drop(command);

    let input_link = link.clone();
    thread::spawn(move || feed(stdin, &input_link, &input));
    thread::scope(|scope| {
        if let Some(screen) = screen {
            scope.spawn(|| show(screen, link));
        }
        let status = reap_until(pid)?;
        // To kill(2), group 1 means every process but init. There may be none.
        let _ = kill_process_group(Pid::INIT, Signal::KILL);
        while wait(WaitOptions::empty()).is_ok() {}
        Ok(status)
    })
}

/// Returns our end of the standard input.
fn connect_streams(command: &mut Command, link: &Link) -> Result<File> {
    // Given a pipe, `perf script` and `perf report` would read it and not perf.data.
    let (ours, theirs) = UnixStream::pair()?;
    command
        .stdin(OwnedFd::from(theirs))
        .stdout(output_device::create(
            "lab-stdout",
            link.clone(),
            ToHost::Stdout,
        )?)
        .stderr(output_device::create(
            "lab-stderr",
            link.clone(),
            ToHost::Stderr,
        )?);
    Ok(OwnedFd::from(ours).into())
}

/// Returns our end of the terminal.
fn connect_terminal(command: &mut Command, terminal: &Terminal) -> Result<File> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    let size = Winsize {
        ws_row: terminal.rows,
        ws_col: terminal.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&ours, size)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    command
        .arg("--ctty")
        .env("TERM", &terminal.name)
        .stdin(theirs.try_clone()?)
        .stdout(theirs.try_clone()?)
        .stderr(theirs);
    Ok(ours.into())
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

fn show(screen: File, link: &Link) {
    loop {
        let chunk = read_chunk(&screen);
        if chunk.is_empty() || link.send(&ToHost::Stdout(chunk)).is_err() {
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
