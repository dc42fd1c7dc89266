// SPDX-License-Identifier: GPL-2.0

//! A TRBE's way to memory: through its core's MMU, and past the `trbe-abort` fault.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Mutex;

use super::filter::buffer_owner;
use crate::board::{lock, Machine};
use crate::faults::{Every, Faults};
use crate::timing::Timing;
use crate::trbe::Memory;
use crate::{BusError, System};

/// What all the cores of a board share.
pub struct Shared {
    pub faults: Faults,
    pub errata: bool,
    pub timing: Option<Timing>,
    pub bytes_written: AtomicU64,
    pub aborts: Option<Mutex<Every>>,
}

pub struct Port<'a, M> {
    pub machine: &'a mut M,
    pub cpu: usize,
    pub shared: &'a Shared,
}

impl<M: Machine> System for Port<'_, M> {
    fn now(&self) -> u64 {
        self.machine.now()
    }

    fn read_memory(&mut self, address: u64, data: &mut [u8]) -> Result<(), BusError> {
        self.machine.read_memory(address, data)
    }

    fn write_memory(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        if let Some(fatal) = self.shared.faults.trbe_abort_after {
            let size = data.len() as u64;
            let before = self.shared.bytes_written.fetch_add(size, Ordering::Relaxed);
            if (before..before + size).contains(&fatal) {
                return Err(BusError);
            }
        }
        let aborts = self.shared.aborts.as_ref();
        if aborts.is_some_and(|aborts| lock(aborts).strikes(data.len() as u64)) {
            return Err(BusError);
        }
        self.machine.write_memory(address, data)
    }

    fn violation(&mut self, message: String) {
        self.machine.violation(message);
    }
}

impl<M: Machine> Memory for Port<'_, M> {
    fn translate(&mut self, address: u64) -> Result<u64, u32> {
        let owner = buffer_owner(self.machine, self.cpu);
        self.machine.translate(self.cpu, owner, address)
    }
}
