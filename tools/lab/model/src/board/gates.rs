// SPDX-License-Identifier: GPL-2.0

//! One register whose bits gate the ETRs' clocks. Linux drives it as a bank of GPIOs.

#[derive(Clone, Copy)]
pub enum Clock {
    /// Of the registers. The ETR's power goes with it.
    Bus,
    /// Of the trace input.
    Trace,
}

impl Clock {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bus => "apb_pclk",
            Self::Trace => "atclk",
        }
    }

    pub fn bit(self, etr: usize) -> u32 {
        2 * etr as u32 + self as u32
    }
}

/// The bit for the system CTI's clock. Nothing checks it: it is there for a CTI that probes late.
pub const CTI_GATE: u32 = 31;

#[derive(Clone, Copy)]
pub struct Gates(pub u32);

impl Gates {
    /// Without gates every clock always runs. With them, none does after a reset.
    pub fn new(present: bool) -> Self {
        Self(if present { 0 } else { u32::MAX })
    }

    pub fn runs(self, etr: usize, clock: Clock) -> bool {
        // A board with more ETRs than that has no gates.
        (self.0.checked_shr(clock.bit(etr))).is_none_or(|bits| bits & 1 != 0)
    }
}
