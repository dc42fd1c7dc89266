// SPDX-License-Identifier: GPL-2.0

//! The trace memory: where it is, how full, and which writes have yet to reach it.

use crate::{BusError, System};

pub const PAGE: u64 = 4096;

pub enum Store {
    Sram(Vec<u8>),
    Flat(u64),
    Pages(Vec<u64>),
}

pub struct Ring {
    store: Store,
    size: u64,
    write: u64,
    level: u64,
    /// Counted by `write` and `level` already, but not in memory yet.
    in_flight: Vec<u8>,
    in_flight_at: u64,
}

impl Ring {
    /// `write` is an offset, and the `level` bytes before it are unread.
    pub fn new(store: Store, size: u64, write: u64, level: u64) -> Self {
        Self {
            store,
            size,
            write,
            level,
            in_flight: Vec::new(),
            in_flight_at: write,
        }
    }

    pub fn level(&self) -> u64 {
        self.level
    }

    pub fn free(&self) -> u64 {
        self.size - self.level
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn write_pointer(&self) -> u64 {
        self.address(self.write)
    }

    pub fn read_pointer(&self) -> u64 {
        self.address((self.write + self.free()) % self.size)
    }

    /// Leaves unread exactly the bytes from `offset` on.
    pub fn seek(&mut self, offset: u64) {
        self.level = (self.write + self.size - offset % self.size) % self.size;
    }

    fn address(&self, offset: u64) -> u64 {
        match &self.store {
            Store::Sram(_) => offset,
            Store::Flat(base) => base + offset,
            Store::Pages(pages) => pages[(offset / PAGE) as usize] + offset % PAGE,
        }
    }

    /// Appends, over the oldest bytes if need be. Returns whether the write pointer wrapped.
    pub fn push(&mut self, bytes: &[u8]) -> bool {
        self.in_flight.extend_from_slice(bytes);
        self.level = self.size.min(self.level + bytes.len() as u64);
        self.write += bytes.len() as u64;
        let wrapped = self.write >= self.size;
        if wrapped {
            self.write %= self.size;
        }
        wrapped
    }

    /// Completes the writes in flight. Fails with the address that memory refused.
    pub fn land(&mut self, system: &mut impl System) -> Result<(), u64> {
        let mut landed = 0;
        while landed < self.in_flight.len() {
            let offset = self.in_flight_at;
            let contiguous = (self.size - offset).min(PAGE - offset % PAGE);
            let rest = &self.in_flight[landed..];
            let piece = &rest[..rest.len().min(contiguous as usize)];
            let address = self.address(offset);
            match &mut self.store {
                Store::Sram(sram) => sram[offset as usize..][..piece.len()].copy_from_slice(piece),
                _ => system.write_memory(address, piece).map_err(|_| address)?,
            }
            landed += piece.len();
            self.in_flight_at = (offset + piece.len() as u64) % self.size;
        }
        self.in_flight.clear();
        Ok(())
    }

    pub fn abandon_writes(&mut self) {
        self.in_flight.clear();
        self.in_flight_at = self.write;
    }

    /// Takes back up to this many of the newest bytes, which have landed.
    pub fn retract(&mut self, bytes: u64) {
        let bytes = bytes.min(self.level).min(self.write);
        (self.level, self.write) = (self.level - bytes, self.write - bytes);
        self.in_flight_at = self.write;
    }

    pub fn oldest_word(&self, system: &mut impl System) -> Result<u32, BusError> {
        let address = self.read_pointer();
        let mut word = [0; 4];
        match &self.store {
            Store::Sram(sram) => word.copy_from_slice(&sram[address as usize..][..4]),
            _ => system.read_memory(address, &mut word)?,
        }
        Ok(u32::from_le_bytes(word))
    }

    pub fn consume(&mut self, bytes: u64) {
        self.level -= bytes;
    }
}
