// SPDX-License-Identifier: GPL-2.0

//! Everything downstream of the trace units: the trace path, the triggers and the interrupts.

use std::sync::Mutex;

use super::irq::{Alarm, Interrupt, Line};
use super::layout::*;
use super::{lock, Machine};
use crate::cti::{Cti, Matrix, IRQ_OUTPUT};
use crate::etm::Etm;
use crate::faults::Faults;
use crate::funnel::Funnel;
use crate::replicator::Replicator;
use crate::tmc::{Kind, Tmc};
use crate::System;

/// In the matrix, the CPUs' CTIs follow this one.
const SYSTEM_CTI: usize = 0;

pub struct Fabric {
    design: Design,
    funnel: Funnel,
    // A design that lacks one of these three neither maps nor wires it.
    etf: Tmc,
    replicator: Replicator,
    matrix: Matrix,
    etr: Tmc,
    lines: Vec<Line>,
    alarm: Alarm,
}

impl Fabric {
    pub fn new(layout: &Layout, faults: &Faults) -> Self {
        let (etr_kind, spis) = match layout.design {
            Design::Soc400 => (Kind::Etr400, 0..0),
            Design::Soc400Cti => (
                Kind::Etr400,
                FIRST_CPU_CTI_SPI..FIRST_CPU_CTI_SPI + layout.cpus as u32,
            ),
            Design::Soc600 => (Kind::Etr600, ETR_SPI..ETR_SPI + 1),
        };
        let mut ctis = vec![Cti::system(Device::SystemCti.name(), faults)];
        ctis.extend((0..layout.cpus).map(|cpu| Cti::cpu(Device::CpuCti(cpu).name(), faults)));
        Self {
            design: layout.design,
            funnel: Funnel::new(Device::Funnel.name(), faults),
            etf: Tmc::new(Device::Etf.name(), Kind::Etf, faults),
            replicator: Replicator::new(Device::Replicator.name(), faults),
            matrix: Matrix::new(ctis),
            etr: Tmc::new(Device::Etr.name(), etr_kind, faults),
            lines: spis
                .map(|spi| Line::new(Interrupt::Spi(spi), faults))
                .collect(),
            alarm: Alarm::default(),
        }
    }

    pub fn read(
        &mut self,
        machine: &mut impl Machine,
        etms: &[Mutex<Etm>],
        device: Device,
        offset: u32,
    ) -> u32 {
        match device {
            Device::Etm(cpu) => lock(&etms[cpu]).read(offset),
            Device::Funnel => self.funnel.read(offset),
            Device::Etf => self.etf.read(machine, offset),
            Device::Replicator => self.replicator.read(offset),
            Device::Etr => self.etr.read(machine, offset),
            Device::SystemCti => self.matrix.read(SYSTEM_CTI, offset),
            Device::CpuCti(cpu) => self.matrix.read(cpu + 1, offset),
        }
    }

    pub fn write(
        &mut self,
        machine: &mut impl Machine,
        etms: &[Mutex<Etm>],
        device: Device,
        offset: u32,
        value: u32,
    ) {
        match device {
            Device::Etm(cpu) => {
                let mut etm = lock(&etms[cpu]);
                etm.write(machine, offset, value);
                machine.watch_cpu(cpu, etm.enabled());
            }
            Device::Funnel => self.funnel.write(machine, offset, value),
            Device::Etf => self.etf.write(machine, offset, value),
            Device::Replicator => self.replicator.write(machine, offset, value),
            Device::Etr => self.etr.write(machine, offset, value),
            Device::SystemCti => self.matrix.write(machine, SYSTEM_CTI, offset, value),
            Device::CpuCti(cpu) => self.matrix.write(machine, cpu + 1, offset, value),
        }
    }

