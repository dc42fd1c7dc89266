// SPDX-License-Identifier: GPL-2.0

//! A Trace Buffer Unit, which writes one core's trace to virtual memory.

mod access;
mod counter;
pub mod regs;

use std::fmt::Display;

use self::access::Unsynchronised;
use self::counter::Counter;
use self::regs::*;
use crate::System;

/// Trace waits in the unit until it completes a line of this size, or until a flush.
pub const LINE: u64 = 64;
/// What erratum 2139208 writes at the base after a Fill-mode wrap.
pub const OVERRUN: u64 = 3 * LINE;
const IGNORE_PACKET: u8 = 0x70;
/// For fields that reset to unknown values.
const JUNK: u64 = 0x0bad_0bad_0bad_0bc0;

/// Memory as the owner of the buffer maps it.
pub trait Memory: System {
    /// The physical address for a store, or the abort's EC and MSS as in TRBSR.
    fn translate(&mut self, address: u64) -> Result<u64, u32>;
}

/// What differs from one unit to another.
#[derive(Clone, Copy, Default)]
pub struct Build {
    /// Neoverse N2's errata 2139208 and 2253138.
    pub errata: bool,
    pub owned_elsewhere: bool,
    /// A flush fills its line with Ignore packets, and so the pointer stays aligned.
    pub pads: bool,
    /// The pointer reads as it was written, until the unit is disabled.
    pub stale_pointer: bool,
    /// One line in this many never becomes visible to the CPUs.
    pub stale_lines: Option<u64>,
    /// A flush drops what it should write.
    pub short_flush: bool,
}

pub struct Trbe {
    name: String,
    build: Build,
    limitr: u64,
    base: u64,
    status: u64,
    attributes: u64,
    pointer: Counter,
    count: Counter,
    unsynchronised: Option<Unsynchronised>,
    /// Accepted, but not yet written.
    waiting: Vec<u8>,
    trigger_awaits_flush: bool,
    /// Bytes that the errata will still write although collection has stopped.
    overrun: u64,
    /// The errata will send the next write to the limit.
    strays: bool,
}

impl Trbe {
    pub fn new(name: String, build: Build) -> Self {
        let mut trbe = Self {
            name,
            build,
            limitr: 0,
            base: 0,
            status: 0,
            attributes: 0,
            pointer: Counter::default(),
            count: Counter::default(),
            unsynchronised: None,
            waiting: Vec::new(),
            trigger_awaits_flush: false,
            overrun: 0,
            strays: false,
        };
        trbe.lose_power();
        trbe
    }

    /// Leaves the unit disabled, with no interrupt and with junk in its registers.
    pub fn lose_power(&mut self) {
        self.limitr = JUNK & PAGE_MASK;
        self.base = JUNK & PAGE_MASK;
        self.status = SR_STOPPED | SR_WRAPPED | SR_TRIGGERED;
        self.attributes = 0;
        self.pointer.write(JUNK);
        self.count.write(JUNK & u64::from(u32::MAX));
        self.unsynchronised = None;
        self.forget_trace();
    }

    pub fn enabled(&self) -> bool {
        self.limitr & ENABLE != 0
    }

    /// The level of the interrupt request.
    pub fn irq(&self) -> bool {
        self.status & SR_IRQ != 0
    }

    /// Takes trace from the trace unit. It never refuses any, but discards it unless running.
    pub fn accept(&mut self, memory: &mut impl Memory, bytes: &[u8]) {
        self.waiting.extend_from_slice(bytes);
        while self.writing() && self.waiting.len() >= self.room_in_line() {
            self.write_out(memory, self.room_in_line());
        }
        if !self.writing() {
            self.waiting.clear();
        }
    }

    /// The trace unit has signalled its trigger.
    pub fn detect_trigger(&mut self) {
        if self.enabled() && self.status & SR_TRIGGERED == 0 {
            self.status |= SR_TRIGGERED;
            if self.count.value == 0 {
                self.trigger_event();
            }
        }
    }

    /// Whether the unit is asking the trace unit for all its trace, and then [`Self::flush`].
    pub fn wants_flush(&self) -> bool {
        self.trigger_awaits_flush
    }

