// SPDX-License-Identifier: GPL-2.0

//! The lab's TRBE behind the logic's port, with the ring that it writes to.

use std::{cell::RefCell, rc::Rc};

use coresight_model::{
    bench::Bench,
    trbe::{self, regs::*, Build, Memory},
    BusError, System,
};

use crate::logic::{
    port::{AuxRing, Barrier, Clock, Nanos, TrbePort},
    record::Flags,
    ring::{Ring, Window},
    stall::{Patience, Progress},
};

pub const PAGE: usize = 4096;
const VIEW: u64 = 0xffff_8000_0000_0000;

/// A scratch page and a ring, which the TRBE sees twice.
pub struct View {
    bench: Bench,
    /// Every write fails.
    pub aborts: bool,
}

impl System for View {
    fn now(&self) -> u64 {
        0
    }

    fn read_memory(&mut self, address: u64, data: &mut [u8]) -> Result<(), BusError> {
        self.bench.read_memory(address, data)
    }

    fn write_memory(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        match self.aborts {
            true => Err(BusError),
            false => self.bench.write_memory(address, data),
        }
    }

    fn violation(&mut self, message: String) {
        panic!("{message}");
    }
}

impl Memory for View {
    fn translate(&mut self, address: u64) -> Result<u64, u32> {
        let (offset, size) = ((address - VIEW) as usize, self.bench.memory.len() - PAGE);
        assert!(offset < 2 * (size + PAGE), "a write outside the view");
        let in_ring = offset.checked_sub(PAGE);
        Ok(in_ring.map_or(offset, |offset| PAGE + offset % size) as u64)
    }
}

pub struct Core {
    pub unit: trbe::Trbe,
    pub view: View,
    pub ring: Ring,
    pub head: usize,
    pub tail: usize,
    pub barriers: Vec<Barrier>,
    errata: bool,
}

impl Core {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.unit.accept(&mut self.view, bytes);
        if self.unit.wants_flush() {
            self.unit.flush(&mut self.view);
        }
    }

    /// Returns the ring's byte at a free-running position.
    pub fn byte(&mut self, position: usize) -> &mut u8 {
        &mut self.view.bench.memory[PAGE + position % self.ring.size]
    }

    pub fn bytes(&mut self, positions: std::ops::Range<usize>) -> Vec<u8> {
        positions.map(|position| *self.byte(position)).collect()
    }
}

#[derive(Clone)]
pub struct Port(pub Rc<RefCell<Core>>);

impl Port {
    pub fn new(ring: Ring, build: Build) -> Self {
        Self(Rc::new(RefCell::new(Core {
            unit: trbe::Trbe::new("trbe".into(), build),
            view: View {
                bench: Bench::new(0, PAGE + ring.size),
                aborts: false,
            },
            ring,
            head: 0,
            tail: 0,
            barriers: Vec::new(),
            errata: build.errata,
        })))
    }

    pub fn get(&self, register: u32) -> u64 {
        let core = &mut *self.0.borrow_mut();
        core.unit.read(&mut core.view, register)
    }

    fn set(&self, register: u32, value: u64) {
        let core = &mut *self.0.borrow_mut();
        core.unit.write(&mut core.view, register, value);
    }
}

impl TrbePort for Port {
    const PAGE: usize = PAGE;

    fn aim(&mut self, base: usize, pointer: usize) {
        self.set(BASER, VIEW + base as u64);
        self.set(PTR, VIEW + pointer as u64);
    }

    fn enable(&mut self, limit: usize, modes: u64) {
        self.set(LIMITR, (VIEW + limit as u64) | modes | ENABLE);
    }

    fn disable(&mut self) {
        self.set(LIMITR, self.get(LIMITR) & !ENABLE);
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
        let core = &mut *self.0.borrow_mut();
        let repeats = core.barriers.last() == Some(&barrier);
        core.barriers.push(barrier);
        match barrier {
            Barrier::Context => core.unit.synchronise(),
            // Erratum 2067961.
            Barrier::Trace if repeats || !core.errata => core.unit.flush(&mut core.view),
            Barrier::Trace | Barrier::Data => {}
        }
    }
}

impl AuxRing for Port {
    fn window(&self) -> Option<Window> {
        let core = self.0.borrow();
        Some(Window {
            head: core.head,
            free: core.ring.size - 1 - (core.head - core.tail),
            wakeup: 0,
        })
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() < self.window().unwrap().free);
        let core = &mut *self.0.borrow_mut();
        for (position, &byte) in (core.head + offset..).zip(bytes) {
            *core.byte(position) = byte;
        }
    }

    fn skip(&mut self, len: usize) {
        self.0.borrow_mut().head += len;
    }

    fn commit(&mut self, len: usize, _: Flags) {
        self.skip(len);
    }

    fn reopen(&mut self) {}

    fn with_progress<R>(&self, _: impl FnOnce(&mut Progress, &mut Patience) -> R) -> Option<R> {
        None
    }
}

impl Clock for Port {
    fn now(&self) -> Nanos {
        0
    }

    fn relax(&self) {
        panic!("a TRBE is never waited for");
    }
}
