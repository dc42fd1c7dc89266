// SPDX-License-Identifier: GPL-2.0

//! The TRBE of each CPU, and what its captures mean for the ledger.

use std::{
    cell::{RefCell, RefMut},
    ops::Range,
    rc::Rc,
};

use coresight_model::{
    faults::Faults,
    trbe::{regs::*, Build, Memory},
    BusError, System,
};

use super::{cpu::ThisCpu, device::Devices, driver::End, setup::Board, world::World};
use crate::{
    aux_ring::Aux,
    cost,
    logic::{
        hw::{port::Barrier, trbe::Caps},
        time::Nanos,
        trbe::TrbeSink,
    },
    trace_buffer::{self, ring_offset, Registers, Unit, NEOVERSE_N2, NEOVERSE_V2},
};

/// How much trace a TRBE takes before it answers its trigger counter.
const BURST: usize = 256;

pub struct Buffer {
    pub unit: Unit,
    capture: Capture,
    /// The bytes until an external abort, and from one to the next.
    abort: Option<(usize, usize)>,
    /// The registers are being saved or restored, so the capture neither ends nor begins.
    suspended: bool,
}

#[derive(Default)]
struct Capture {
    /// The addresses from the first pointer to the limit.
    window: Range<u64>,
    /// How much of that has been written.
    len: usize,
    aborted: bool,
}

impl Buffer {
    pub fn new(errata: bool, faults: &Faults) -> Self {
        let build = Build {
            errata,
            pads: faults.trbe_padding,
            ..Build::default()
        };
        let period = faults.trbe_abort_after.map(|bytes| bytes as usize);
        Self {
            unit: Unit::new(build),
            capture: Capture::default(),
            abort: period.zip(period),
            suspended: false,
        }
    }
}

/// The memory that a TRBE sees. Faults spare the stray writes of the errata.
struct View<'a> {
    ring: Option<&'a mut Aux>,
    capture: &'a mut Capture,
    abort: &'a mut Option<(usize, usize)>,
    is_unmapped: bool,
}

impl System for View<'_> {
    fn now(&self) -> u64 {
        0
    }

    fn read_memory(&mut self, address: u64, _: &mut [u8]) -> Result<(), BusError> {
        panic!("the TRBE read memory at {address:#x}");
    }

    fn write_memory(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        if self.capture.window.contains(&address) {
            if let Some((left, period)) = self.abort {
                let rest = left.checked_sub(data.len());
                *left = rest.unwrap_or(*period);
                self.capture.aborted |= rest.is_none();
                rest.ok_or(BusError)?;
            }
            self.capture.len += data.len();
        }
        let ring = self.ring.as_mut().expect("the TRBE wrote without a ring");
        if let Some(offset) = ring_offset(address, ring.size()) {
            ring.write_in_place(offset, data);
        }
        Ok(())
    }

    fn violation(&mut self, message: String) {
        panic!("{message}");
    }
}

impl Memory for View<'_> {
    fn translate(&mut self, address: u64) -> Result<u64, u32> {
        if self.is_unmapped && self.capture.window.contains(&address) {
            self.capture.aborted = true;
            return Err(CAUSE_STAGE_1_ABORT as u32);
        }
        Ok(address)
    }
}

impl World {
    pub fn feed_trbe(&mut self, cpu: usize, bytes: &[u8]) {
        let (unit, view) = &mut self.trbe(cpu);
        bytes.chunks(BURST).for_each(|burst| unit.feed(view, burst));
    }

    fn buffer(&mut self, cpu: usize) -> &mut Buffer {
        self.devices.buffer(cpu)
    }

    fn trbe(&mut self, cpu: usize) -> (&mut Unit, View<'_>) {
        let is_unmapped = self.now() < self.wedged_until;
        let buffer = self.devices.buffer(cpu);
        let view = View {
            ring: self.cores[cpu].event.map(|ring| &mut self.rings[ring]),
            capture: &mut buffer.capture,
            abort: &mut buffer.abort,
            is_unmapped,
        };
        (&mut buffer.unit, view)
    }

