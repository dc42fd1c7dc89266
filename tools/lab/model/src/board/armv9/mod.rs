// SPDX-License-Identifier: GPL-2.0

//! A board whose cores each have an ETE and a TRBE.
//!
//! Lock order: one core, then the interrupts. Trace moves only in calls from its own core, as only
//! they can use its MMU.

mod core;
mod filter;
mod port;

use std::sync::atomic::AtomicU64;
use std::sync::Mutex;

use self::core::Core;
pub(super) use self::core::{ete_name, sysregs};
use self::port::{Port, Shared};
use super::device_tree::{compatible, Node};
use super::irq::{Alarm, Interrupt, Line};
use super::{acpi, lock, psci, Machine};
use crate::etm::Waypoint;
use crate::faults::{Every, Faults};
use crate::timing::Timing;

/// The interrupt that Arm's base system architecture recommends. The virt machine leaves it free.
pub const TRBE_INTID: u32 = 22;

pub const TSB_CSYNC: u32 = 0xd503_225f;

fn interrupt(cpu: usize) -> Interrupt {
    let intid = TRBE_INTID;
    Interrupt::Ppi { cpu, intid }
}

struct Interrupts {
    lines: Vec<Line>,
    alarm: Alarm,
}

impl Interrupts {
    fn schedule(&mut self, machine: &mut impl Machine) {
        let now = machine.now();
        let next = self
            .lines
            .iter()
            .filter_map(|line| line.deadline(now))
            .min();
        self.alarm.set(machine, next);
    }
}

pub struct Armv9 {
    has_acpi: bool,
    shared: Shared,
    cores: Vec<Mutex<Core>>,
    interrupts: Mutex<Interrupts>,
}

impl Armv9 {
    pub(super) fn new(
        cpus: usize,
        errata: bool,
        has_acpi: bool,
        timing: Option<Timing>,
        faults: Faults,
    ) -> Self {
        let line = |cpu| Line::new(interrupt(cpu), &faults);
        let interrupts = Interrupts {
            lines: (0..cpus).map(line).collect(),
            alarm: Alarm::default(),
        };
        let aborts = |bytes| Mutex::new(Every::new(Some(bytes), &faults));
        let shared = Shared {
            aborts: faults.trbe_abort_every.map(aborts),
            faults,
            errata,
            timing,
            bytes_written: AtomicU64::new(0),
        };
        Self {
            cores: (0..cpus)
                .map(|cpu| Mutex::new(Core::new(cpu, &shared)))
                .collect(),
            interrupts: Mutex::new(interrupts),
            has_acpi,
            shared,
        }
    }

    pub(super) fn device_tree(&self) -> Vec<Node> {
        if self.has_acpi {
            return Vec::new();
        }
        let (cpus, trbe) = (self.cores.len(), "arm,trace-buffer-extension");
        let mut nodes = vec![compatible("/trbe".into(), trbe).with_interrupt(interrupt(0))];
        // Nothing says that a unit loses power, as under ACPI. Linux assumes it from 7.1 on.
        nodes.extend((0..cpus).map(|cpu| {
            compatible(format!("/ete-{cpu}"), "arm,embedded-trace-extension").on_cpu(cpu)
        }));
        if self.shared.faults.idle_power_down {
            nodes.extend(psci::idle_states(cpus));
        }
        nodes
    }

    pub(super) fn acpi(&self) -> Option<acpi::Acpi> {
        self.has_acpi.then(|| acpi::Acpi {
            ssdt: acpi::ssdt(self.cores.len(), None),
            trbe_intid: Some(TRBE_INTID),
        })
    }

    pub(super) fn reset(&self, machine: &mut impl Machine) {
        for cpu in 0..self.cores.len() {
            self.access(machine, cpu, |core, _| *core = Core::new(cpu, &self.shared));
        }
    }

    pub(super) fn read(&self, machine: &mut impl Machine, cpu: usize, sysreg: u32) -> u64 {
        let value = self.access(machine, cpu, |core, port| core.read(port, sysreg));
        self.charge(machine);
        value
    }

    pub(super) fn write(&self, machine: &mut impl Machine, cpu: usize, sysreg: u32, value: u64) {
        self.access(machine, cpu, |core, port| core.write(port, sysreg, value));
        self.charge(machine);
    }

    fn charge(&self, machine: &mut impl Machine) {
        if let Some(timing) = &self.shared.timing {
            machine.charge(timing.sysreg_ns);
        }
    }

    pub(super) fn trace_barrier(&self, machine: &mut impl Machine, cpu: usize) {
        self.access(machine, cpu, |core, port| core.trace_barrier(port));
    }

    pub(super) fn power_down(&self, machine: &mut impl Machine, cpu: usize) {
        self.access(machine, cpu, |core, _| core.lose_power(cpu, &self.shared));
    }

    pub(super) fn waypoint(&self, machine: &mut impl Machine, cpu: usize, waypoint: Waypoint) {
        self.on_core(machine, cpu, |core, port| core.waypoint(port, waypoint));
    }

    pub(super) fn wake(&self, machine: &mut impl Machine) {
        let mut interrupts = lock(&self.interrupts);
        for line in &mut interrupts.lines {
            line.deliver(machine);
        }
        interrupts.schedule(machine);
    }

    /// Like [`Self::on_core`], but may tell the GIC, so that a cleared request falls at once.
    fn access<M: Machine, T>(
        &self,
        machine: &mut M,
        cpu: usize,
        work: impl FnOnce(&mut Core, &mut Port<M>) -> T,
    ) -> T {
        let result = self.on_core(machine, cpu, work);
        self.wake(machine);
        result
    }

    fn on_core<M: Machine, T>(
        &self,
        machine: &mut M,
        cpu: usize,
        work: impl FnOnce(&mut Core, &mut Port<M>) -> T,
    ) -> T {
        let mut core = lock(&self.cores[cpu]);
        let (irq, watched) = (core.irq(), core.needs_waypoints());
        let shared = &self.shared;
        let result = work(
            &mut core,
            &mut Port {
                machine,
                cpu,
                shared,
            },
        );
        if core.needs_waypoints() != watched {
            machine.watch_cpu(cpu, !watched);
        }
        if core.irq() != irq {
            let mut interrupts = lock(&self.interrupts);
            interrupts.lines[cpu].drive(!irq, machine.now());
            interrupts.schedule(machine);
        }
        result
    }
}
