// SPDX-License-Identifier: GPL-2.0

//! A level interrupt on its way to the GIC.

use super::Machine;
use crate::faults::{Every, Faults};

/// From a device raising its interrupt until the GIC sees it.
pub const IRQ_NS: u64 = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    Low,
    ArrivesAt(u64),
    Lost,
}

/// An input of the GIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    Spi(u32),
    Ppi { cpu: usize, intid: u32 },
}

pub struct Line {
    interrupt: Interrupt,
    delay_ns: u64,
    loss: Every,
    signal: Signal,
    level_at_gic: bool,
}

impl Line {
    pub fn new(interrupt: Interrupt, faults: &Faults) -> Self {
        Self {
            interrupt,
            delay_ns: faults.irq_latency_ns.unwrap_or(IRQ_NS) + faults.irq_delay_ns,
            loss: Every::new(faults.irq_lost_every),
            signal: Signal::Low,
            level_at_gic: false,
        }
    }

    /// Follows the device's output.
    pub fn drive(&mut self, level: bool, now: u64) {
        if !level {
            self.signal = Signal::Low;
        } else if self.signal == Signal::Low {
            self.signal = match self.loss.strikes(1) {
                true => Signal::Lost,
                false => Signal::ArrivesAt(now + self.delay_ns),
            };
        }
    }

    /// When [`Self::deliver`] next has work, which may be now or earlier.
    pub fn deadline(&self, now: u64) -> Option<u64> {
        match self.signal {
            Signal::ArrivesAt(at) if !self.level_at_gic => Some(at),
            _ if self.level_at_gic != self.arrived(now) => Some(now),
            _ => None,
        }
    }

    fn arrived(&self, now: u64) -> bool {
        matches!(self.signal, Signal::ArrivesAt(at) if at <= now)
    }

    pub fn deliver(&mut self, machine: &mut impl Machine) {
        let level = self.arrived(machine.now());
        if std::mem::replace(&mut self.level_at_gic, level) != level {
            machine.set_irq(self.interrupt, level);
        }
    }

    pub fn withdraw(&mut self, machine: &mut impl Machine) {
        self.signal = Signal::Low;
        self.deliver(machine);
    }
}

/// The board's one timer.
#[derive(Default)]
pub struct Alarm(Option<u64>);

impl Alarm {
    pub fn set(&mut self, machine: &mut impl Machine, next: Option<u64>) {
        if std::mem::replace(&mut self.0, next) != next {
            if let Some(at) = next {
                machine.wake_at(at);
            }
        }
    }
}
