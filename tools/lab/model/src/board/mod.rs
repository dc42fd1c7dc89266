// SPDX-License-Identifier: GPL-2.0

//! A whole trace system, for an emulator whose CPUs may run in parallel.
//!
//! Lock order: the fabric, then one trace unit. Most waypoints take only their own unit's lock.

pub mod device_tree;
mod fabric;
mod irq;
mod layout;

use std::sync::{Mutex, MutexGuard, PoisonError};

use self::fabric::Fabric;
pub use self::irq::IRQ_NS;
use self::layout::Layout;
pub use self::layout::{Device, DEVICE_SIZE, ETR_SPI, FIRST_CPU_CTI_SPI};
use crate::etm::{Context, Core, Etm, Waypoint};
use crate::faults::Faults;
use crate::{ConfigError, System};

/// What a board needs from the emulator.
pub trait Machine: System {
    /// Asks for a call to [`Board::wake`], in place of any asked for before.
    fn wake_at(&mut self, ns: u64);
    /// Never called from [`Board::waypoint`].
    fn set_irq(&mut self, spi: u32, level: bool);
    /// Starts or ends calls to [`Board::waypoint`] for a CPU.
    fn watch_cpu(&mut self, cpu: usize, watch: bool);
    /// Called only from that CPU's [`Board::waypoint`].
    fn cpu_context(&self, cpu: usize) -> Context;
    /// The system counter's value at a time.
    fn counter_at(&self, ns: u64) -> u64;
}

pub struct Board {
    layout: Layout,
    faults: Faults,
    etms: Vec<Mutex<Etm>>,
    fabric: Mutex<Fabric>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn new_etm(cpu: usize, faults: &Faults) -> Etm {
    Etm::new(Device::Etm(cpu).name(), faults)
}

impl Board {
    pub fn new(name: &str, cpus: usize, faults: Faults) -> Result<Self, ConfigError> {
        let layout = Layout::new(name, cpus)?;
        let names: Vec<String> = layout.devices.iter().map(|device| device.name()).collect();
        if let Some(absent) = faults.debugger_claims.iter().find(|d| !names.contains(d)) {
            let names = names.join(", ");
            return Err(ConfigError(format!(
                "{name} has no '{absent}' to claim, only {names}"
            )));
        }
        Ok(Self {
            etms: (0..cpus)
                .map(|cpu| Mutex::new(new_etm(cpu, &faults)))
                .collect(),
            fabric: Mutex::new(Fabric::new(&layout, &faults)),
            layout,
            faults,
        })
    }

    pub fn devices(&self) -> &[Device] {
        &self.layout.devices
    }

    pub fn device_tree(&self) -> Vec<device_tree::Node> {
        device_tree::nodes(&self.layout)
    }

    pub fn reset(&self, machine: &mut impl Machine) {
        let mut fabric = lock(&self.fabric);
        fabric.withdraw_interrupts(machine);
        *fabric = Fabric::new(&self.layout, &self.faults);
        for (cpu, etm) in self.etms.iter().enumerate() {
            *lock(etm) = new_etm(cpu, &self.faults);
            machine.watch_cpu(cpu, false);
        }
    }

    pub fn read(&self, machine: &mut impl Machine, address: u64, size: u32) -> u64 {
        let mut value = 0;
        self.access(
            machine,
            address,
            size,
            |fabric, machine, device, offset, shift| {
                value |= u64::from(fabric.read(machine, &self.etms, device, offset)) << shift;
            },
        );
        value
    }

    pub fn write(&self, machine: &mut impl Machine, address: u64, size: u32, value: u64) {
        self.access(
            machine,
            address,
            size,
            |fabric, machine, device, offset, shift| {
                fabric.write(machine, &self.etms, device, offset, (value >> shift) as u32);
            },
        );
    }

    /// Calls `word` for each word of an access, with its offset and its place in the value.
    fn access<M: Machine>(
        &self,
        machine: &mut M,
        address: u64,
        size: u32,
        mut word: impl FnMut(&mut Fabric, &mut M, Device, u32, u32),
    ) {
        let target = self.layout.decode(address).filter(|&(device, offset)| {
            (size == 4 || size == 8 && matches!(device, Device::Etm(_))) && offset % size == 0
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
    }

    pub fn wake(&self, machine: &mut impl Machine) {
        self.settle(&mut lock(&self.fabric), machine);
    }

    fn settle(&self, fabric: &mut Fabric, machine: &mut impl Machine) {
        fabric.step(machine, &self.etms);
        fabric.deliver_interrupts(machine);
        fabric.schedule(machine);
    }

    pub fn waypoint(&self, machine: &mut impl Machine, cpu: usize, waypoint: Waypoint) {
        let core = Cpu {
            machine,
            index: cpu,
            timestamp_period_ns: self.faults.timestamp_period_ns,
        };
        let has_burst = lock(&self.etms[cpu]).waypoint(waypoint, &core);
        if has_burst {
            let mut fabric = lock(&self.fabric);
            fabric.step(machine, &self.etms);
            fabric.schedule(machine);
        }
    }
}

struct Cpu<'a, M> {
    machine: &'a M,
    index: usize,
    timestamp_period_ns: Option<u64>,
}

impl<M: Machine> Core for Cpu<'_, M> {
    fn context(&self) -> Context {
        self.machine.cpu_context(self.index)
    }

    fn timestamp(&self) -> u64 {
        let now = self.machine.now();
        let lag = self.timestamp_period_ns.map_or(0, |period| now % period);
        self.machine.counter_at(now - lag)
    }
}
