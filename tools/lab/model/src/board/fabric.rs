// SPDX-License-Identifier: GPL-2.0

//! Everything downstream of the trace units: the trace path, the triggers and the interrupts.

use std::sync::Mutex;

use super::bus::Bus;
use super::funnels::Funnels;
use super::gates::{Clock, Gates};
use super::irq::{Alarm, Interrupt, Line};
use super::layout::*;
use super::{lock, Machine};
use crate::catu::Catu;
use crate::cti::{Cti, Matrix, IRQ_OUTPUT};
use crate::etm::Etm;
use crate::faults::Faults;
use crate::mapping::Mapping;
use crate::replicator::Replicator;
use crate::smmu::Smmu;
use crate::tmc::{Kind, Tmc};
use crate::System;

/// In the matrix, the CPUs' CTIs follow this one.
const SYSTEM_CTI: usize = 0;
const FIRST_MANAGEMENT_REGISTER: u32 = 0xf00;

pub struct Fabric {
    design: Design,
    funnels: Funnels,
    bus: Bus,
    // A design that lacks one of these three neither maps nor wires it.
    etf: Tmc,
    replicator: Replicator,
    matrix: Matrix,
    etr: Tmc,
    catu: Option<Catu>,
    /// Passes addresses on unchanged until it is programmed, so every board can have one.
    smmu: Smmu,
    /// The CPUs from this one on feed the second bus and ETR.
    first_cluster: usize,
    second_bus: Bus,
    second_etr: Tmc,
    gates: Gates,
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
            Design::Soc600 => (Kind::Etr600, ETR_SPI..ETR_SPI + ETRS.len() as u32),
        };
        let mut ctis = vec![Cti::system(Device::SystemCti.name(), faults)];
        ctis.extend((0..layout.cpus).map(|cpu| Cti::cpu(Device::CpuCti(cpu).name(), faults)));
        let tmc = |device: Device, kind| Tmc::new(device.name(), kind, faults).timed(layout.timing);
        Self {
            design: layout.design,
            funnels: Funnels::new(layout, faults),
            bus: Bus::new(layout.first_cluster(), layout.timing),
            etf: tmc(Device::Etf, Kind::Etf),
            replicator: Replicator::new(Device::Replicator.name(), faults),
            matrix: Matrix::new(ctis),
            etr: tmc(Device::Etr, etr_kind),
            catu: layout
                .features
                .catu
                .then(|| Catu::new(Device::Catu.name(), faults)),
            smmu: Smmu::new(),
            first_cluster: layout.first_cluster(),
            second_bus: Bus::new(layout.cpus - layout.first_cluster(), layout.timing),
            second_etr: tmc(Device::SecondEtr, etr_kind),
            gates: Gates::new(layout.features.gated_clocks),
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
        self.check_clocks(machine, device, offset);
        match device {
            Device::Etm(cpu) => lock(&etms[cpu]).at(machine.now()).read(offset),
            Device::Funnel | Device::SecondFunnel | Device::LeafFunnel(_) => {
                self.funnels.read(device, offset)
            }
            Device::Etf => self.etf.read(machine, offset),
            Device::Replicator => self.replicator.read(offset),
            Device::Etr => self.etr.read(&mut self.mapping().over(machine), offset),
            Device::SecondEtr => self.second_etr.read(machine, offset),
            Device::Catu => self.catu.as_ref().map_or(0, |catu| catu.read(offset)),
            Device::Gates => self.gates.0,
            Device::Smmu(page) => self.smmu.read(within_smmu(page, offset)),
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
        self.check_clocks(machine, device, offset);
        match device {
            Device::Etm(cpu) => {
                let mut etm = lock(&etms[cpu]);
                etm.at(machine.now()).write(machine, offset, value);
                machine.watch_cpu(cpu, etm.enabled());
            }
            Device::Funnel | Device::SecondFunnel | Device::LeafFunnel(_) => {
                self.funnels.write(machine, device, offset, value)
            }
            Device::Etf => self.etf.write(machine, offset, value),
            Device::Replicator => self.replicator.write(machine, offset, value),
            Device::Etr => self
                .etr
                .write(&mut self.mapping().over(machine), offset, value),
            Device::SecondEtr => self.second_etr.write(machine, offset, value),
            Device::Catu => {
                if let Some(catu) = &mut self.catu {
                    catu.write(machine, offset, value);
                }
            }
            Device::Gates => self.set_gates(machine, Gates(value)),
            Device::Smmu(page) => self.smmu.write(within_smmu(page, offset), value),
            Device::SystemCti => self.matrix.write(machine, SYSTEM_CTI, offset, value),
            Device::CpuCti(cpu) => self.matrix.write(machine, cpu + 1, offset, value),
        }
    }

    fn mapping(&self) -> Mapping {
        let catu = self.catu.as_ref();
        catu.map_or_else(|| self.smmu.mapping(), Catu::mapping)
    }

    /// The bus reads a device's identity with only the bus clock running.
    fn check_clocks(&self, system: &mut impl System, device: Device, offset: u32) {
        let Some(etr) = device.etr() else { return };
        let needed = [
            Some(Clock::Bus),
            (offset < FIRST_MANAGEMENT_REGISTER).then_some(Clock::Trace),
        ];
        if let Some(clock) = needed
            .into_iter()
            .flatten()
            .find(|&c| !self.gates.runs(etr, c))
        {
            let (name, clock) = (device.name(), clock.name());
            system.violation(format!(
                "{name}: access to {offset:#05x} while {clock} is off"
            ));
        }
    }

    fn set_gates(&mut self, system: &mut impl System, gates: Gates) {
        let before = std::mem::replace(&mut self.gates, gates);
        for (index, etr) in [&mut self.etr, &mut self.second_etr]
            .into_iter()
            .enumerate()
        {
            let stops = |clock| before.runs(index, clock) && !gates.runs(index, clock);
            if etr.enabled() && (stops(Clock::Bus) || stops(Clock::Trace)) {
                let name = ETRS[index].name();
                system.violation(format!("{name}: a clock was stopped during a capture"));
            }
            if stops(Clock::Bus) {
                etr.lose_power();
            }
        }
    }

    /// Moves all that can move by now, but tells the GIC nothing.
    pub fn step(&mut self, machine: &mut impl Machine, etms: &[Mutex<Etm>]) {
        let now = machine.now();
        let (etms, others) = etms.split_at(self.first_cluster);
        if !others.is_empty() {
            let (etr, first) = (&mut self.second_etr, self.first_cluster);
            let is_open = |source| self.funnels.pass(first + source);
            let flush = etr.wants_flush(now);
            let empty = self.second_bus.carry(machine, others, is_open, flush, etr);
            etr.advance(machine, empty);
        }
        let system = &mut self.mapping().over(machine);
        match self.design {
            Design::Soc400 => self.move_trace_through_etf(system, etms),
            Design::Soc400Cti => {
                self.move_trace_through_etf(system, etms);
                self.cross_trigger(system);
            }
            Design::Soc600 => {
                let is_open = |cpu| self.funnels.pass(cpu);
                let flush = self.etr.wants_flush(now);
                let empty = self.bus.carry(system, etms, is_open, flush, &mut self.etr);
                self.etr.advance(system, empty);
                self.lines[0].drive(self.etr.full(), now);
                self.lines[1].drive(self.second_etr.full(), now);
            }
        }
    }

    fn move_trace_through_etf(&mut self, system: &mut impl System, etms: &[Mutex<Etm>]) {
        let flush = self.etr.wants_flush(system.now()) && self.etf.is_link();
        let flush_sources = flush || self.etf.wants_flush(system.now());
        // The first pass makes room for the sources, if the ETR has stopped stalling.
        self.drain_etf(system, flush);
        let is_open = |cpu| self.funnels.pass(cpu);
        let sources_empty = self
            .bus
            .carry(system, etms, is_open, flush_sources, &mut self.etf);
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
        let sinks = [&self.etr, &self.etf, &self.second_etr]
            .into_iter()
            .filter_map(Tmc::deadline);
        let lines = self.lines.iter().filter_map(|line| line.deadline(now));
        let buses = [&self.bus, &self.second_bus].into_iter();
        let backlogs = buses.filter_map(|bus| bus.deadline());
        let next = sinks
            .chain(backlogs)
            .filter(|&at| at > now)
            .chain(lines)
            .min();
        self.alarm.set(machine, next);
    }
}

fn within_smmu(page: usize, offset: u32) -> u32 {
    page as u32 * DEVICE_SIZE as u32 + offset
}
