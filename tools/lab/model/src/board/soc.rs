// SPDX-License-Identifier: GPL-2.0

//! A board whose trace units share an ETR.
//!
//! Lock order: the fabric, then one trace unit. Most waypoints take only their own unit's lock.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::fabric::Fabric;
use super::layout::{Device, Layout};
use super::{acpi, device_tree, lock, psci, Cpu, Machine};
use crate::etm::{Etm, Waypoint};
use crate::faults::Faults;
use crate::timing::Timing;

pub struct Soc {
    layout: Layout,
    faults: Faults,
    etms: Vec<Mutex<Etm>>,
    fabric: Mutex<Fabric>,
    /// The CPUs that have asked for the system's sleep since it last lost power.
    sleepers: Mutex<BTreeSet<usize>>,
}

fn new_etm(cpu: usize, layout: &Layout, faults: &Faults) -> Etm {
    let name = Device::Etm(cpu).name();
    let etm = match layout.features.vhe {
        true => Etm::with_vhe(name, faults),
        false => Etm::new(name, faults),
    };
    etm.timed(layout.timing)
}

impl Soc {
    pub(super) fn new(layout: Layout, faults: Faults) -> Self {
        Self {
            etms: (0..layout.cpus)
                .map(|cpu| Mutex::new(new_etm(cpu, &layout, &faults)))
                .collect(),
            fabric: Mutex::new(Fabric::new(&layout, &faults)),
            sleepers: Mutex::default(),
            layout,
            faults,
        }
    }

    pub(super) fn devices(&self) -> &[Device] {
        &self.layout.devices
    }

    pub(super) fn device_tree(&self) -> Vec<device_tree::Node> {
        match self.layout.features.acpi {
            true => Vec::new(),
            false => device_tree::nodes(&self.layout, self.faults.idle_power_down),
        }
    }

    pub(super) fn acpi(&self) -> Option<acpi::Acpi> {
        self.layout.features.acpi.then(|| acpi::Acpi {
            ssdt: acpi::ssdt(self.layout.cpus, Some(&self.layout)),
            trbe_intid: None,
        })
    }

    /// A trace unit and a CTI lose power with their CPU, whatever `TRCPDCR` asks.
    pub(super) fn power_down(&self, machine: &mut impl Machine, cpu: usize, state: u64) {
        if !self.faults.idle_power_down {
            return;
        }
        let (mut fabric, mut sleepers) = (lock(&self.fabric), lock(&self.sleepers));
        fabric.step(machine, &self.etms);
        *lock(&self.etms[cpu]) = new_etm(cpu, &self.layout, &self.faults);
        machine.watch_cpu(cpu, false);
        fabric.cpu_loses_power(cpu, &self.faults);
        sleepers.extend((state == psci::SYSTEM_SLEEP.into()).then_some(cpu));
        if sleepers.len() == self.layout.cpus {
            sleepers.clear();
            fabric.lose_power(machine, &self.layout, &self.faults);
        }
        self.settle(&mut fabric, machine);
    }

    pub(super) fn reset(&self, machine: &mut impl Machine) {
        let mut fabric = lock(&self.fabric);
        fabric.withdraw_interrupts(machine);
        *fabric = Fabric::new(&self.layout, &self.faults);
        for (cpu, etm) in self.etms.iter().enumerate() {
            *lock(etm) = new_etm(cpu, &self.layout, &self.faults);
            machine.watch_cpu(cpu, false);
        }
    }

    pub(super) fn read(&self, machine: &mut impl Machine, address: u64, size: u32) -> u64 {
        let mut value = 0;
        self.access(
            machine,
            (address, size),
            |timing| timing.read_ns,
            |fabric, machine, device, offset, shift| {
                value |= u64::from(fabric.read(machine, &self.etms, device, offset)) << shift;
            },
        );
        value
    }

    pub(super) fn write(&self, machine: &mut impl Machine, address: u64, size: u32, value: u64) {
        self.access(
            machine,
            (address, size),
            |timing| timing.write_ns,
            |fabric, machine, device, offset, shift| {
                fabric.write(machine, &self.etms, device, offset, (value >> shift) as u32);
            },
        );
    }

    /// Calls `word` for each word of an access, with its offset and its place in the value.
    fn access<M: Machine>(
        &self,
        machine: &mut M,
        (address, size): (u64, u32),
        cost: fn(&Timing) -> u64,
        mut word: impl FnMut(&mut Fabric, &mut M, Device, u32, u32),
    ) {
        let target = self.layout.decode(address).filter(|&(device, offset)| {
            let has_pairs = matches!(device, Device::Etm(_) | Device::Smmu(_));
            (size == 4 || size == 8 && has_pairs) && offset % size == 0
        });
        let Some((device, offset)) = target else {
            return machine.violation(format!("no register takes {size} bytes at {address:#x}"));
        };
        let mut fabric = lock(&self.fabric);
        fabric.step(machine, &self.etms);
        for byte in (0..size).step_by(4) {
            word(&mut fabric, machine, device, offset + byte, byte * 8);
        }
        self.settle(&mut fabric, machine);
        if let Some(timing) = &self.layout.timing {
            // The bus is one word wide.
            machine.charge(cost(timing) * u64::from(size / 4));
        }
    }

    pub(super) fn wake(&self, machine: &mut impl Machine) {
        self.settle(&mut lock(&self.fabric), machine);
    }

    fn settle(&self, fabric: &mut Fabric, machine: &mut impl Machine) {
        fabric.step(machine, &self.etms);
        fabric.deliver_interrupts(machine);
        fabric.schedule(machine);
    }

    pub(super) fn waypoint(&self, machine: &mut impl Machine, cpu: usize, waypoint: Waypoint) {
        let core = Cpu {
            machine,
            faults: &self.faults,
            context: || machine.cpu_context(cpu),
        };
        let has_burst = lock(&self.etms[cpu]).waypoint(waypoint, &core);
        if has_burst {
            let mut fabric = lock(&self.fabric);
            fabric.step(machine, &self.etms);
            fabric.schedule(machine);
        }
    }
}
