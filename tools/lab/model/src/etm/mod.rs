// SPDX-License-Identifier: GPL-2.0

//! A trace unit: an ETMv4.0 with a memory-mapped interface, or an ETE with system registers.

mod filter;
mod packets;
pub mod regs;
mod resources;
pub mod sysreg;
mod tracer;
mod waypoint;

use self::packets::Encoder;
use self::regs::*;
use self::tracer::Tracer;
pub use self::waypoint::{Context, Core, Exception, Flow, Waypoint};
use crate::component::{Component, Identity};
use crate::faults::{Every, Faults};
use crate::timing::Timing;
use crate::System;

/// The trace bus is a word wide: a part of one waits in the FIFO for a flush.
const BUS_WIDTH: usize = 4;
/// Moving trace is slow for the emulator, so the unit asks for it only once it has this much.
pub(crate) const BURST: usize = 64;
/// Linux asks for a timestamp every other cycle. Without a timing, closer requests share a packet.
const IDEAL_CYCLES_PER_TIMESTAMP: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Architecture {
    Etm4,
    /// ETMv4.2, which can trace CONTEXTIDR_EL2.
    Etm4Vhe,
    Ete,
}

pub struct Etm {
    architecture: Architecture,
    component: Component,
    settings: Settings,
    programmed_on: bool,
    os_locked: bool,
    power_control: u32,
    tracer: Option<Tracer>,
    encoder: Encoder,
    congestion: Every,
    /// The trace bus takes nothing, as when other sources crowd it.
    stalled: bool,
    timing: Option<Timing>,
    /// The unit has been disabled, and is still at work until then.
    stopping_until: Option<u64>,
    no_restart_sync: bool,
    /// TRCCONFIGR has not been written since the unit last started.
    is_restart: bool,
}

fn identity(pid: u32, devarch: u32) -> Identity {
    Identity {
        pid,
        devtype: 0x13,
        devid: 0,
        devarch,
    }
}

impl Etm {
    /// A Cortex-A57's.
    pub fn new(name: String, faults: &Faults) -> Self {
        let component = Component::new(name, identity(0x000b_b95e, 0x4770_4a13), faults);
        Self::with(Architecture::Etm4, component, faults)
    }

    /// A Neoverse N1's, whose kernel can run at EL2.
    pub fn with_vhe(name: String, faults: &Faults) -> Self {
        let component = Component::new(name, identity(0x000b_bd0c, 0x4772_4a13), faults);
        Self::with(Architecture::Etm4Vhe, component, faults)
    }

    pub fn ete(name: String, faults: &Faults) -> Self {
        let component = Component::new(name, identity(0, 0x4770_5a13), faults).without_lock();
        Self::with(Architecture::Ete, component, faults)
    }

    fn with(architecture: Architecture, component: Component, faults: &Faults) -> Self {
        Self {
            architecture,
            component,
            settings: Settings::new(),
            programmed_on: false,
            os_locked: true,
            power_control: 0,
            tracer: None,
            encoder: Encoder::default(),
            congestion: Every::new(faults.source_overflow_after, faults),
            stalled: false,
            timing: None,
            stopping_until: None,
            no_restart_sync: faults.no_restart_sync,
            is_restart: false,
        }
    }

    pub fn timed(self, timing: Option<Timing>) -> Self {
        Self { timing, ..self }
    }

    /// Catches up with the clock, for a register access.
    pub fn at(&mut self, now: u64) -> &mut Self {
        self.stopping_until.take_if(|until| *until <= now);
        self
    }

    /// Whether the unit needs its core's waypoints.
    pub fn enabled(&self) -> bool {
        self.tracer.is_some()
    }

    /// Returns whether it is time to call [`Self::drain`].
    pub fn waypoint(&mut self, waypoint: Waypoint, core: &impl Core) -> bool {
        if let Some(tracer) = &mut self.tracer {
            tracer.waypoint(waypoint, core, &mut self.encoder);
        }
        self.encoder.fifo.len() >= BURST || self.has_overflowed()
    }

    /// Whether event 0 has happened since the last call.
    pub fn take_trigger(&mut self) -> bool {
        let tracer = self.tracer.as_mut();
        tracer.is_some_and(|tracer| std::mem::take(&mut tracer.triggered))
    }

