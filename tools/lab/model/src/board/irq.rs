// SPDX-License-Identifier: GPL-2.0

//! A level interrupt on its way to the GIC.

use super::Machine;
use crate::faults::{Every, Faults};

/// From a device raising its interrupt until the GIC sees it.
pub const IRQ_NS: u64 = 2000;
/// How long a line stays high without a cause: long enough for a busy CPU to take it.
pub const SPURIOUS_NS: u64 = 10_000;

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
    sticking: Every,
    stuck: bool,
    spurious_ns: Option<u64>,
    signal: Signal,
    level_at_gic: bool,
}

impl Line {
    pub fn new(interrupt: Interrupt, faults: &Faults) -> Self {
        Self {
            interrupt,
            delay_ns: faults.irq_latency_ns.unwrap_or(IRQ_NS) + faults.irq_delay_ns,
            loss: Every::new(faults.irq_lost_every, faults),
            sticking: Every::new(faults.irq_stuck_after, faults),
            stuck: false,
            spurious_ns: faults.irq_spurious_ns,
            signal: Signal::Low,
            level_at_gic: false,
        }
    }

    /// Follows the device's output.
    pub fn drive(&mut self, level: bool, now: u64) {
        if !level && !self.stuck {
            self.signal = Signal::Low;
        } else if level && self.signal == Signal::Low {
            self.stuck = self.sticking.strikes(1);
            self.signal = match self.loss.strikes(1) {
                true => Signal::Lost,
                false => Signal::ArrivesAt(now + self.delay_ns),
            };
        }
    }

    /// When [`Self::deliver`] next has work, which may be now or earlier.
    pub fn deadline(&self, now: u64) -> Option<u64> {
        if self.level_at_gic != self.level(now) {
            return Some(now);
        }
        let arrival = match self.signal {
            Signal::ArrivesAt(at) if at > now => Some(at),
            _ => None,
        };
        let spurious_edge = self.spurious_ns.map(|period| {
            let end = now - now % period + period;
            match self.is_spurious(now) {
                true => end,
                false => end - SPURIOUS_NS,
            }
        });
        arrival.into_iter().chain(spurious_edge).min()
    }

    /// The pulse comes at the end of each period.
    fn is_spurious(&self, now: u64) -> bool {
        (self.spurious_ns).is_some_and(|period| now % period + SPURIOUS_NS >= period)
    }

    fn level(&self, now: u64) -> bool {
        matches!(self.signal, Signal::ArrivesAt(at) if at <= now) || self.is_spurious(now)
    }

    pub fn deliver(&mut self, machine: &mut impl Machine) {
        let level = self.level(machine.now());
        if std::mem::replace(&mut self.level_at_gic, level) != level {
            machine.set_irq(self.interrupt, level);
        }
    }

    pub fn withdraw(&mut self, machine: &mut impl Machine) {
        (self.signal, self.spurious_ns) = (Signal::Low, None);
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
