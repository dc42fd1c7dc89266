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
                self.id = id;
                taken = self.pass(&bytes[..offered.min(room)], &mut sink);
            }
            taken
        });
        if flushing {
            let sent = self.send(1, &mut sink);
            let owed = match self.flush {
                // A closed port may have discarded some since.
                Flush::Collecting(owed) => owed.min(offered),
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

    /// Returns how many bytes it took: those that `sink` did, and at most one word to hold.
    fn pass(&mut self, bytes: &[u8], sink: &mut impl FnMut(u8, &[u8]) -> usize) -> usize {
        self.held.extend_from_slice(bytes);
        self.send(self.word, sink);
        let refused = self.held.len().saturating_sub(self.word);
        self.held.truncate(self.word);
        bytes.len() - refused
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::Bench;
    use crate::etm::regs::{OSLAR, PRGCTLR};
    use crate::faults::Faults;

    const SYNC_BYTES: usize = 15;

    /// A source that has stopped, and still holds its sync.
    fn source() -> Etm {
        let mut etm = Etm::new("etm0".into(), &Faults::default());
        for (offset, value) in [(0xfb0, 0xc5ac_ce55), (OSLAR, 0), (PRGCTLR, 1), (PRGCTLR, 0)] {
            etm.write(&mut Bench::new(0, 0), offset, value);
        }
        etm
    }

    #[test]
    fn a_stalled_bridge_holds_one_word() {
        let (mut bridge, mut etm) = (Bridge::new(4), source());
        assert_eq!(bridge.carry(&mut etm, false, 100, |_, _| 0), 4);
        assert_eq!(bridge.carry(&mut etm, false, 100, |_, _| 0), 0);
        let rest = bridge.carry(&mut etm, false, 100, |_, bytes| bytes.len());
        assert_eq!(rest, SYNC_BYTES - 4);
    }

    #[test]
    fn a_flush_does_not_wait_for_what_a_closed_port_discarded() {
        let (mut bridge, mut etm) = (Bridge::new(4), source());
        for (flush, room, flushed) in [(true, 4, false), (false, 100, false), (true, 100, true)] {
            bridge.carry(&mut etm, flush, room, |_, bytes| bytes.len());
            assert_eq!(bridge.flushed(), flushed);
        }
    }
}
