// SPDX-License-Identifier: GPL-2.0

//! The conversation with the guest, from boot to power-off.

use crate::host_command::HostCommands;
use crate::machine::Machine;
use crate::terminal::RawTerminal;
use anyhow::{bail, ensure, Context, Result};
use lab_protocol::{read_chunk, Arguments, ToGuest, ToHost};
use std::io::{self, BufReader, ErrorKind, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{channel, sync_channel, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

/// A ping disturbs the guest a little, so only a guest that has been quiet this long gets one.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// For every eight CPUs, since they share a host thread.
const UNANSWERED_PINGS_IN_A_HANG: u32 = 12;
/// How long a guest that is out of time gets to log its tasks.
const CRASH_TIME: Duration = Duration::from_secs(20);
/// The status of a process that SIGPIPE killed.
const READER_GONE: u8 = 141;

pub struct Session {
    pub machine: Machine,
    pub host_commands: Option<HostCommands>,
    pub cpus: u8,
    pub interactive: bool,
    pub time_limit: Option<Duration>,
}

impl Session {
    /// Returns the command's status. However it ends, QEMU has exited.
    pub fn run(mut self, port: UnixStream) -> Result<u8> {
        let deadline = self.time_limit.map(|limit| Instant::now() + limit);
        let time_left = || deadline.map(|end| end.saturating_duration_since(Instant::now()));
        let from_guest = spawn_receiver(port.try_clone()?);
        let to_guest = spawn_sender(port);
        let input_requests = spawn_input(to_guest.clone(), self.interactive);
        // If the guest has gone, the end of `from_guest` says so.
        let send = |message| drop(to_guest.send(message));

        let mut raw_terminal = None;
        let mut unanswered_pings = 0;
        let mut status = None;
        while time_left() != Some(Duration::ZERO) {
            let timeout = time_left().map_or(PING_INTERVAL, |left| left.min(PING_INTERVAL));
            let message = match from_guest.recv_timeout(timeout) {
                Ok(message) => message,
                Err(RecvTimeoutError::Disconnected) => return self.conclude(status),
                Err(RecvTimeoutError::Timeout) => {
                    unanswered_pings += 1;
                    ensure!(
                        unanswered_pings
                            < UNANSWERED_PINGS_IN_A_HANG * u32::from(self.cpus.div_ceil(8)),
                        "hang: the guest has not answered for {} s",
                        (PING_INTERVAL * unanswered_pings).as_secs()
                    );
                    send(ToGuest::Ping);
                    continue;
                }
            };
            unanswered_pings = 0;
            match message {
                ToHost::Alive => {}
                ToHost::Stdout(bytes) if !pass_on(&bytes, io::stdout())? => return Ok(READER_GONE),
                ToHost::Stderr(bytes) if !pass_on(&bytes, io::stderr())? => return Ok(READER_GONE),
                ToHost::Stdout(_) | ToHost::Stderr(_) => {}
                ToHost::WantInput => {
                    // Not sooner, so that Ctrl-C can still interrupt the boot.
                    if self.interactive && raw_terminal.is_none() {
                        raw_terminal = Some(RawTerminal::enter()?);
                    }
                    input_requests.send(())?;
                }
                ToHost::RunOnHost(command) => send(self.run_on_host(command, time_left())?),
                ToHost::Exited(code) => {
                    status = Some(code);
                    send(ToGuest::PowerOff);
                }
            }
        }

        send(ToGuest::Crash);
        let end = Instant::now() + CRASH_TIME;
        while Instant::now() < end && from_guest.recv_timeout(CRASH_TIME).is_ok() {}
        bail!(
            "hang: the command was not done after {} s (SLUICE_TIMEOUT sets the limit)",
            self.time_limit.unwrap_or_default().as_secs()
        )
    }

    fn run_on_host(&mut self, command: Arguments, limit: Option<Duration>) -> Result<ToGuest> {
        let host = self.host_commands.as_mut();
        let host = host.context("the guest asked for a host command without --host-commands")?;
        let outcome = self.machine.paused(|| host.run(command, limit))?;
        Ok(ToGuest::RanOnHost(outcome))
    }

    fn conclude(&mut self, status: Option<u8>) -> Result<u8> {
        let qemu = self.machine.wait()?;
        ensure!(qemu.success(), "QEMU failed ({qemu})");
        status.context("the board stopped before the command had finished")
    }
}

/// Returns whether anybody is still reading.
fn pass_on(bytes: &[u8], mut to: impl Write) -> Result<bool> {
    match to.write_all(bytes).and_then(|()| to.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write the output"),
    }
}

/// The queue is bounded, so that a slow reader of our output slows the guest down.
fn spawn_receiver(port: UnixStream) -> Receiver<ToHost> {
    let (sender, receiver) = sync_channel(16);
    thread::spawn(move || {
        let mut port = BufReader::new(port);
        while lab_protocol::receive(&mut port).is_ok_and(|message| sender.send(message).is_ok()) {}
    });
    receiver
}

/// A thread of its own, so that a guest that has stopped reading cannot block the session.
fn spawn_sender(port: UnixStream) -> Sender<ToGuest> {
    let (sender, receiver) = channel();
    thread::spawn(move || {
        receiver
            .iter()
            .try_for_each(|message| lab_protocol::send(&port, &message))
    });
    sender
}

/// Answers each request with a chunk of our standard input.
fn spawn_input(to_guest: Sender<ToGuest>, interactive: bool) -> Sender<()> {
    // Reading the terminal would stop a run in the background, and swallow what is typed ahead.
    let readable = interactive || !io::stdin().is_terminal();
    let (sender, requests) = channel();
    thread::spawn(move || {
        requests.iter().try_for_each(|()| {
            let chunk = readable.then(|| read_chunk(io::stdin()));
            to_guest.send(ToGuest::Input(chunk.unwrap_or_default()))
        })
    });
    sender
}
