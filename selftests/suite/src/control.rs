// SPDX-License-Identifier: GPL-2.0

//! The two FIFOs of `perf record --control`.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::Result;
use rustix::fs::{mkfifoat, Mode, OFlags, CWD};

use crate::process::wait_until;
use crate::rig::Rig;

pub struct Control {
    /// For perf's command line.
    pub option: String,
    commands: File,
    acknowledgements: File,
}

impl Control {
    pub fn new(rig: &Rig) -> Result<Self> {
        let paths = [rig.new_file("ctl"), rig.new_file("ack")];
        let open = |index: usize| -> Result<File> {
            mkfifoat(CWD, &paths[index], Mode::RUSR | Mode::WUSR)?;
            let mut options = File::options();
            options.read(true).write(true);
            Ok(options
                .custom_flags(OFlags::NONBLOCK.bits() as i32)
                .open(&paths[index])?)
        };
        Ok(Self {
            option: format!(
                "--control=fifo:{},{}",
                paths[0].display(),
                paths[1].display()
            ),
            commands: open(0)?,
            acknowledgements: open(1)?,
        })
    }

    pub fn run(&self, command: &str) -> Result<()> {
        (&self.commands).write_all(format!("{command}\n").as_bytes())?;
        wait_until(
            &format!("perf acknowledges `{command}`"),
            || match (&self.acknowledgements).read(&mut [0; 16]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
                length => Ok(length? > 0),
            },
        )
        .map(drop)
    }

    /// Returns once perf has been all the way round its loop, and so has served any signal.
    pub fn settle(&self) -> Result<()> {
        self.run("ping")?;
        self.run("ping")
    }
}
