// SPDX-License-Identifier: GPL-2.0

//! One TRBE, with a ring whose every byte a test can look at.

use std::{cell::RefCell, rc::Rc};

use coresight_model::{
    bench::Bench,
    trbe::{Build, Memory},
    BusError, System,
};

use crate::{
    logic::{
        hw::port::Barrier,
        ring::{Handle, Ring},
    },
    trace_buffer::{ring_offset, Registers, Unit, PAGE},
};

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
        let offset = ring_offset(address, self.bench.memory.len() - PAGE);
        Ok(offset.map_or(0, |offset| PAGE + offset) as u64)
    }
}

pub struct Core {
    pub unit: Unit,
    pub view: View,
    pub ring: Ring,
    pub head: usize,
    pub tail: usize,
    pub barriers: Vec<Barrier>,
}

impl Core {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.unit.feed(&mut self.view, bytes);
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
            unit: Unit::new(build),
            view: View {
                bench: Bench::new(0, PAGE + ring.size),
                aborts: false,
            },
            ring,
            head: 0,
            tail: 0,
            barriers: Vec::new(),
        })))
    }
}

impl Registers for Port {
    fn get(&self, register: u32) -> u64 {
        let core = &mut *self.0.borrow_mut();
        core.unit.model.read(&mut core.view, register)
    }

    fn set(&self, register: u32, value: u64) {
        let core = &mut *self.0.borrow_mut();
        core.unit.model.write(&mut core.view, register, value);
    }

    fn execute(&self, barrier: Barrier) {
        let core = &mut *self.0.borrow_mut();
        core.barriers.push(barrier);
        core.unit.execute(&mut core.view, barrier);
    }
}

impl Core {
    pub fn handle(&self) -> Handle {
        Handle {
            head: self.head,
            free: self.ring.size - 1 - (self.head - self.tail),
            wakeup: 0,
        }
    }
}
