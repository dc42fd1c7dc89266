// SPDX-License-Identifier: GPL-2.0

//! Stands in for QEMU.

use std::collections::HashMap;

use coresight_model::bench::Bench;
use coresight_model::board::{Board, Interrupt, Machine};
use coresight_model::etm::Context;
use coresight_model::{BusError, System};

/// The CPU that the tests trace.
pub const CPU: usize = 1;
/// What an address with no page gives.
pub const TRANSLATION_FAULT: u32 = (0x24 << 26) | 7;

pub struct Emulator {
    pub bench: Bench,
    pub raised: Vec<Interrupt>,
    pub watched: bool,
    pub context: Context,
    pub sysregs: HashMap<u32, u64>,
    /// Physical pages, by exception level and virtual page.
    pub pages: HashMap<(u8, u64), u64>,
    pub charged_ns: u64,
    wake_at: Option<u64>,
}

impl Emulator {
    pub fn new(bench: Bench) -> Self {
        Self {
            bench,
            raised: Vec::new(),
            watched: false,
            context: Context {
                aarch64: true,
                ..Context::default()
            },
            sysregs: HashMap::new(),
            pages: HashMap::new(),
            charged_ns: 0,
            wake_at: None,
        }
    }

    pub fn wait(&mut self, board: &Board, ns: u64) {
        let end = self.bench.now + ns;
        while let Some(at) = self.wake_at.take_if(|at| *at <= end) {
            self.bench.now = self.bench.now.max(at);
            board.wake(self);
        }
        self.bench.now = end;
    }
}

impl System for Emulator {
    fn now(&self) -> u64 {
        self.bench.now
    }

    fn read_memory(&mut self, address: u64, data: &mut [u8]) -> Result<(), BusError> {
        self.bench.read_memory(address, data)
    }

    fn write_memory(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        self.bench.write_memory(address, data)
    }

    fn violation(&mut self, message: String) {
        self.bench.violation(message);
    }
}

impl Machine for Emulator {
    fn wake_at(&mut self, ns: u64) {
        self.wake_at = Some(ns);
    }

    fn charge(&mut self, ns: u64) {
        self.charged_ns += ns;
    }

    fn set_irq(&mut self, interrupt: Interrupt, level: bool) {
        self.raised.retain(|&other| other != interrupt);
        self.raised.extend(level.then_some(interrupt));
    }

    fn watch_cpu(&mut self, cpu: usize, watch: bool) {
        if cpu == CPU {
            self.watched = watch;
        }
    }

    fn cpu_context(&self, _: usize) -> Context {
        self.context
    }

    fn cpu_sysreg(&self, _: usize, sysreg: u32) -> u64 {
        self.sysregs.get(&sysreg).copied().unwrap_or(0)
    }

    fn translate(&mut self, _: usize, el: u8, address: u64) -> Result<u64, u32> {
        let page = self.pages.get(&(el, address & !0xfff));
        Ok(page.ok_or(TRANSLATION_FAULT)? | (address & 0xfff))
    }

    fn counter_at(&self, ns: u64) -> u64 {
        ns
    }
}
