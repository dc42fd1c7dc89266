// SPDX-License-Identifier: GPL-2.0

//! The bridge between a source and its funnel, which packs bytes into words of the bus.

use crate::etm::Etm;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flush {
    None,
    /// This many of the bytes that the source held at the request are still there.
    Collecting(usize),
    Done,
}

/// Sends a part of a word only for a flush, or ahead of another trace ID.
pub struct Bridge {
    word: usize,
    id: u8,
    held: Vec<u8>,
    flush: Flush,
}

impl Bridge {
    pub fn new(word: usize) -> Self {
        Self {
            word,
            id: 0,
            held: Vec::new(),
            flush: Flush::None,
        }
    }

    /// Takes at most `room` bytes from `etm`, and returns how many.
    pub fn carry(
        &mut self,
        etm: &mut Etm,
        flush: bool,
        room: usize,
        mut sink: impl FnMut(u8, &[u8]) -> usize,
    ) -> usize {
        let (mut offered, mut taken) = (0, 0);
        let flushing = flush && !self.flushed();
        etm.drain(flushing, |id, bytes| {
            offered = bytes.len();
            if self.send(if id == self.id { self.word } else { 1 }, &mut sink) {
                taken = offered.min(room);
                self.held.extend_from_slice(&bytes[..taken]);
                self.id = id;
            }
            taken
        });
        let sent = self.send(if flushing { 1 } else { self.word }, &mut sink);
        if flushing {
            let owed = match self.flush {
                Flush::Collecting(owed) => owed,
                _ => offered,
            };
            self.flush = match owed.saturating_sub(taken) {
                0 if sent => Flush::Done,
                owed => Flush::Collecting(owed),
            };
        }
        taken
    }

    /// A flush does not wait for trace that is younger than it.
    pub fn flushed(&self) -> bool {
        self.flush == Flush::Done
    }

    pub fn end_flush(&mut self) {
        self.flush = Flush::None;
    }

    /// Offers `sink` a whole number of `unit`s. Returns whether it took them all.
    fn send(&mut self, unit: usize, sink: &mut impl FnMut(u8, &[u8]) -> usize) -> bool {
        let ready = self.held.len() - self.held.len() % unit;
        if ready == 0 {
            return true;
        }
        let taken = sink(self.id, &self.held[..ready]);
        self.held.drain(..taken);
        taken == ready
    }
}
