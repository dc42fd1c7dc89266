// SPDX-License-Identifier: GPL-2.0

//! The write pointer and the trigger count, which only the hardware may leave misaligned.

use std::collections::HashSet;

use super::LINE;

#[derive(Default)]
pub struct Counter {
    pub value: u64,
    /// What software last wrote.
    pub written: u64,
    /// The unit must not run from this value.
    pub unusable: bool,
    /// Misaligned values that software has read from an idle unit, and so may put back.
    restart_values: HashSet<u64>,
}

impl Counter {
    pub fn read(&mut self, idle: bool) -> u64 {
        if idle && !self.unusable && self.value % LINE != 0 {
            self.restart_values.insert(self.value);
        }
        self.value
    }

    pub fn write(&mut self, value: u64) {
        (self.value, self.written) = (value, value);
        self.unusable = value % LINE != 0 && !self.restart_values.contains(&value);
    }
}
