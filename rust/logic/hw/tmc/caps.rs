// SPDX-License-Identifier: GPL-2.0

//! What kind of ETR a TMC is, if it is one.

use super::regs::*;
use crate::logic::hw::port::ReadRegs;

/// The address width of an ETR that does not report one.
const DEFAULT_ADDRESS_BITS: u32 = 40;

/// A trace clock that claims less is taken for a vote or a placeholder, and not for the real rate.
const MIN_CLOCK_HZ: u64 = 25_000_000;

/// The product that an ETR comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Generation {
    /// Resets its pointers and `STS.Full` when it is enabled.
    Soc400,
    /// Keeps them, and leaves it to software.
    Soc600,
}

/// Why a TMC is not for this driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unsupported {
    /// It is an ETB or an ETF.
    NotAnEtr,
    /// Firmware does not let it write to memory.
    NotAuthorised,
    /// Firmware or a debugger has left it capturing.
    Running,
    /// The firmware description asks for a burst size that does not exist.
    BurstSize,
}

/// The properties of an ETR.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Caps {
    /// The width of the addresses that it can write to.
    pub(crate) address_bits: u32,
    /// Whether it can follow a table of pages.
    pub(crate) scatters: bool,
    /// How many bytes it takes in each cycle of the trace clock.
    pub(crate) width: u32,
    pub(super) generation: Generation,
    pub(super) fifo_mode: u32,
    pub(super) axictl: u32,
}

impl Caps {
    /// Identifies the TMC behind `regs`, without writing to it. `max_burst` is the firmware's
    /// `arm,max-burst-size`.
    pub(crate) fn probe(
        regs: &impl ReadRegs,
        generation: Generation,
        max_burst: Option<u32>,
    ) -> Result<Self, Unsupported> {
        let devid = regs.read(DEVID);
        if devid & DEVID_TYPE != DEVID_TYPE_ETR {
            return Err(Unsupported::NotAnEtr);
        }
        if regs.read(AUTHSTATUS) & AUTHSTATUS_NS_INVASIVE != AUTHSTATUS_NS_INVASIVE {
            return Err(Unsupported::NotAuthorised);
        }
        if regs.read(CTL) & CTL_CAPTURE != 0 {
            return Err(Unsupported::Running);
        }
        let burst = max_burst.unwrap_or(AXICTL_BURST_MAX);
        if burst > AXICTL_BURST_MAX {
            return Err(Unsupported::BurstSize);
        }

        let reported = (devid >> DEVID_ADDRESS_BITS_SHIFT) & DEVID_ADDRESS_BITS_MASK;
        let address_bits = match reported {
            32..=64 if devid & DEVID_ADDRESS_BITS_VALID != 0 => reported,
            _ => DEFAULT_ADDRESS_BITS,
        };
        let (fifo_mode, read_cache) = match generation {
            Generation::Soc400 => (MODE_SOFTWARE_FIFO_1, 0),
            Generation::Soc600 => (MODE_SOFTWARE_FIFO_2, AXICTL_READ_CACHE),
        };
        Ok(Self {
            address_bits,
            scatters: generation == Generation::Soc400 && devid & DEVID_NO_SCATTER_GATHER == 0,
            width: 1 << ((devid >> DEVID_WIDTH_SHIFT) & DEVID_WIDTH_MASK),
            generation,
            fifo_mode,
            axictl: AXICTL_NON_SECURE
                | AXICTL_WRITE_CACHE
                | read_cache
                | (burst << AXICTL_BURST_SHIFT),
        })
    }

    /// Returns the most that it can receive in MB/s, if its trace clock has a plausible rate.
    pub(crate) fn max_rate(&self, clock_hz: u64) -> Option<u32> {
        let rate = clock_hz.saturating_mul(self.width.into()) / 1_000_000;
        u32::try_from(rate)
            .ok()
            .filter(|_| clock_hz >= MIN_CLOCK_HZ)
    }
}
