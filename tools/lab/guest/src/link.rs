// SPDX-License-Identifier: GPL-2.0

//! The guest's end of the serial port to the runner.

use anyhow::{Context, Result};
use lab_protocol::{HostOutcome, ToGuest, ToHost};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::sync::mpsc::{channel, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::{thread, time::Duration};

#[derive(Clone)]
pub struct Link(Arc<Mutex<File>>);

/// The runner's messages, sorted by who waits for them.
pub struct Inbox {
    pub input: Receiver<Vec<u8>>,
    pub host_outcomes: Receiver<HostOutcome>,
    pub power_off: Receiver<()>,
}

impl Link {
    pub fn open() -> Result<(Self, Inbox)> {
        let port = open_port().context("cannot open the port to the runner")?;
        let mut from_host = BufReader::new(port.try_clone()?);
        let link = Self(Arc::new(Mutex::new(port)));
        // Until the port is connected a write waits, but a read reports the end of the file.
        link.send(&ToHost::Alive)?;

        let (input_sender, input) = channel();
        let (outcome_sender, host_outcomes) = channel();
        let (power_off_sender, power_off) = channel();
        let replies = link.clone();
        thread::spawn(move || {
            while let Ok(message) = lab_protocol::receive(&mut from_host) {
                // A message that nobody waits for any longer can be dropped.
                match message {
                    ToGuest::Ping => drop(replies.send(&ToHost::Alive)),
                    ToGuest::Input(bytes) => drop(input_sender.send(bytes)),
                    ToGuest::RanOnHost(outcome) => drop(outcome_sender.send(outcome)),
                    ToGuest::PowerOff => drop(power_off_sender.send(())),
                    ToGuest::Crash => drop(fs::write("/proc/sysrq-trigger", "_tc")),
                }
            }
        });
        let inbox = Inbox {
            input,
            host_outcomes,
            power_off,
        };
        Ok((link, inbox))
    }

    pub fn send(&self, message: &ToHost) -> io::Result<()> {
        let port = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        lab_protocol::send(&*port, message)
    }
}

/// The kernel adds the port some time after probing; the runner notices if it never does.
fn open_port() -> io::Result<File> {
    loop {
        for device in fs::read_dir("/dev")? {
            let device = device?;
            if device.file_name().as_encoded_bytes().starts_with(b"vport") {
                return File::options().read(true).write(true).open(device.path());
            }
        }
        thread::sleep(Duration::from_millis(1));
    }
}
