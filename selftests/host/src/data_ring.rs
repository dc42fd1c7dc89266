// SPDX-License-Identifier: GPL-2.0

//! perf's data ring, which takes a record for each context switch and each piece of trace.

const RECORD: usize = 64;

pub struct DataRing {
    /// 0 for one so large that it never matters.
    pub size: usize,
    pub head: usize,
    pub tail: usize,
    /// perf has woken the reader, which has not yet emptied the ring.
    pub woken: bool,
    pub lost_records: usize,
}

impl DataRing {
    /// The reader has had perf's first record.
    pub fn new(size: usize) -> Self {
        Self {
            size,
            head: RECORD,
            tail: RECORD,
            woken: false,
            lost_records: 0,
        }
    }

    pub fn write_record(&mut self) {
        if self.size == 0 {
            return;
        } else if self.is_full() {
            self.lost_records += 1;
            return;
        }
        self.head += RECORD;
        self.woken |= self.head % (self.size / 2) == RECORD;
    }

    /// Returns whether the next record would be lost.
    pub fn is_full(&self) -> bool {
        self.size > 0 && self.head - self.tail + RECORD >= self.size
    }

    /// Returns whether it has less than the three eighths free that the design keeps.
    pub fn is_low(&self) -> bool {
        self.head - self.tail > self.size / 8 * 5
    }

    /// Empties it, and returns whether that freed anything.
    pub fn read(&mut self) -> bool {
        self.woken = false;
        std::mem::replace(&mut self.tail, self.head) != self.head
    }
}
