// SPDX-License-Identifier: GPL-2.0

//! Writes on another thread. A timeline is so large that the kernel's copy of it would otherwise
//! take a quarter of the one thread that makes it.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::sync::mpsc::{sync_channel, SyncSender};
use std::{panic, thread};

use anyhow::{Context, Result};

const BLOCK: usize = 64 << 10;
const MOST_BLOCKS: usize = 16;

struct Spool(SyncSender<Vec<u8>>);

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.into()).map_err(|_| ErrorKind::Other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What `make` writes and flushes is in `output` when this returns.
pub fn through<T>(
    mut output: impl Write + Send,
    make: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<T> {
    let (blocks, queue) = sync_channel::<Vec<u8>>(MOST_BLOCKS);
    thread::scope(|scope| {
        let writer = scope.spawn(move || {
            (queue.iter()).try_for_each(|block| output.write_all(&block))?;
            output.flush()
        });
        let made = make(&mut BufWriter::with_capacity(BLOCK, Spool(blocks)));
        // If the writer has failed, that is why `make` has.
        let written = writer
            .join()
            .unwrap_or_else(|panic| panic::resume_unwind(panic));
        written.context("cannot write the output").and(made)
    })
}
