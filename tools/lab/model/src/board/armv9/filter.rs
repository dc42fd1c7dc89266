// SPDX-License-Identifier: GPL-2.0

//! TRFCR_EL1 and TRFCR_EL2: where a core allows itself to be traced.

use crate::board::Machine;
use crate::etm::Context;
use crate::sysreg::*;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Controls {
    el1: u64,
    el2: u64,
}

#[derive(Default)]
pub struct Filter {
    written: Controls,
    /// A write counts only from the next ISB or exception, the latest that the manual allows.
    in_force: Controls,
}

/// The level whose translation tables map the trace buffer.
pub fn buffer_owner(machine: &impl Machine, cpu: usize) -> u8 {
    match machine.cpu_sysreg(cpu, MDCR_EL2) & MDCR_E2TB {
        0 => 2,
        _ => 1,
    }
}

/// With VHE, the name of the EL1 register reaches the EL2 one from EL2.
fn reaches_el2(machine: &impl Machine, cpu: usize, sysreg: u32) -> bool {
    sysreg == TRFCR_EL2
        || sysreg == TRFCR_EL1
            && machine.cpu_context(cpu).el == 2
            && machine.cpu_sysreg(cpu, HCR_EL2) & HCR_E2H != 0
}

impl Filter {
    pub fn read(&self, machine: &impl Machine, cpu: usize, sysreg: u32) -> u64 {
        match reaches_el2(machine, cpu, sysreg) {
            true => self.written.el2,
            false => self.written.el1,
        }
    }

    pub fn write(&mut self, machine: &impl Machine, cpu: usize, sysreg: u32, value: u64) {
        const FIELDS: u64 = TRFCR_USER | TRFCR_KERNEL | TRFCR_TIMESTAMP_SOURCE;
        match reaches_el2(machine, cpu, sysreg) {
            true => self.written.el2 = value & (FIELDS | TRFCR_CX),
            false => self.written.el1 = value & FIELDS,
        }
    }

    pub fn synchronise(&mut self) {
        self.in_force = self.written;
    }

    pub fn awaits_synchronisation(&self) -> bool {
        self.in_force != self.written
    }

    /// The core's context, as much as its trace unit may see.
    pub fn context(&self, machine: &impl Machine, cpu: usize, buffer_enabled: bool) -> Context {
        let mut context = machine.cpu_context(cpu);
        let Controls { el1, el2 } = self.in_force;
        let under_el2 = match context.el {
            0 => machine.cpu_sysreg(cpu, HCR_EL2) & HCR_TGE != 0,
            el => el == 2,
        };
        let controls = if under_el2 { el2 } else { el1 };
        let allow = if context.el == 0 {
            TRFCR_USER
        } else {
            TRFCR_KERNEL
        };
        // A buffer of EL1's must not show it what EL2 does.
        context.prohibited =
            controls & allow == 0 || under_el2 && buffer_enabled && buffer_owner(machine, cpu) == 1;
        if el2 & TRFCR_CX == 0 {
            context.virtual_context_id = 0;
        }
        context
    }
}
