// SPDX-License-Identifier: GPL-2.0

//! The init process of the lab's boards: runs the runner's job and powers off.
//!
//! Started under any other process ID, it is the `on-host` command.

#![forbid(unsafe_code)]

mod boot;
mod command;
mod leaks;
mod link;
mod on_host;
mod output_device;

use anyhow::{Context, Result};
use lab_protocol::{path, Job, GUEST_ERROR};
use link::Link;
use rustix::system::{reboot, RebootCommand};
use std::fs::File;
use std::io::BufReader;
use std::process::{self, ExitCode};
use std::{thread, time::Duration};

/// Lets work that the kernel deferred at the command's exit run, and warn if it is going to.
const SETTLING_TIME: Duration = Duration::from_millis(50);

fn main() -> ExitCode {
    if process::id() != 1 {
        return on_host::client().unwrap_or_else(|error| {
            eprintln!("on-host: {error:#}");
            ExitCode::from(125)
        });
    }
    if let Err(error) = init() {
        eprintln!("{GUEST_ERROR}{error:#}");
        // Best effort: the console is buffered, and this is the only word of the cause.
        let _ = rustix::termios::tcdrain(std::io::stderr());
    }
    // If this returns, the end of init panics the kernel, which stops the board too.
    let _ = reboot(RebootCommand::PowerOff);
    ExitCode::FAILURE
}

fn init() -> Result<()> {
    let job = File::open(path::JOB).context(path::JOB)?;
    let job: Job = lab_protocol::receive(&mut BufReader::new(job))?;
    boot::bring_up(&job)?;

    let (link, inbox) = Link::open()?;
    if job.host_commands {
        on_host::serve(link.clone(), inbox.host_outcomes)?;
    }
    let status = command::run(&job, &link, inbox.input)?;
    rustix::fs::sync();
    thread::sleep(SETTLING_TIME);
    leaks::expect_none()?;
    link.send(&lab_protocol::ToHost::Exited(status))?;
    Ok(inbox.power_off.recv()?)
}
