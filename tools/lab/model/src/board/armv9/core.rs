// SPDX-License-Identifier: GPL-2.0

//! The trace hardware of one core: its filter controls, its ETE and its TRBE.

use super::filter::Filter;
use super::port::{Port, Shared};
use crate::board::{Cpu, Machine};
use crate::etm::{sysreg as ete, Etm, Waypoint};
use crate::sysreg::*;
use crate::trbe::{self, Build, Trbe};
use crate::System;

/// TraceVer, TraceFilt and TraceBuffer.
const TRACE_FEATURES: u64 = (1 << 4) | (1 << 40) | (1 << 44);

/// How far a core is through a power-down that interrupts a recording.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Nap {
    None,
    /// The OS lock has stopped the ETE, with the TRBE still enabled.
    Saving,
    SinkLost,
}

pub struct Core {
    filter: Filter,
    ete: Etm,
    trbe: Trbe,
    /// A TSB has run since trace was last allowed.
    barrier_seen: bool,
    nap: Nap,
}

pub fn ete_name(cpu: usize) -> String {
    format!("ete{cpu}")
}

fn new_ete(cpu: usize, shared: &Shared) -> Etm {
    Etm::ete(ete_name(cpu), &shared.faults).timed(shared.timing)
}

pub fn sysregs() -> impl Iterator<Item = u32> {
    let own = [ID_AA64DFR0_EL1, OSLAR_EL1, TRFCR_EL1, TRFCR_EL2, TRFCR_EL12];
    own.into_iter().chain(trbe::regs::ALL).chain(ete::all())
}

impl Core {
    pub fn new(cpu: usize, shared: &Shared) -> Self {
        let build = Build {
            errata: shared.errata,
            owned_elsewhere: (shared.faults.trbe_owned >> cpu) & 1 != 0,
            pads: shared.faults.trbe_padding,
            stale_pointer: shared.faults.stale_level,
            stale_lines: shared.faults.stale_memory_every,
            short_flush: shared.faults.short_flush,
        };
        Self {
            filter: Filter::default(),
            ete: new_ete(cpu, shared),
            trbe: Trbe::new(format!("trbe{cpu}"), build),
            barrier_seen: false,
            nap: Nap::None,
        }
    }

    pub fn irq(&self) -> bool {
        self.trbe.irq()
    }

    pub fn needs_waypoints(&self) -> bool {
        self.ete.enabled()
            || self.filter.awaits_synchronisation()
            || self.trbe.awaits_synchronisation()
    }

    pub fn read(&mut self, port: &mut Port<impl Machine>, sysreg: u32) -> u64 {
        match (sysreg, ete::offset_of(sysreg)) {
            (_, Some(offset)) => self.ete.at(port.now()).read_whole(offset),
            (ID_AA64DFR0_EL1, _) => port.machine.cpu_sysreg(port.cpu, sysreg) | TRACE_FEATURES,
            (TRFCR_EL1 | TRFCR_EL2 | TRFCR_EL12, _) => {
                self.filter.read(port.machine, port.cpu, sysreg)
            }
            _ => self.trbe.read(port, sysreg),
        }
    }

    pub fn write(&mut self, port: &mut Port<impl Machine>, sysreg: u32, value: u64) {
        let was_tracing = self.ete.enabled();
        match (sysreg, ete::offset_of(sysreg)) {
            (_, Some(offset)) => self.ete.at(port.now()).write_whole(port, offset, value),
            (OSLAR_EL1, _) => self.ete.set_os_lock(port, value & 1 != 0),
            (TRFCR_EL1 | TRFCR_EL2 | TRFCR_EL12, _) => {
                self.filter.write(port.machine, port.cpu, sysreg, value);
            }
            _ => self.trbe.write(port, sysreg, value),
        }

        match (was_tracing, self.ete.enabled()) {
            (true, false) => {
                self.move_trace(port, true);
                if sysreg == OSLAR_EL1 && self.trbe.enabled() {
                    self.nap = Nap::Saving;
                }
            }
            (false, true) => self.check_sink_restored(port),
            _ if sysreg == trbe::regs::LIMITR && self.nap == Nap::SinkLost => self.nap = Nap::None,
            _ => {}
        }
    }

    fn check_sink_restored(&mut self, port: &mut Port<impl Machine>) {
        if std::mem::replace(&mut self.nap, Nap::None) == Nap::SinkLost {
            let name = ete_name(port.cpu);
            port.violation(format!(
                "{name}: running after a power-down, before its TRBE is restored"
            ));
        }
    }

    pub fn waypoint(&mut self, port: &mut Port<impl Machine>, waypoint: Waypoint) {
        let (machine, cpu) = (&*port.machine, port.cpu);
        if waypoint.flow.synchronises() {
            self.filter.synchronise();
            self.trbe.synchronise();
            self.barrier_seen = self.barrier_seen && self.quiet(machine, cpu);
        }
        let core = Cpu {
            machine,
            faults: &port.shared.faults,
            context: || self.filter.context(machine, cpu, self.trbe.enabled()),
        };
        let has_burst = self.ete.waypoint(waypoint, &core);
        if self.ete.take_trigger() {
            self.trbe.detect_trigger();
        }
        if has_burst || self.trbe.wants_flush() {
            self.move_trace(port, false);
        }
    }

    /// TSB CSYNC, which promises nothing where trace is still being made.
    pub fn trace_barrier(&mut self, port: &mut Port<impl Machine>) {
        if !self.quiet(port.machine, port.cpu) {
            return;
        }
        // Erratum 2067961: the first one fails.
        if std::mem::replace(&mut self.barrier_seen, true) || !port.shared.errata {
            self.drain_source(port, true);
            self.trbe.flush(port);
        }
    }

    pub fn lose_power(&mut self, cpu: usize, shared: &Shared) {
        if self.nap == Nap::Saving || self.ete.enabled() && self.trbe.enabled() {
            self.nap = Nap::SinkLost;
        }
        self.filter = Filter::default();
        self.ete = new_ete(cpu, shared);
        self.trbe.lose_power();
    }

    fn quiet(&self, machine: &impl Machine, cpu: usize) -> bool {
        !self.ete.enabled()
            || self
                .filter
                .context(machine, cpu, self.trbe.enabled())
                .prohibited
    }

    fn move_trace(&mut self, port: &mut Port<impl Machine>, all: bool) {
        self.drain_source(port, all);
        if self.trbe.wants_flush() {
            self.drain_source(port, true);
            self.trbe.flush(port);
        }
    }

    fn drain_source(&mut self, port: &mut Port<impl Machine>, all: bool) {
        self.ete.drain(all, |_, bytes| {
            self.trbe.accept(port, bytes);
            bytes.len()
        });
    }
}
