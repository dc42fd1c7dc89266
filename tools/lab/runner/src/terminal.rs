// SPDX-License-Identifier: GPL-2.0

//! The user's terminal, while it is lent to a shell in the guest.

use anyhow::Result;
use lab_protocol::Terminal;
use rustix::termios::{tcgetattr, tcgetwinsize, tcsetattr, OptionalActions, Termios};
use std::env;
use std::io::stdin;

/// `None` if the standard input is not a terminal.
pub fn describe() -> Option<Terminal> {
    let size = tcgetwinsize(stdin()).ok()?;
    Some(Terminal {
        name: env::var("TERM").unwrap_or_else(|_| "dumb".into()),
        rows: size.ws_row,
        columns: size.ws_col,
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
