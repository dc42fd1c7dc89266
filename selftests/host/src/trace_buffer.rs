// SPDX-License-Identifier: GPL-2.0

//! The lab's TRBE behind the logic's port.

use std::ops::Range;

use coresight_model::trbe::{regs::*, Build, Memory, Trbe};

use crate::logic::hw::port::{Barrier, TrbePort};

pub const PAGE: usize = 4096;
const VIEW: u64 = 0xffff_8000_0000_0000;

pub const NEOVERSE_V2: u32 = 0x410f_d4f0;
/// The core whose errata the model has.
pub const NEOVERSE_N2: u32 = 0x410f_d490;

/// Returns where `address` is in a ring of `size` bytes, or `None` for the scratch page.
pub fn ring_offset(address: u64, size: usize) -> Option<usize> {
    let offset = address.wrapping_sub(VIEW) as usize;
    assert!(offset < 2 * (size + PAGE), "a write outside the view");
    Some(offset.checked_sub(PAGE)? & (size - 1))
}

/// A TRBE, with the part of its core that answers barriers.
pub struct Unit {
    pub model: Trbe,
    errata: bool,
    last_barrier: Option<Barrier>,
}

impl Unit {
    pub fn new(build: Build) -> Self {
        Self {
            model: Trbe::new("trbe".into(), build),
            errata: build.errata,
            last_barrier: None,
        }
    }

    pub fn feed(&mut self, memory: &mut impl Memory, bytes: &[u8]) {
        self.model.accept(memory, bytes);
        if self.model.wants_flush() {
            self.model.flush(memory);
        }
    }

    pub fn execute(&mut self, memory: &mut impl Memory, barrier: Barrier) {
        let repeats = self.last_barrier.replace(barrier) == Some(barrier);
        match barrier {
            Barrier::Context => self.model.synchronise(),
            // Erratum 2067961.
            Barrier::Trace if repeats || !self.errata => self.model.flush(memory),
            Barrier::Trace | Barrier::Data => {}
        }
    }
}

/// A way to a [`Unit`].
pub trait Registers {
    fn get(&self, register: u32) -> u64;

    fn set(&self, register: u32, value: u64);

    fn execute(&self, barrier: Barrier);
}

/// The logic's port, with the barriers that it promises.
pub struct Port<R> {
    registers: R,
    enabled: bool,
}

impl<R> Port<R> {
    pub fn new(registers: R) -> Self {
        let enabled = false;
        Self { registers, enabled }
    }
}

impl<R> std::ops::Deref for Port<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.registers
    }
}

impl<R: Registers> TrbePort for Port<R> {
    const PAGE: usize = PAGE;

    fn enable(&mut self, window: Range<usize>, modes: u64) -> bool {
        assert!(!std::mem::replace(&mut self.enabled, true), "enabled twice");
        self.set(BASER, VIEW);
        self.set(PTR, VIEW + window.start as u64);
        self.execute(Barrier::Context);
        self.set(LIMITR, (VIEW + window.end as u64) | modes | ENABLE);
        self.execute(Barrier::Context);
        true
    }

    fn disable(&mut self) {
        if std::mem::take(&mut self.enabled) {
            self.execute(Barrier::Trace);
            self.execute(Barrier::Data);
        }
        self.set(LIMITR, self.get(LIMITR) & !ENABLE);
        self.execute(Barrier::Trace);
        self.execute(Barrier::Data);
        self.execute(Barrier::Context);
    }

    fn pointer(&self) -> Option<usize> {
        Some(self.get(PTR).checked_sub(VIEW)? as usize)
    }

    fn status(&self) -> u64 {
        self.get(SR)
    }

    fn set_status(&mut self, status: u64) {
        self.set(SR, status);
    }

    fn trigger(&self) -> u32 {
        self.get(TRG) as u32
    }

    fn set_trigger(&mut self, bytes: u32) {
        self.set(TRG, bytes.into());
    }

    fn barrier(&self, barrier: Barrier) {
        self.execute(barrier);
    }
}
