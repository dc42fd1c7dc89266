// SPDX-License-Identifier: GPL-2.0

//! A whole trace system, for an emulator whose CPUs may run in parallel.

mod acpi;
pub mod armv9;
mod bridge;
mod bus;
pub mod device_tree;
mod etr;
mod fabric;
mod features;
mod funnels;
mod gates;
mod irq;
mod layout;
pub mod psci;
mod soc;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::acpi::Acpi;
use self::armv9::{Armv9, TSB_CSYNC};
use self::features::Features;
pub use self::irq::{Interrupt, IRQ_NS, SPURIOUS_NS};
use self::layout::{Design, Layout};
pub use self::layout::{Device, CTI_INTID, DEVICE_SIZE, ETR_SPI, FIRST_CPU_CTI_SPI};
use self::soc::Soc;
use crate::etm::{Context, Core, Waypoint};
use crate::faults::Faults;
use crate::timing::Timing;
use crate::{funnel, ConfigError, System};

/// What two levels of funnels can serve.
const MOST_CPUS: usize = funnel::PORTS * funnel::PORTS;

/// What a board needs from the emulator. It asks about a CPU only in a call from that CPU.
pub trait Machine: System {
    /// Asks for a call to [`Board::wake`], in place of any asked for before.
    fn wake_at(&mut self, ns: u64);
    /// Makes the register access that caused this call take longer.
    fn charge(&mut self, ns: u64);
    /// Never called from [`Board::waypoint`].
    fn set_irq(&mut self, interrupt: Interrupt, level: bool);
    /// Starts or ends calls to [`Board::waypoint`] for a CPU.
    fn watch_cpu(&mut self, cpu: usize, watch: bool);
    fn cpu_context(&self, cpu: usize) -> Context;
    /// The emulator's own value of a system register.
    fn cpu_sysreg(&self, cpu: usize, sysreg: u32) -> u64;
    /// As [`crate::trbe::Memory::translate`], with the tables of `el`.
    fn translate(&mut self, cpu: usize, el: u8, address: u64) -> Result<u64, u32>;
    /// The system counter's value at a time.
    fn counter_at(&self, ns: u64) -> u64;
}

pub enum Board {
    Soc(Box<Soc>),
    Armv9(Box<Armv9>),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Refuses faults that would do nothing, lest a test pass without them.
fn check_faults(
    board: &str,
    faults: &Faults,
    foreign: Option<&str>,
    devices: Vec<String>,
) -> Result<(), ConfigError> {
    if let Some(fault) = foreign {
        return Err(ConfigError(format!("'{fault}' does not apply to {board}")));
    }
    match faults.debugger_claims.iter().find(|d| !devices.contains(d)) {
        Some(absent) => Err(ConfigError(format!(
            "{board} has no '{absent}' to claim, only {}",
            devices.join(", ")
        ))),
        None => Ok(()),
    }
}

impl Board {
    /// `name` is `BOARD[+FEATURE]...`.
    pub fn new(
        name: &str,
        cpus: usize,
        timing: Option<Timing>,
        faults: Faults,
    ) -> Result<Self, ConfigError> {
        let (name, features) = Features::split_from(name)?;
        if features.two_etrs && cpus < 2 {
            return Err(ConfigError("two ETRs need two CPUs".into()));
        }
        if features.acpi && faults.idle_power_down {
            return Err(ConfigError(
                "the ACPI tables describe no idle states".into(),
            ));
        }
        let layout = |design| Layout::new(design, features, cpus, timing);
        if !(1..=MOST_CPUS).contains(&cpus) {
            return Err(ConfigError(format!(
                "{name} has 1 to {MOST_CPUS} CPUs, not {cpus}"
            )));
        }
        match name {
            "soc400" => Self::soc(name, layout(Design::Soc400), faults),
            "soc400-cti" => Self::soc(name, layout(Design::Soc400Cti), faults),
            "soc600" => Self::soc(name, layout(Design::Soc600), faults),
            "trbe" | "trbe-errata" if features.needs_etr() => Err(ConfigError(format!(
                "{name} has no ETR, and so none of the features but acpi"
            ))),
            "trbe" | "trbe-errata" => Self::armv9(name, cpus, features.acpi, timing, faults),
            _ => Err(ConfigError(format!(
                "unknown board '{name}'; the boards are soc400, soc400-cti, soc600, trbe and \
                 trbe-errata"
            ))),
        }
    }

    fn soc(name: &str, layout: Layout, faults: Faults) -> Result<Self, ConfigError> {
        let devices = layout.devices.iter().map(|device| device.name()).collect();
        check_faults(name, &faults, faults.needing_trbe(), devices)?;
        Ok(Self::Soc(Box::new(Soc::new(layout, faults))))
    }

