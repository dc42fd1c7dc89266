// SPDX-License-Identifier: GPL-2.0

//! Surroundings for testing a device alone.

use std::ops::Range;

use crate::formatter::FRAME;
use crate::trbe::Memory;
use crate::{BusError, System};

/// A block of memory, a clock that the test moves, and a record of violations.
pub struct Bench {
    pub now: u64,
    pub base: u64,
    pub memory: Vec<u8>,
    pub violations: Vec<String>,
}

impl Bench {
    pub fn new(base: u64, size: usize) -> Self {
        Self {
            now: 0,
            base,
            memory: vec![0; size],
            violations: Vec::new(),
        }
    }

    fn range(&self, address: u64, size: usize) -> Result<Range<usize>, BusError> {
        let start = address.checked_sub(self.base).ok_or(BusError)? as usize;
        let end = start.saturating_add(size);
        (end <= self.memory.len())
            .then_some(start..end)
            .ok_or(BusError)
    }
}

impl System for Bench {
    fn now(&self) -> u64 {
        self.now
    }

    fn read_memory(&mut self, address: u64, data: &mut [u8]) -> Result<(), BusError> {
        data.copy_from_slice(&self.memory[self.range(address, data.len())?]);
        Ok(())
    }

    fn write_memory(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        let range = self.range(address, data.len())?;
        self.memory[range].copy_from_slice(data);
        Ok(())
    }

    fn violation(&mut self, message: String) {
        self.violations.push(message);
    }
}

/// Virtual addresses are physical ones.
impl Memory for Bench {
    fn translate(&mut self, address: u64) -> Result<u64, u32> {
        Ok(address)
    }
}

/// The bytes that formatted `frames` carry for one trace ID.
pub fn unformat(frames: &[u8], wanted: u8) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut id = None;
    for frame in frames.chunks_exact(FRAME) {
        let (slots, flags) = (&frame[..FRAME - 1], frame[FRAME - 1]);
        for (index, pair) in slots.chunks(2).enumerate() {
            let flag = (flags >> index) & 1;
            let mut owner = id;
            if pair[0] & 1 == 1 {
                id = Some(pair[0] >> 1);
                if flag == 0 {
                    owner = id;
                }
            } else if owner == Some(wanted) {
                bytes.push(pair[0] | flag);
            }
            if owner == Some(wanted) {
                bytes.extend(pair.get(1));
            }
        }
    }
    bytes
}
