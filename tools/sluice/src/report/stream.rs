// SPDX-License-Identifier: GPL-2.0

//! Follows the packets of one CPU's trace unit.

use std::cmp::Ordering;
use std::mem;

use super::counts::Counts;
use super::opencsd::{Listener, Packet};

/// Whether `bytes` are what a sink or its driver fills space with: zeros, Ignore packets, or
/// frames of the null ID.
pub fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| matches!(byte, 0x00 | 0x01 | 0x70))
}

#[derive(Default)]
pub struct Stream {
    /// Since the audit last took them.
    pub counts: Counts,
    pub last_timestamp: Option<u64>,
    synced: bool,
    /// The run of bytes that the decoder is skipping, and whether any of it is trace.
    skipping: (u64, bool),
}

impl Stream {
    fn end_skip(&mut self) {
        if let (bytes, true) = mem::take(&mut self.skipping) {
            self.counts.skipped_bytes += bytes;
        }
    }

    fn timestamp(&mut self, now: u64) {
        self.counts.timestamps += 1;
        match self.last_timestamp.replace(now).map(|last| now.cmp(&last)) {
            Some(Ordering::Equal) => self.counts.repeated_timestamps += 1,
            Some(Ordering::Less) => self.counts.backward_timestamps += 1,
            Some(Ordering::Greater) | None => {}
        }
    }
}

impl Listener for Stream {
    fn packet(&mut self, packet: Packet, bytes: &[u8]) {
        self.counts.source_bytes += bytes.len() as u64;
        match packet {
            Packet::Sync => {
                self.end_skip();
                self.synced = true;
            }
            _ if !self.synced || packet == Packet::Unfinished => {
                self.skipping.0 += bytes.len() as u64;
                self.skipping.1 |= !is_padding(bytes);
            }
            Packet::Timestamp(now) => self.timestamp(now),
            Packet::Overflow => self.counts.overflows += 1,
            Packet::Bad => self.counts.bad_packets += 1,
            Packet::Unfinished | Packet::Other => {}
        }
    }

    fn reset(&mut self) {
        self.end_skip();
        self.synced = false;
    }
}