    fn armv9(
        name: &str,
        cpus: usize,
        has_acpi: bool,
        timing: Option<Timing>,
        faults: Faults,
    ) -> Result<Self, ConfigError> {
        let devices = (0..cpus).map(armv9::ete_name).collect();
        let owns_absent_cpu = faults.trbe_owned != u64::MAX
            && faults
                .trbe_owned
                .checked_ilog2()
                .is_some_and(|last| last as usize >= cpus);
        let foreign = faults
            .needing_etr()
            .or(owns_absent_cpu.then_some("trbe-owned"));
        check_faults(name, &faults, foreign, devices)?;
        Ok(Self::Armv9(Box::new(Armv9::new(
            cpus,
            name == "trbe-errata",
            has_acpi,
            timing,
            faults,
        ))))
    }

    /// Where [`Self::read`] and [`Self::write`] apply.
    pub fn devices(&self) -> &[Device] {
        match self {
            Self::Soc(soc) => soc.devices(),
            Self::Armv9(_) => &[],
        }
    }

    /// Where [`Self::read_sysreg`] and [`Self::write_sysreg`] apply.
    pub fn sysregs(&self) -> Vec<u32> {
        match self {
            Self::Soc(_) => Vec::new(),
            Self::Armv9(_) => armv9::sysregs().collect(),
        }
    }

    /// Masks and patterns of the instructions for [`Self::instruction`].
    pub fn instructions(&self) -> &[(u32, u32)] {
        match self {
            Self::Soc(_) => &[],
            Self::Armv9(_) => &[(u32::MAX, TSB_CSYNC)],
        }
    }

    pub fn device_tree(&self) -> Vec<device_tree::Node> {
        match self {
            Self::Soc(soc) => soc.device_tree(),
            Self::Armv9(cores) => cores.device_tree(),
        }
    }

    /// What stands in for the device tree, on a board that has ACPI.
    pub fn acpi(&self) -> Option<Acpi> {
        match self {
            Self::Soc(soc) => soc.acpi(),
            Self::Armv9(cores) => cores.acpi(),
        }
    }

    pub fn reset(&self, machine: &mut impl Machine) {
        match self {
            Self::Soc(soc) => soc.reset(machine),
            Self::Armv9(cores) => cores.reset(machine),
        }
    }

    pub fn read(&self, machine: &mut impl Machine, address: u64, size: u32) -> u64 {
        match self {
            Self::Soc(soc) => soc.read(machine, address, size),
            Self::Armv9(_) => 0,
        }
    }

    pub fn write(&self, machine: &mut impl Machine, address: u64, size: u32, value: u64) {
        if let Self::Soc(soc) = self {
            soc.write(machine, address, size, value);
        }
    }

    pub fn read_sysreg(&self, machine: &mut impl Machine, cpu: usize, sysreg: u32) -> u64 {
        match self {
            Self::Soc(_) => 0,
            Self::Armv9(cores) => cores.read(machine, cpu, sysreg),
        }
    }

    pub fn write_sysreg(&self, machine: &mut impl Machine, cpu: usize, sysreg: u32, value: u64) {
        if let Self::Armv9(cores) = self {
            cores.write(machine, cpu, sysreg, value);
        }
    }

    pub fn instruction(&self, machine: &mut impl Machine, cpu: usize, instruction: u32) {
        if let (Self::Armv9(cores), TSB_CSYNC) = (self, instruction) {
            cores.trace_barrier(machine, cpu);
        }
    }

    /// Sees a PSCI call. Returns whether it is a suspend that powers the CPU down.
    pub fn psci(
        &self,
        machine: &mut impl Machine,
        cpu: usize,
        function: u32,
        argument: u64,
    ) -> bool {
        let suspends = psci::powers_down(function, argument);
        match self {
            _ if !suspends && function != psci::CPU_OFF => {}
            Self::Soc(soc) => soc.power_down(machine, cpu, if suspends { argument } else { 0 }),
            Self::Armv9(cores) => cores.power_down(machine, cpu),
        }
        suspends
    }

    pub fn wake(&self, machine: &mut impl Machine) {
        match self {
            Self::Soc(soc) => soc.wake(machine),
            Self::Armv9(cores) => cores.wake(machine),
        }
    }

    pub fn waypoint(&self, machine: &mut impl Machine, cpu: usize, waypoint: Waypoint) {
        match self {
            Self::Soc(soc) => soc.waypoint(machine, cpu, waypoint),
            Self::Armv9(cores) => cores.waypoint(machine, cpu, waypoint),
        }
    }
}

/// A CPU as its trace unit sees it.
struct Cpu<'a, M, C> {
    machine: &'a M,
    faults: &'a Faults,
    context: C,
}

impl<M: Machine, C: Fn() -> Context> Core for Cpu<'_, M, C> {
    fn context(&self) -> Context {
        (self.context)()
    }

    fn timestamp(&self) -> u64 {
        let now = self.machine.now();
        let lag = self
            .faults
            .timestamp_period_ns
            .map_or(0, |period| now % period);
        self.machine.counter_at(now - lag)
    }
}
