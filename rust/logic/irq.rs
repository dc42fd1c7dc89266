// SPDX-License-Identifier: GPL-2.0

//! Keeps a sink's interrupt from becoming a storm.
//!
//! The interrupt is a level that only a switch lowers. One that keeps coming without a switch is
//! masked until the next chunk, and the timer takes over meanwhile.

use super::chunk::Fill;

/// More than one, because the interrupt of a chunk may arrive after the timer has ended it.
const MAX_PER_CHUNK: u8 = 4;

/// The state of one sink's interrupt.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct IrqState {
    count: u8,
    /// Set once it has been masked.
    pub(crate) is_masked: bool,
}

impl IrqState {
    /// Counts an interrupt. Returns whether there have been too many.
    pub(crate) fn count(&mut self) -> bool {
        self.count = self.count.saturating_add(1);
        self.count >= MAX_PER_CHUNK
    }

    /// Notes that a new chunk has begun, unless the sink is stuck.
    pub(crate) fn chunk_started(&mut self, fill: Fill) {
        if fill != Fill::Stuck {
            self.count = 0;
        }
    }

    /// Returns whether it is masked, and need not be.
    pub(crate) fn can_unmask(&self) -> bool {
        self.is_masked && self.count < MAX_PER_CHUNK
    }

    /// Returns whether the caller is to unmask it.
    pub(crate) fn take_unmask(&mut self) -> bool {
        let unmask = self.can_unmask();
        self.is_masked &= !unmask;
        unmask
    }
}
