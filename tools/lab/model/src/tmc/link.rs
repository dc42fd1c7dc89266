// SPDX-License-Identifier: GPL-2.0

//! The queue of an ETF that is a link: a hardware FIFO between two trace buses.

use std::collections::VecDeque;

/// Less than a frame's payload stays in the ETF's formatter until a flush.
const FRAME_PAYLOAD: usize = 15;

#[derive(Default)]
pub struct Link {
    bytes: VecDeque<u8>,
    /// The trace ID and length of each stretch of `bytes`.
    runs: VecDeque<(u8, usize)>,
}

impl Link {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, id: u8, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.bytes.extend(bytes);
            self.runs.push_back((id, bytes.len()));
        }
    }

    /// Offers bytes to `sink`, which says how many it took.
    pub fn forward(&mut self, flush: bool, mut sink: impl FnMut(u8, &[u8]) -> usize) {
        let kept = if flush { 0 } else { self.len() % FRAME_PAYLOAD };
        while let Some((id, run)) = self.runs.front_mut() {
            let (front, _) = self.bytes.as_slices();
            let offered = front.len().min(*run).min(self.bytes.len() - kept);
            if offered == 0 {
                return;
            }
            let taken = sink(*id, &front[..offered]);
            self.bytes.drain(..taken);
            *run -= taken;
            if *run == 0 {
                self.runs.pop_front();
            }
            if taken < offered {
                return;
            }
        }
    }
}
