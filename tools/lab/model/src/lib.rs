// SPDX-License-Identifier: GPL-2.0

//! A strict model of CoreSight trace hardware.
//!
//! [`board::Board`] is a whole trace system, for an emulator. [`tmc::Tmc`], [`trbe::Trbe`] and
//! [`cti::Matrix`] also work alone, on a [`bench::Bench`] or any other [`System`].

#![forbid(unsafe_code)]

pub mod bench;
pub mod board;
pub mod catu;
mod component;
pub mod ctcu;
pub mod cti;
pub mod etm;
pub mod faults;
mod formatter;
mod funnel;
mod mapping;
mod replicator;
pub mod smmu;
pub mod sysreg;
pub mod timing;
pub mod tmc;
pub mod trbe;

/// The memory system refused an access.
#[derive(Debug, PartialEq, Eq)]
pub struct BusError;

/// What a device needs from the world around it.
pub trait System {
    /// The time in nanoseconds. It must not change during one call into the model.
    fn now(&self) -> u64;
    fn read_memory(&mut self, address: u64, data: &mut [u8]) -> Result<(), BusError>;
    fn write_memory(&mut self, address: u64, data: &[u8]) -> Result<(), BusError>;
    /// Software did something whose result the manuals leave unpredictable.
    fn violation(&mut self, message: String);
}

/// A board or fault that the model cannot provide.
#[derive(Debug, PartialEq, Eq)]
pub struct ConfigError(String);

impl std::fmt::Display for ConfigError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}