    /// Writes all that has been accepted, which must end with a whole packet.
    pub fn flush(&mut self, memory: &mut impl Memory) {
        if self.build.short_flush {
            self.waiting.clear();
        }
        if !self.waiting.is_empty() {
            if self.build.pads {
                self.waiting.resize(self.room_in_line(), IGNORE_PACKET);
            }
            self.write_out(memory, self.waiting.len());
        }
        if std::mem::take(&mut self.trigger_awaits_flush) {
            match self.limitr & TRIGGER_MODE {
                STOP_ON_TRIGGER => self.stop(CAUSE_TRIGGER),
                _ => self.status |= SR_IRQ,
            }
        }
    }

    fn violation(&self, system: &mut impl System, what: impl Display) {
        system.violation(format!("{}: {what}", self.name));
    }

    fn limit(&self) -> u64 {
        self.limitr & PAGE_MASK
    }

    fn stopped(&self) -> bool {
        self.status & SR_STOPPED != 0
    }

    fn writing(&self) -> bool {
        self.enabled() && (!self.stopped() || self.overrun > 0)
    }

    fn room_in_line(&self) -> usize {
        (LINE - self.pointer.value % LINE) as usize
    }

    fn forget_trace(&mut self) {
        self.waiting.clear();
        self.trigger_awaits_flush = false;
        self.overrun = 0;
        self.strays = false;
    }

    /// Writes the first `size` waiting bytes, which lie within one line.
    fn write_out(&mut self, memory: &mut impl Memory, size: usize) {
        let strays = std::mem::take(&mut self.strays);
        if strays && self.store(memory, self.limit(), size).is_err() {
            let limit = self.limit();
            self.violation(
                memory,
                format_args!("erratum 2253138 wrote to {limit:#x}, past the limit, and faulted"),
            );
        }
        // In Fill mode the two errata strike together, so that neither hides the other.
        if !strays || self.stopped() {
            if let Err(syndrome) = self.store(memory, self.pointer.value, size) {
                return self.abort(syndrome);
            }
        }
        self.waiting.drain(..size);
        self.advance(size as u64);
    }

    /// Fails with bits for TRBSR.
    fn store(&self, memory: &mut impl Memory, address: u64, size: usize) -> Result<(), u64> {
        let physical = match self.limitr & PHYSICAL {
            0 => memory.translate(address)?,
            _ => address,
        };
        if (self.build.stale_lines).is_some_and(|every| (address / LINE + 1) % every == 0) {
            return Ok(());
        }
        memory
            .write_memory(physical, &self.waiting[..size])
            .map_err(|_| SR_EXTERNAL_ABORT | CAUSE_EXTERNAL_ABORT)
    }

    fn abort(&mut self, syndrome: u64) {
        self.status |= syndrome & SR_EXTERNAL_ABORT;
        self.pointer.unusable = syndrome & SR_EXTERNAL_ABORT != 0;
        self.stop(syndrome & SR_CAUSE);
        self.forget_trace();
    }

    fn advance(&mut self, size: u64) {
        self.pointer.value += size;
        self.overrun = self.overrun.saturating_sub(size);
        if self.status & SR_TRIGGERED != 0 && self.count.value > 0 {
            self.count.value = self.count.value.saturating_sub(size);
            if self.count.value == 0 {
                self.trigger_event();
            }
        }
        if self.pointer.value == self.limit() {
            self.wrap();
        }
    }

    fn trigger_event(&mut self) {
        self.trigger_awaits_flush |=
            !self.stopped() && self.limitr & TRIGGER_MODE != IGNORE_TRIGGER;
    }

    fn wrap(&mut self) {
        self.pointer.value = self.base;
        self.status |= SR_WRAPPED;
        self.strays = self.build.errata;
        match self.limitr & FILL_MODE {
            FILL => {
                self.stop(CAUSE_FILLED);
                self.overrun = u64::from(self.build.errata) * OVERRUN;
            }
            WRAP => self.status |= SR_IRQ,
            _ => {}
        }
    }

    /// Only the first cause is recorded.
    fn stop(&mut self, cause: u64) {
        if !self.stopped() {
            self.status = (self.status & !SR_CAUSE) | cause | SR_STOPPED;
        }
        self.status |= SR_IRQ;
    }
}
