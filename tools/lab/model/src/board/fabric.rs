// SPDX-License-Identifier: GPL-2.0

//! Everything downstream of the trace units: the trace path, the triggers and the interrupts.

use std::ops::Range;
use std::sync::Mutex;

use super::bus::Bus;
use super::etr::Etr;
use super::funnels::Funnels;
use super::gates::{Clock, Gates};
use super::irq::{Alarm, Line};
use super::layout::*;
use super::{lock, Machine};
use crate::ctcu::Ctcu;
use crate::cti::{Cti, Matrix, IRQ_OUTPUT};
use crate::etm::Etm;
use crate::faults::Faults;
use crate::replicator::Replicator;
use crate::tmc::{Kind, Tmc};
use crate::System;

/// In the matrix, the CPUs' CTIs follow this one.
const SYSTEM_CTI: usize = 0;
const FIRST_MANAGEMENT_REGISTER: u32 = 0xf00;

/// The trace bus from some CPUs. The nth feeds the nth ETR, and the first may do so through an ETF.
struct Cluster {
    cpus: Range<usize>,
    bus: Bus,
}

pub struct Fabric {
    funnels: Funnels,
    clusters: Vec<Cluster>,
    etrs: Vec<Etr>,
    has_etf: bool,
    // A design that lacks one of these three neither maps nor wires it.
    etf: Tmc,
    replicator: Replicator,
    matrix: Matrix,
    /// With one, the replicator's second output feeds the second ETR.
    ctcu: Option<Ctcu>,
    gates: Gates,
    /// One for each CPU's CTI.
    cti_lines: Vec<Line>,
    alarm: Alarm,
}

impl Fabric {
    pub fn new(layout: &Layout, faults: &Faults) -> Self {
        let mut ctis = vec![Cti::system(Device::SystemCti.name(), faults)];
        ctis.extend((0..layout.cpus).map(|cpu| Cti::cpu(Device::CpuCti(cpu).name(), faults)));
        let cluster = |cpus: Range<usize>| Cluster {
            bus: Bus::new(cpus.len(), layout.timing),
            cpus,
        };
        let cti_cpus = (0..layout.cpus).filter(|&cpu| layout.has(Device::CpuCti(cpu)));
        Self {
            funnels: Funnels::new(layout, faults),
            clusters: layout.clusters().into_iter().map(cluster).collect(),
            etrs: Vec::from_iter((0..layout.etrs()).map(|etr| Etr::new(etr, layout, faults))),
            has_etf: layout.has(Device::Etf),
            etf: Tmc::new(Device::Etf.name(), Kind::Etf, faults).timed(layout.timing),
            replicator: Replicator::new(Device::Replicator.name(), faults),
            matrix: Matrix::new(ctis),
            ctcu: (layout.has(Device::Ctcu)).then(|| Ctcu::new(Device::Ctcu.name(), faults)),
            gates: Gates::new(layout.features.gated_clocks),
            cti_lines: Vec::from_iter(cti_cpus.map(|cpu| Line::new(layout.cti_line(cpu), faults))),
            alarm: Alarm::default(),
        }
    }

    /// Resets all but the clocks and the SMMU, which are outside the debug power domain.
    pub fn lose_power(&mut self, machine: &mut impl Machine, layout: &Layout, faults: &Faults) {
        self.withdraw_interrupts(machine);
        let old = std::mem::replace(self, Self::new(layout, faults));
        self.gates = old.gates;
        for (etr, old) in self.etrs.iter_mut().zip(old.etrs) {
            etr.smmu = old.smmu;
        }
    }

