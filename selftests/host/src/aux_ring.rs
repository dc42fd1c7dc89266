// SPDX-License-Identifier: GPL-2.0

//! perf's AUX ring, as a driver and a reader see it. It panics where the driver misuses it.

use crate::logic::ring::{Ring, Window};

struct Transaction {
    window: Window,
    written: Vec<u8>,
}

pub struct Aux {
    ring: Ring,
    head: usize,
    tail: usize,
    transaction: Option<Transaction>,
    /// perf has woken the reader, which has not yet found the ring empty.
    pub woken: bool,
    /// No further transaction can begin.
    pub unmapped: bool,
}

impl Aux {
    /// Creates a ring with `unread` bytes in it, past the `read` that the reader has had.
    pub fn new(ring: Ring, read: usize, unread: usize) -> Self {
        let mut aux = Self {
            ring,
            head: read,
            tail: read,
            transaction: None,
            woken: false,
            unmapped: false,
        };
        aux.advance(unread);
        aux
    }

    pub fn unread(&self) -> usize {
        self.head - self.tail
    }

    /// Returns what a transaction would be granted now. One byte always stays unused.
    pub fn free(&self) -> usize {
        self.ring.size - 1 - self.unread()
    }

    /// Returns the open transaction, which knows nothing of what was read since it began.
    pub fn window(&self) -> Option<Window> {
        Some(self.transaction.as_ref()?.window)
    }

    pub fn begin(&mut self) {
        if self.unmapped || self.transaction.is_some() {
            return;
        }
        let mut window = Window {
            head: self.head,
            free: 0,
            wakeup: 0,
        };
        if !self.ring.overwrite {
            assert!(self.free() > 0, "perf disables an event on a full ring");
            window.free = self.free();
            window.wakeup = self.next_wakeup();
        }
        let written = Vec::new();
        self.transaction = Some(Transaction { window, written });
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let open = self.transaction.as_mut().expect("no transaction to write");
        let granted = if self.ring.overwrite {
            self.ring.size
        } else {
            open.window.free
        };
        assert!(offset + bytes.len() <= granted, "write outside the window");
        assert_eq!(offset, open.written.len(), "a hole or an overlap");
        open.written.extend_from_slice(bytes);
    }

    /// Publishes `len` bytes without a record, and returns them.
    pub fn skip(&mut self, len: usize) -> Vec<u8> {
        let before = self.window().expect("no transaction to skip in");
        let skipped = self.end(len);
        let window = Window {
            head: self.head,
            free: before.free - len,
            wakeup: self.next_wakeup(),
        };
        let written = Vec::new();
        self.transaction = Some(Transaction { window, written });
        skipped
    }

    /// Ends the transaction with `len` bytes, and returns them.
    pub fn end(&mut self, len: usize) -> Vec<u8> {
        let open = self.transaction.take().expect("no transaction to end");
        assert_eq!(len, open.written.len(), "published other than was written");
        self.advance(len);
        open.written
    }

    /// Frees up to `len` bytes. Stock perf sleeps again only once it has found the ring empty.
    pub fn read(&mut self, len: usize) -> usize {
        let len = len.min(self.unread());
        self.tail += len;
        self.woken &= self.unread() > 0;
        len
    }

    /// The reader is woken at multiples of the watermark, wherever its tail is.
    fn next_wakeup(&self) -> usize {
        let watermark = match self.ring.aux_watermark {
            0 => self.ring.size / 2,
            chosen => chosen,
        };
        (self.head + 1).next_multiple_of(watermark)
    }

    fn advance(&mut self, len: usize) {
        if self.ring.overwrite {
            self.tail += len;
        } else {
            self.woken |= self.head + len >= self.next_wakeup();
        }
        self.head += len;
    }
}
