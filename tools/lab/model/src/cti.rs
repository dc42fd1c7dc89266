// SPDX-License-Identifier: GPL-2.0

//! Cross trigger interfaces, and the matrix that joins their channels. Channels carry levels.

use crate::component::{Component, Identity};
use crate::faults::Faults;
use crate::System;

pub const CONTROL: u32 = 0x000;
pub const INTACK: u32 = 0x010;
pub const APPSET: u32 = 0x014;
pub const APPCLEAR: u32 = 0x018;
pub const APPPULSE: u32 = 0x01c;
pub const INEN: u32 = 0x020;
pub const OUTEN: u32 = 0x0a0;
pub const TRIGINSTATUS: u32 = 0x130;
pub const TRIGOUTSTATUS: u32 = 0x134;
pub const CHINSTATUS: u32 = 0x138;
pub const CHOUTSTATUS: u32 = 0x13c;
pub const GATE: u32 = 0x140;
const ASICCTL: u32 = 0x144;

/// The output of a CPU's CTI that halts the core.
pub const HALT_OUTPUT: u32 = 0;
/// The output of a CPU's CTI that is an interrupt.
pub const IRQ_OUTPUT: u32 = 2;

const TRIGGERS: usize = 8;
const INEN_END: u32 = INEN + 4 * TRIGGERS as u32;
const OUTEN_END: u32 = OUTEN + 4 * TRIGGERS as u32;
const ALL_CHANNELS: u32 = 0xf;

pub struct Cti {
    component: Component,
    /// A CPU's CTI latches its halt and interrupt outputs, and its gate works both ways.
    on_cpu: bool,
    enabled: bool,
    gate: u32,
    software_channels: u32,
    in_enables: [u32; TRIGGERS],
    out_enables: [u32; TRIGGERS],
    inputs: u32,
    channels_in: u32,
    outputs: u32,
    risen: u32,
}

impl Cti {
    pub fn system(name: String, faults: &Faults) -> Self {
        Self::new(name, false, faults)
    }

    pub fn cpu(name: String, faults: &Faults) -> Self {
        Self::new(name, true, faults)
    }

    fn new(name: String, on_cpu: bool, faults: &Faults) -> Self {
        let identity = Identity {
            pid: 0x000b_b906,
            devtype: 0x14,
            devid: (u32::from(on_cpu) << 24)
                | (ALL_CHANNELS.count_ones() << 16)
                | ((TRIGGERS as u32) << 8),
            devarch: 0,
        };
        Self {
            component: Component::new(name, identity, faults),
            on_cpu,
            enabled: false,
            // A CPU's gate resets to an unknown value: neither all open nor all shut is safe.
            gate: if on_cpu { 0b0110 } else { ALL_CHANNELS },
            software_channels: 0,
            in_enables: [0; TRIGGERS],
            out_enables: [0; TRIGGERS],
            inputs: 0,
            channels_in: 0,
            outputs: 0,
            risen: 0,
        }
    }

    fn local_channels(&self) -> u32 {
        if !self.enabled {
            return 0;
        }
        (0..TRIGGERS)
            .filter(|trigger| (self.inputs >> trigger) & 1 != 0)
            .fold(self.software_channels, |channels, trigger| {
                channels | self.in_enables[trigger]
            })
    }

    fn channels_out(&self) -> u32 {
        self.local_channels() & self.gate
    }

    fn drive_outputs(&mut self, system: &mut impl System, acknowledged: u32) {
        let channels = self.local_channels() | self.channels_in;
        let driven = (0..TRIGGERS)
            .filter(|&trigger| self.enabled && self.out_enables[trigger] & channels != 0)
            .fold(0, |outputs, trigger| outputs | (1 << trigger));
        let latches = u32::from(self.on_cpu) * ((1 << HALT_OUTPUT) | (1 << IRQ_OUTPUT));
        let rising = driven & !self.outputs;
        self.outputs = driven | self.outputs & latches & !acknowledged;
        self.risen |= rising;
        if self.on_cpu && rising & (1 << HALT_OUTPUT) != 0 {
            self.component
                .violation(system, "output 0 was driven, which halts the core");
        }
    }
}

/// CTIs that share four channels. Each is known by its index.
pub struct Matrix {
    ctis: Vec<Cti>,
}

impl Matrix {
    pub fn new(ctis: Vec<Cti>) -> Self {
        Self { ctis }
    }

    /// Puts `cti` in the place of one that has lost power.
    pub(crate) fn replace(&mut self, index: usize, cti: Cti) {
        self.ctis[index] = cti;
    }

    /// Sets the levels of a CTI's trigger inputs, a bit for each.
    pub fn set_inputs(&mut self, system: &mut impl System, index: usize, levels: u32) {
        if std::mem::replace(&mut self.ctis[index].inputs, levels) != levels {
            self.propagate(system);
        }
    }

    /// The levels of a CTI's trigger outputs, a bit for each.
    pub fn outputs(&self, index: usize) -> u32 {
        self.ctis[index].outputs
    }

    /// The outputs that have risen since the last call, however briefly.
    pub fn take_risen_outputs(&mut self, index: usize) -> u32 {
        std::mem::take(&mut self.ctis[index].risen)
    }

    pub fn read(&self, index: usize, offset: u32) -> u32 {
        let cti = &self.ctis[index];
        match offset {
            CONTROL => cti.enabled.into(),
            APPSET => cti.software_channels,
            INEN..INEN_END => cti.in_enables[(offset - INEN) as usize / 4],
            OUTEN..OUTEN_END => cti.out_enables[(offset - OUTEN) as usize / 4],
            TRIGINSTATUS => cti.inputs,
            TRIGOUTSTATUS => cti.outputs,
            CHINSTATUS => cti.channels_in,
            CHOUTSTATUS => cti.channels_out(),
            GATE => cti.gate,
            _ => cti.component.read(offset),
        }
    }

    pub fn write(&mut self, system: &mut impl System, index: usize, offset: u32, value: u32) {
        let cti = &mut self.ctis[index];
        if cti.component.intercept_write(system, offset, value) {
            return;
        }
        let channels = value & ALL_CHANNELS;
        match offset {
            CONTROL => cti.enabled = value & 1 != 0,
            INTACK => cti.drive_outputs(system, value),
            APPSET => cti.software_channels |= channels,
            APPCLEAR => cti.software_channels &= !channels,
            APPPULSE => {
                let held = cti.software_channels;
                cti.software_channels |= channels;
                self.propagate(system);
                self.ctis[index].software_channels = held;
            }
            INEN..INEN_END => cti.in_enables[(offset - INEN) as usize / 4] = channels,
            OUTEN..OUTEN_END => cti.out_enables[(offset - OUTEN) as usize / 4] = channels,
            // It selects among multiplexers on the triggers, of which DEVID reports none.
            ASICCTL if value == 0 => {}
            GATE => cti.gate = channels,
            _ => cti.component.reject_unknown(system, offset),
        }
        self.propagate(system);
    }

    fn propagate(&mut self, system: &mut impl System) {
        let sent: Vec<u32> = self.ctis.iter().map(Cti::channels_out).collect();
        for (index, cti) in self.ctis.iter_mut().enumerate() {
            let others = sent.iter().enumerate().filter(|&(from, _)| from != index);
            cti.channels_in = others.fold(0, |all, (_, channels)| all | channels);
            if cti.on_cpu {
                cti.channels_in &= cti.gate;
            }
            cti.drive_outputs(system, 0);
        }
    }
}
