// SPDX-License-Identifier: GPL-2.0

//! Threads of the workload that wake in the kernel, and block again before any user code.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::fs::{mkfifoat, Mode, CWD};

use crate::rig::Rig;

pub struct Writers {
    /// For the workload's command line.
    pub options: String,
    fifo: File,
}

impl Writers {
    pub fn new(rig: &Rig, count: usize) -> Result<Self> {
        let path = rig.new_file("fifo");
        mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
        Ok(Self {
            options: format!("--writers={count} --fifo={}", path.display()),
            fifo: File::options().read(true).write(true).open(path)?,
        })
    }

    /// Wakes about `count` of them, each in its turn, unless they are held or gone.
    pub fn wake(&self, count: usize) -> Result<()> {
        // A writer fills all that is free, and a pipe holds 16 pages.
        let mut pages = vec![0; 16 * rustix::param::page_size()];
        let timeout = Timespec::try_from(Duration::from_millis(20))?;
        for _ in 0..count {
            let mut fifo = [PollFd::new(&self.fifo, PollFlags::IN)];
            if poll(&mut fifo, Some(&timeout))? == 0 || (&self.fifo).read(&mut pages)? == 0 {
                break;
            }
        }
        Ok(())
    }
}