    /// Offers trace to `sink`, which says how much it took. Returns whether the FIFO is empty.
    pub fn drain(&mut self, flush: bool, mut sink: impl FnMut(u8, &[u8]) -> usize) -> bool {
        self.stalled &= !flush && self.enabled() && !self.has_overflowed();
        if self.stalled {
            return self.encoder.fifo.is_empty();
        }
        if let Some(tracer) = &mut self.tracer {
            tracer.recover(&mut self.encoder);
        }
        if flush {
            self.encoder.finish_atoms();
        }
        let mut ready = self.encoder.fifo.len();
        if self.enabled() && !flush {
            ready -= ready % BUS_WIDTH;
        }
        if ready > 0 {
            let taken = sink(
                self.settings.get(TRACEIDR) as u8,
                &self.encoder.fifo[..ready],
            );
            self.encoder.take(taken);
            self.stalled = self.congestion.strikes(taken as u64);
        }
        self.encoder.fifo.is_empty()
    }

    fn has_overflowed(&self) -> bool {
        self.tracer.as_ref().is_some_and(Tracer::has_overflowed)
    }

    fn stable(&self) -> bool {
        !self.enabled() && self.stopping_until.is_none()
    }

    fn idle(&self) -> bool {
        self.stable() && self.encoder.fifo.is_empty()
    }

    pub fn read(&self, offset: u32) -> u32 {
        let os_locked = u32::from(self.os_locked);
        match offset {
            PRGCTLR => self.programmed_on.into(),
            STATR => u32::from(self.idle()) | (u32::from(self.stable()) << 1),
            OSLSR if self.architecture == Architecture::Ete => (1 << 4) | (os_locked << 1),
            OSLSR => (1 << 3) | (os_locked << 1),
            PDCR => self.power_control,
            PDSR => 1 | (os_locked << 5),
            _ if setting_mask(self.architecture, offset).is_some() => self.settings.get(offset),
            _ => id_register(self.architecture, offset)
                .unwrap_or_else(|| self.component.read(offset)),
        }
    }

    pub fn write(&mut self, system: &mut impl System, offset: u32, value: u32) {
        // Linux's probe writes the OS lock first, to no effect, and only then unlocks the unit.
        if offset == OSLAR && self.component.locked() {
            return;
        }
        if self.component.intercept_write(system, offset, value) {
            return;
        }
        match (offset, setting_mask(self.architecture, offset)) {
            (PRGCTLR, _) => self.programmed_on = value & 1 != 0,
            (OSLAR, _) => self.os_locked = value & 1 != 0,
            (PDCR, _) => self.power_control = value & (1 << 3),
            (_, Some(mask)) if self.idle() => {
                self.settings.set(offset, value & mask);
                self.is_restart &= offset != CONFIGR;
            }
            (_, Some(_)) => self
                .component
                .reject_write(system, offset, "while not idle"),
            (_, None) => self.component.reject_unknown(system, offset),
        }
        self.start_or_stop(system);
    }

    /// An ETE has no OS lock of its own, and follows its core's.
    pub fn set_os_lock(&mut self, system: &mut impl System, locked: bool) {
        self.os_locked = locked;
        self.start_or_stop(system);
    }

    fn start_or_stop(&mut self, system: &mut impl System) {
        if !self.programmed_on || self.os_locked {
            if let Some(tracer) = self.tracer.take() {
                tracer.stop(&mut self.settings, &mut self.encoder);
                self.stopping_until = self.timing.map(|timing| system.now() + timing.idle_ns);
            }
        } else if !self.enabled() {
            self.start(system);
        }
    }

    fn start(&mut self, system: &mut impl System) {
        let (id, sync_period) = (self.settings.get(TRACEIDR), self.settings.get(SYNCPR));
        // A TRBE takes no notice of the ID.
        let bad_id = self.architecture != Architecture::Ete && !(1..0x70).contains(&id);
        if bad_id || !matches!(sync_period, 0 | 8..=20) {
            let what = format!(
                "enabled with trace ID {id:#x} and sync period {sync_period}: one is reserved"
            );
            self.component.violation(system, what);
        }
        let vmid = CONFIGR_VIRTUAL_CONTEXT_ID | CONFIGR_VMID_IS_CONTEXT_ID;
        if self.architecture == Architecture::Etm4Vhe
            && self.settings.get(CONFIGR) & vmid == CONFIGR_VIRTUAL_CONTEXT_ID
        {
            let what = "enabled to trace VTTBR_EL2.VMID, which is not modelled";
            self.component.violation(system, what);
        }
        self.tracer = Some(Tracer::start(
            self.architecture,
            &self.settings,
            self.timing.map_or(IDEAL_CYCLES_PER_TIMESTAMP, |_| 0),
            std::mem::replace(&mut self.is_restart, true) && self.no_restart_sync,
            &mut self.encoder,
        ));
    }
}
