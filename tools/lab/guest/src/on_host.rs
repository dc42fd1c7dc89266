// SPDX-License-Identifier: GPL-2.0

//! The `on-host` command, and the thread in init that relays its requests to the runner.

use crate::link::Link;
use anyhow::{ensure, Context, Result};
use lab_protocol::{receive, send, Arguments, HostOutcome, ToHost};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::{ffi::OsStringExt, fs::PermissionsExt};
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::Receiver;
use std::{env, thread};

pub const SPOOL: &str = "/run/on-host";
const SOCKET: &str = "/run/on-host.socket";

pub fn serve(link: Link, outcomes: Receiver<HostOutcome>) -> Result<()> {
    let listener = UnixListener::bind(SOCKET)?;
    fs::set_permissions(SOCKET, Permissions::from_mode(0o666))?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            // A client that was killed meanwhile is no concern of the next one.
            let _ = relay(client, &link, &outcomes);
        }
    });
    Ok(())
}

fn relay(mut client: UnixStream, link: &Link, outcomes: &Receiver<HostOutcome>) -> Result<()> {
    link.send(&ToHost::RunOnHost(receive(&mut client)?))?;
    Ok(send(client, &outcomes.recv()?)?)
}

pub fn client() -> Result<ExitCode> {
    let command: Arguments = env::args_os().skip(1).map(OsStringExt::into_vec).collect();
    ensure!(!command.is_empty(), "usage: on-host COMMAND [ARG]...");
    // The host must see what the guest has written to files that are still open.
    rustix::fs::syncfs(File::open("/share")?)?;

    let mut init = UnixStream::connect(SOCKET).context(SOCKET)?;
    send(&init, &command)?;
    let outcome: HostOutcome = receive(&mut init)?;
    deliver(&outcome.stdout, io::stdout())?;
    deliver(&outcome.stderr, io::stderr())?;
    Ok(outcome.status.into())
}

fn deliver(name: &str, mut to: impl Write) -> Result<()> {
    let path = Path::new(SPOOL).join(name);
    let copied = io::copy(&mut File::open(&path)?, &mut to).and_then(|_| to.flush());
    fs::remove_file(path)?;
    match copied {
        // As in `on-host ... | head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}
