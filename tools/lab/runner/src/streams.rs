// SPDX-License-Identifier: GPL-2.0

//! Matches the command's standard streams to the runner's own.

use anyhow::Result;
use lab_protocol::Streams;
use rustix::fs::fstat;
use rustix::termios::{tcgetattr, tcgetwinsize, tcsetattr, OptionalActions, Termios};
use std::env;
use std::io::{stderr, stdin, stdout, IsTerminal};

pub fn choose(wants_shell: bool) -> Result<Streams> {
    if wants_shell && stdin().is_terminal() {
        let size = tcgetwinsize(stdin())?;
        return Ok(Streams::Terminal {
            name: env::var("TERM").unwrap_or_else(|_| "dumb".into()),
            rows: size.ws_row,
            columns: size.ws_col,
        });
    }
    let (out, err) = (fstat(stdout())?, fstat(stderr())?);
    Ok(if (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino) {
        Streams::MergedPipes
    } else {
        Streams::Pipes
    })
}

/// Until dropped, every key goes to the guest, Ctrl-C included.
pub struct RawTerminal(Termios);

impl RawTerminal {
    pub fn enter() -> Result<Self> {
        let original = tcgetattr(stdin())?;
        let mut raw = original.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(original))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // Fails only if the terminal has gone.
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