    /// Moves all that can move by now, but tells the GIC nothing.
    pub fn step(&mut self, machine: &mut impl Machine, etms: &[Mutex<Etm>]) {
        let now = machine.now();
        match self.design {
            Design::Soc400 => self.move_trace_through_etf(machine, etms),
            Design::Soc400Cti => {
                self.move_trace_through_etf(machine, etms);
                self.cross_trigger(machine);
            }
            Design::Soc600 => {
                let flush = self.etr.wants_flush(now);
                let empty = drain_sources(machine, etms, &self.funnel, flush, &mut self.etr);
                self.etr.advance(machine, empty);
                self.lines[0].drive(self.etr.full(), now);
            }
        }
    }

    fn move_trace_through_etf(&mut self, system: &mut impl System, etms: &[Mutex<Etm>]) {
        let flush = self.etr.wants_flush(system.now()) && self.etf.is_link();
        let flush_sources = flush || self.etf.wants_flush(system.now());
        // The first pass makes room for the sources, if the ETR has stopped stalling.
        self.drain_etf(system, flush);
        let sources_empty = drain_sources(system, etms, &self.funnel, flush_sources, &mut self.etf);
        let etf_empty = self.drain_etf(system, flush_sources);
        self.etf.advance(system, sources_empty);
        self.etr
            .advance(system, !flush || sources_empty && etf_empty);
    }

    fn drain_etf(&mut self, system: &mut impl System, flush: bool) -> bool {
        self.etf
            .forward(flush, |id, bytes| match self.replicator.passes(id) {
                true => self.etr.accept(system, id, bytes),
                false => bytes.len(),
            })
    }

    fn cross_trigger(&mut self, system: &mut impl System) {
        let sinks = [(&mut self.etr, ETR_TRIGGERS), (&mut self.etf, ETF_TRIGGERS)];
        let inputs = sinks.iter().fold(0, |inputs, (tmc, triggers)| {
            inputs
                | (u32::from(tmc.full()) << triggers.full)
                | (u32::from(tmc.drained()) << triggers.acquisition_complete)
        });
        self.matrix.set_inputs(system, SYSTEM_CTI, inputs);

        let risen = self.matrix.take_risen_outputs(SYSTEM_CTI);
        for (tmc, triggers) in sinks {
            if (risen >> triggers.trigger_in) & 1 != 0 {
                tmc.trigger_in();
            }
            if (risen >> triggers.flush_in) & 1 != 0 {
                tmc.flush_in(system);
            }
        }
        for (cpu, line) in self.lines.iter_mut().enumerate() {
            line.drive(
                (self.matrix.outputs(cpu + 1) >> IRQ_OUTPUT) & 1 != 0,
                system.now(),
            );
        }
    }

    pub fn deliver_interrupts(&mut self, machine: &mut impl Machine) {
        for line in &mut self.lines {
            line.deliver(machine);
        }
    }

    pub fn withdraw_interrupts(&mut self, machine: &mut impl Machine) {
        for line in &mut self.lines {
            line.withdraw(machine);
        }
    }

    /// Asks to be woken for the next thing that time alone will cause.
    pub fn schedule(&mut self, machine: &mut impl Machine) {
        let now = machine.now();
        let sinks = [&self.etr, &self.etf].into_iter().filter_map(Tmc::deadline);
        let lines = self.lines.iter().filter_map(|line| line.deadline(now));
        let next = sinks.filter(|&at| at > now).chain(lines).min();
        self.alarm.set(machine, next);
    }
}

/// Moves trace through the funnel. Returns whether each source on an open port is now empty.
fn drain_sources(
    system: &mut impl System,
    etms: &[Mutex<Etm>],
    funnel: &Funnel,
    flush: bool,
    sink: &mut Tmc,
) -> bool {
    let mut all_empty = true;
    for (port, etm) in etms.iter().enumerate() {
        let mut etm = lock(etm);
        if funnel.passes(port) {
            all_empty &= etm.drain(flush, |id, bytes| sink.accept(system, id, bytes));
        } else {
            etm.drain(false, |_, bytes| bytes.len());
        }
    }
    all_empty
}