    fn trbe_started(&mut self, cpu: usize, window: Range<u64>, discards: bool) {
        let capture = Capture {
            window,
            ..Capture::default()
        };
        let last = std::mem::replace(&mut self.buffer(cpu).capture, capture);
        let ring = self.ring(cpu).unwrap();
        let granted = ring.handle().map_or(0, |_| ring.granted());
        let has_excuse = last.aborted || granted <= self.setup.unusable_room();
        assert!(!discards || has_excuse, "discards though the ring has room");
        self.chunk_started(cpu);
    }

    fn trbe_halted(&mut self, cpu: usize, had_stopped: bool) {
        let Capture { len, aborted, .. } = self.buffer(cpu).capture;
        let room = self.room(cpu).saturating_sub(self.setup.unusable_room());
        let ledger = self.ledger(cpu);
        ledger.capture_stopped();
        ledger.capture_retired(if aborted { 0 } else { len }, room);
        // No register says whether more trace came after the stop.
        if had_stopped {
            ledger.cast_doubt();
        }
    }
}

impl Devices {
    fn buffer(&mut self, cpu: usize) -> &mut Buffer {
        match self {
            Self::Trbes(buffers) => &mut buffers[cpu],
            Self::Etr(_) => panic!("the board has no TRBE"),
        }
    }
}

pub struct Port {
    world: Rc<RefCell<World>>,
    cpu: usize,
}

impl Port {
    fn access(&self, time: Nanos) -> RefMut<'_, World> {
        let mut world = self.world.borrow_mut();
        world.charge(self.cpu, time);
        world
    }
}

impl Registers for Port {
    fn get(&self, register: u32) -> u64 {
        let mut world = self.access(cost::SYSTEM_REGISTER);
        let (unit, view) = &mut world.trbe(self.cpu);
        unit.model.read(view, register)
    }

    fn set(&self, register: u32, value: u64) {
        let mut world = self.access(cost::SYSTEM_REGISTER);
        let (unit, view) = &mut world.trbe(self.cpu);
        let was_enabled = unit.model.enabled();
        unit.model.write(view, register, value);
        let enabled = unit.model.enabled();
        if enabled == was_enabled {
            return;
        }
        let stopped = unit.model.read(view, SR) & SR_STOPPED != 0;
        let window = enabled.then(|| unit.model.read(view, PTR)..value & PAGE_MASK);
        match window {
            _ if world.buffer(self.cpu).suspended => {}
            Some(window) => world.trbe_started(self.cpu, window, stopped),
            None => world.trbe_halted(self.cpu, stopped),
        }
    }

    fn execute(&self, barrier: Barrier) {
        let mut world = self.access(cost::BARRIER);
        let is_tracing = world.cores[self.cpu].is_tracing();
        assert!(
            barrier != Barrier::Trace || !is_tracing,
            "TSB while tracing"
        );
        let (unit, view) = &mut world.trbe(self.cpu);
        unit.execute(view, barrier);
    }
}

type TrbeEnd = TrbeSink<trace_buffer::Port<Port>>;

pub fn probe(world: &Rc<RefCell<World>>, cpu: usize) -> TrbeEnd {
    let midr = match world.borrow().setup.board {
        Board::Trbe { errata: true } => NEOVERSE_N2,
        _ => NEOVERSE_V2,
    };
    let world = world.clone();
    let port = Port { world, cpu };
    let caps = Caps::probe(port.get(IDR), midr, trace_buffer::PAGE).unwrap();
    let mut end = TrbeSink::new(trace_buffer::Port::new(port));
    end.trbe.reset(caps);
    end
}

impl End for TrbeEnd {
    /// The CoreSight core tells only a sink that is on an active path.
    fn power_cycle(&mut self, cpu: &ThisCpu<'_>) {
        let is_active = cpu.world().cores[cpu.id].event.is_some();
        cpu.world().buffer(cpu.id).suspended = true;
        if is_active {
            self.trbe.save();
        }
        cpu.world().buffer(cpu.id).unit.model.lose_power();
        if is_active {
            self.trbe.restore();
        }
        cpu.world().buffer(cpu.id).suspended = false;
    }
}