    /// Resets the CTI that is in a CPU's power domain.
    pub fn cpu_loses_power(&mut self, cpu: usize, faults: &Faults) {
        let cti = Cti::cpu(Device::CpuCti(cpu).name(), faults);
        self.matrix.replace(cpu + 1, cti);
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
            Device::Funnel(_) | Device::LeafFunnel(_) => self.funnels.read(device, offset),
            Device::Etf => self.etf.read(machine, offset),
            Device::Replicator => self.replicator.read(offset),
            Device::Etr(index) => {
                let etr = &mut self.etrs[index];
                etr.tmc.read(&mut etr.mapping().over(machine), offset)
            }
            Device::Catu(etr) => (self.etrs[etr].catu.as_ref()).map_or(0, |catu| catu.read(offset)),
            Device::Ctcu => self.ctcu.as_ref().map_or(0, |ctcu| ctcu.read(offset)),
            Device::Gates => self.gates.0,
            Device::Smmu(page) => {
                (self.etrs[0].smmu.as_ref()).map_or(0, |smmu| smmu.read(within_smmu(page, offset)))
            }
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
            Device::Funnel(_) | Device::LeafFunnel(_) => {
                self.funnels.write(machine, device, offset, value)
            }
            Device::Etf => self.etf.write(machine, offset, value),
            Device::Replicator => self.replicator.write(machine, offset, value),
            Device::Etr(index) => {
                let etr = &mut self.etrs[index];
                (etr.tmc).write(&mut etr.mapping().over(machine), offset, value)
            }
            Device::Catu(etr) => {
                (self.etrs[etr].catu.iter_mut()).for_each(|catu| catu.write(machine, offset, value))
            }
            Device::Ctcu => {
                (self.ctcu.iter_mut()).for_each(|ctcu| ctcu.write(machine, offset, value))
            }
            Device::Gates => self.set_gates(machine, Gates(value)),
            Device::Smmu(page) => (self.etrs[0].smmu.iter_mut())
                .for_each(|smmu| smmu.write(within_smmu(page, offset), value)),
            Device::SystemCti => self.matrix.write(machine, SYSTEM_CTI, offset, value),
            Device::CpuCti(cpu) => self.matrix.write(machine, cpu + 1, offset, value),
        }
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
        for (index, Etr { tmc, .. }) in self.etrs.iter_mut().enumerate() {
            let stops = |clock| before.runs(index, clock) && !gates.runs(index, clock);
            if tmc.enabled() && (stops(Clock::Bus) || stops(Clock::Trace)) {
                let name = Device::Etr(index).name();
                system.violation(format!("{name}: a clock was stopped during a capture"));
            }
            if stops(Clock::Bus) {
                tmc.lose_power();
            }
        }
    }

    /// Moves all that can move by now, but tells the GIC nothing.
    pub fn step(&mut self, machine: &mut impl Machine, etms: &[Mutex<Etm>]) {
        let now = machine.now();
        if self.has_etf {
            self.move_trace_through_etf(machine, etms);
        }
        let direct = self.clusters.iter_mut().zip(&mut self.etrs);
        for (Cluster { cpus, bus }, etr) in direct.skip(self.has_etf.into()) {
            let system = &mut etr.mapping().over(machine);
            let is_open = |source| self.funnels.pass(cpus.start + source);
            let (sources, flush) = (&etms[cpus.clone()], etr.tmc.wants_flush(now));
            let empty = bus.carry(system, sources, is_open, flush, &mut etr.tmc);
            etr.tmc.advance(system, empty);
        }
        self.etrs.iter_mut().for_each(|etr| etr.drive_line(now));
        if !self.cti_lines.is_empty() {
            self.cross_trigger(machine);
        }
    }

    /// How many ETRs the replicator feeds.
    fn replicated(&self) -> usize {
        self.etrs.len().min(1 + usize::from(self.ctcu.is_some()))
    }

    fn move_trace_through_etf(&mut self, system: &mut impl System, etms: &[Mutex<Etm>]) {
        let (now, count) = (system.now(), self.replicated());
        let is_asked = self.etrs[..count]
            .iter()
            .any(|etr| etr.tmc.wants_flush(now));
        let flush = is_asked && self.etf.is_link();
        let flush_sources = flush || self.etf.wants_flush(now);
        // The first pass makes room for the sources, if the ETR has stopped stalling.
        self.drain_etf(system, flush);
        let (Cluster { cpus, bus }, is_open) =
            (&mut self.clusters[0], |cpu| self.funnels.pass(cpu));
        let sources = &etms[cpus.clone()];
        let sources_empty = bus.carry(system, sources, is_open, flush_sources, &mut self.etf);
        let etf_empty = self.drain_etf(system, flush_sources);
        self.etf.advance(system, sources_empty);
        for etr in &mut self.etrs[..count] {
            let system = &mut etr.mapping().over(system);
            etr.tmc
                .advance(system, !flush || sources_empty && etf_empty);
        }
    }

    fn drain_etf(&mut self, system: &mut impl System, flush: bool) -> bool {
        let count = self.replicated();
        self.etf.forward(flush, |id, mut bytes| {
            let passes = |&(output, _): &(usize, _)| {
                self.replicator.passes(output, id)
                    && (self.ctcu.as_ref()).is_none_or(|ctcu| ctcu.passes(output, id))
            };
            let takers = self.etrs[..count].iter_mut().enumerate().filter(passes);
            for (place, (_, etr)) in takers.enumerate() {
                let taken = etr.tmc.accept(&mut etr.mapping().over(system), id, bytes);
                if place > 0 && taken < bytes.len() {
                    system.violation(
                        "replicator: a stall of its second output is not modelled".into(),
                    );
                }
                bytes = &bytes[..taken];
            }
            bytes.len()
        })
    }

    fn cross_trigger(&mut self, system: &mut impl System) {
        let system = &mut self.etrs[0].mapping().over(system);
        let sinks = [
            (&mut self.etrs[0].tmc, ETR_TRIGGERS),
            (&mut self.etf, ETF_TRIGGERS),
        ];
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
        for (cpu, line) in self.cti_lines.iter_mut().enumerate() {
            line.drive(
                (self.matrix.outputs(cpu + 1) >> IRQ_OUTPUT) & 1 != 0,
                system.now(),
            );
        }
    }

    fn lines(&mut self) -> impl Iterator<Item = &mut Line> {
        let own = self.etrs.iter_mut().flat_map(|etr| &mut etr.line);
        own.chain(&mut self.cti_lines)
    }

    pub fn deliver_interrupts(&mut self, machine: &mut impl Machine) {
        self.lines().for_each(|line| line.deliver(machine));
    }

    pub fn withdraw_interrupts(&mut self, machine: &mut impl Machine) {
        self.lines().for_each(|line| line.withdraw(machine));
    }

    /// Asks to be woken for the next thing that time alone will cause.
    pub fn schedule(&mut self, machine: &mut impl Machine) {
        let now = machine.now();
        let line = self.lines().filter_map(|line| line.deadline(now)).min();
        let sinks = self.etrs.iter().map(|etr| &etr.tmc).chain([&self.etf]);
        let backlogs = (self.clusters.iter()).filter_map(|cluster| cluster.bus.deadline());
        let times = sinks.filter_map(Tmc::deadline).chain(backlogs);
        let next = times.filter(|&at| at > now).chain(line).min();
        self.alarm.set(machine, next);
    }
}

fn within_smmu(page: usize, offset: u32) -> u32 {
    page as u32 * DEVICE_SIZE as u32 + offset
}
