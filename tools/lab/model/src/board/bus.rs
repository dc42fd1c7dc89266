// SPDX-License-Identifier: GPL-2.0

//! The trace bus from a cluster's trace units, through their bridges and funnels, to one sink.

use std::sync::Mutex;

use super::bridge::Bridge;
use super::lock;
use crate::etm::{Etm, BURST};
use crate::timing::{Timing, TRACE_CLOCK_MHZ, TURN_NS};
use crate::tmc::Tmc;
use crate::System;

const CYCLE_NS: u64 = 1000 / TRACE_CLOCK_MHZ;
/// The clock stands still for a CPU that is catching up with the others, so a link may make up
/// for this many cycles that it left unused.
const SAVED_CYCLES: usize = (2 * TURN_NS / CYCLE_NS) as usize;

/// How many bytes a link can carry.
struct Bandwidth {
    width: usize,
    cycle: u64,
    bytes: usize,
    most_bytes: usize,
}

impl Bandwidth {
    /// Each source may hold back a burst that hardware would have sent in cycles long past.
    fn new(width: usize, sources: usize) -> Self {
        Self {
            width,
            cycle: 0,
            bytes: 0,
            most_bytes: SAVED_CYCLES * width + sources * BURST,
        }
    }

    fn available(&mut self, now: u64) -> usize {
        let cycle = now / CYCLE_NS;
        let passed = (cycle - std::mem::replace(&mut self.cycle, cycle)) as usize;
        self.bytes = (self.bytes + passed * self.width).min(self.most_bytes);
        self.bytes
    }
}

pub enum Bus {
    /// Has no bridges, and carries any amount at once.
    Ideal,
    Timed(TimedBus),
}

pub struct TimedBus {
    shared: Bandwidth,
    ports: Vec<(Bandwidth, Bridge)>,
    /// The funnels serve their ports in turn, starting here.
    next: usize,
    resume_flush_at: Option<u64>,
}

impl Bus {
    pub fn new(sources: usize, timing: Option<Timing>) -> Self {
        let Some(timing) = timing else {
            return Self::Ideal;
        };
        let port = |_| {
            let bridge = Bridge::new(timing.bus_width);
            (Bandwidth::new(timing.port_width, 1), bridge)
        };
        Self::Timed(TimedBus {
            shared: Bandwidth::new(timing.bus_width, sources),
            ports: (0..sources).map(port).collect(),
            next: 0,
            resume_flush_at: None,
        })
    }

    /// Moves trace to `sink`. In a flush, returns whether each open port has answered it. A closed
    /// port discards its input, and passes no flush.
    pub fn carry(
        &mut self,
        system: &mut impl System,
        etms: &[Mutex<Etm>],
        is_open: impl Fn(usize) -> bool,
        flush: bool,
        sink: &mut Tmc,
    ) -> bool {
        if let Self::Timed(bus) = self {
            return bus.carry(system, etms, is_open, flush, sink);
        }
        let mut all_empty = true;
        for (source, etm) in etms.iter().enumerate() {
            if is_open(source) {
                all_empty &= lock(etm).drain(flush, |id, bytes| sink.accept(system, id, bytes));
            } else {
                lock(etm).drain(false, discard);
            }
        }
        all_empty
    }

    /// When to go on with a flush that waits for bandwidth. It may be past.
    pub fn deadline(&self) -> Option<u64> {
        match self {
            Self::Ideal => None,
            Self::Timed(bus) => bus.resume_flush_at,
        }
    }
}

impl TimedBus {
    fn carry(
        &mut self,
        system: &mut impl System,
        etms: &[Mutex<Etm>],
        is_open: impl Fn(usize) -> bool,
        flush: bool,
        sink: &mut Tmc,
    ) -> bool {
        let (now, mut flushed) = (system.now(), true);
        for source in (self.next..etms.len()).chain(0..self.next) {
            let (etm, (port, bridge)) = (&mut *lock(&etms[source]), &mut self.ports[source]);
            let room = port.available(now);
            if !is_open(source) {
                port.bytes -= bridge.carry(etm, false, room, discard);
                continue;
            }
            let room = room.min(self.shared.available(now));
            let taken = bridge.carry(etm, flush, room, |id, bytes| sink.accept(system, id, bytes));
            port.bytes -= taken;
            self.shared.bytes -= taken;
            if taken > 0 {
                self.next = source + 1;
            }
            if flush && !bridge.flushed() {
                flushed = false;
                if taken == room {
                    self.resume_flush_at = Some(now + TURN_NS);
                }
            }
        }
        if flushed {
            for (_, bridge) in &mut self.ports {
                bridge.end_flush();
            }
        }
        flushed
    }
}

fn discard(_: u8, bytes: &[u8]) -> usize {
    bytes.len()
}
