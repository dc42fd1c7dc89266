// SPDX-License-Identifier: GPL-2.0

//! perf's AUX ring, as a driver and a reader see it. It panics where the driver misuses it.

use crate::logic::ring::{Handle, Ring};

pub struct Aux {
    ring: Ring,
    head: usize,
    tail: usize,
    transaction: Option<Handle>,
    /// How far past the head the last transaction allowed writes.
    granted: usize,
    /// What has been written past the head.
    written: Vec<u8>,
    /// A device has written some of that.
    in_place: bool,
    /// Bytes past the head of a snapshot ring that lie over records which perf still trusts.
    stray: usize,
    /// perf has woken the reader, which has not yet found the ring empty.
    pub woken: bool,
    /// No further transaction can begin.
    pub unmapped: bool,
    /// The head in its user page.
    pub shown_head: usize,
    /// It is a snapshot ring, and has had a record.
    pub has_snapshot: bool,
}

impl Aux {
    /// Creates a ring with `unread` bytes in it, past the `read` that the reader has had.
    pub fn new(ring: Ring, read: usize, unread: usize) -> Self {
        let mut aux = Self {
            ring,
            head: read,
            tail: read,
            transaction: None,
            granted: 0,
            written: Vec::new(),
            in_place: false,
            stray: 0,
            woken: false,
            unmapped: false,
            shown_head: 0,
            has_snapshot: false,
        };
        aux.advance(unread);
        aux
    }

    pub fn ring(&self) -> Ring {
        self.ring
    }

    pub fn size(&self) -> usize {
        self.ring.size
    }

    pub fn head(&self) -> usize {
        self.head
    }

    pub fn granted(&self) -> usize {
        self.granted
    }

    pub fn unread(&self) -> usize {
        self.head - self.tail
    }

    /// Returns what a transaction would be granted now. One byte always stays unused.
    pub fn free(&self) -> usize {
        self.ring.size - 1 - self.unread()
    }

    /// Returns the open transaction, which knows nothing of what was read since it began.
    pub fn handle(&self) -> Option<Handle> {
        self.transaction
    }

    pub fn begin(&mut self) {
        if self.unmapped || self.transaction.is_some() {
            return;
        }
        let mut window = Handle {
            head: self.head,
            free: 0,
            wakeup: 0,
        };
        self.granted = self.ring.size;
        if !self.ring.overwrite {
            assert!(self.free() > 0, "perf disables an event on a full ring");
            window.free = self.free();
            window.wakeup = self.next_wakeup();
            self.granted = window.free;
        }
        self.transaction = Some(window);
    }

    /// Stores the driver's `bytes` at `offset` past the head.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(self.transaction.is_some(), "no transaction to write");
        assert!(self.in_place || offset >= self.written.len(), "an overlap");
        self.store(offset, bytes);
    }

    /// Stores a device's `bytes` at `offset` in the ring. They outlast an empty transaction.
    pub fn write_in_place(&mut self, offset: usize, bytes: &[u8]) {
        self.in_place = true;
        self.store(offset.wrapping_sub(self.head) & (self.size() - 1), bytes);
    }

    /// Publishes `len` bytes without a record, and returns them.
    pub fn skip(&mut self, len: usize) -> Vec<u8> {
        let before = self.handle().expect("no transaction to skip in");
        // A snapshot's head passes whatever a device may have written before a loss.
        let skipped = if self.ring.overwrite && (self.in_place || self.written.is_empty()) {
            let stray = std::mem::take(&mut self.stray) + self.written.len();
            assert!(len >= stray, "left unpublished");
            self.in_place = false;
            self.written.clear();
            self.advance(len);
            Vec::new()
        } else {
            self.end(len)
        };
        let mut window = Handle {
            head: self.head,
            ..before
        };
        if !self.ring.overwrite {
            self.granted -= len;
            (window.free, window.wakeup) = (self.granted, self.next_wakeup());
        }
        self.transaction = Some(window);
        skipped
    }

    /// Ends the transaction with `len` bytes, and returns them.
    pub fn end(&mut self, len: usize) -> Vec<u8> {
        self.transaction.take().expect("no transaction to end");
        if len == 0 && self.in_place {
            return Vec::new();
        }
        let mut written = std::mem::take(&mut self.written);
        assert!(len <= written.len(), "published what was never written");
        let in_place = std::mem::take(&mut self.in_place);
        assert!(in_place || len == written.len(), "left unpublished");
        assert_eq!(self.stray, 0, "left unpublished");
        if self.ring.overwrite {
            self.stray = written.len() - len;
        }
        self.has_snapshot |= self.ring.overwrite && len > 0;
        self.advance(len);
        self.shown_head = self.head;
        written.truncate(len);
        written
    }

    /// Frees up to `len` bytes. Stock perf sleeps again only once it has found the ring empty.
    pub fn read(&mut self, len: usize) -> usize {
        let len = len.min(self.unread());
        self.tail += len;
        self.woken &= self.unread() > 0;
        len
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        assert!(end <= self.granted, "write outside the window");
        assert_eq!(self.stray, 0, "left unpublished");
        let old = self.written.get_mut(offset..).expect("a hole");
        let (over, new) = bytes.split_at(bytes.len().min(old.len()));
        old[..over.len()].copy_from_slice(over);
        self.written.extend_from_slice(new);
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
