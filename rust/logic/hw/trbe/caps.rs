// SPDX-License-Identifier: GPL-2.0

//! What a CPU's TRBE can do, and what is wrong with it.
//!
//! The kernel detects most of these errata only if the stock driver is configured, so they are
//! matched here.

use super::regs::*;

/// The most that the architecture allows.
const MAX_ALIGN_SHIFT: u64 = 11;

/// `MIDR_EL1` without its variant and revision.
const MODEL: u32 = 0xff0f_fff0;
const CORTEX_A510: u32 = 0x410f_d460;
const CORTEX_A710: u32 = 0x410f_d470;
const CORTEX_X2: u32 = 0x410f_d480;
const NEOVERSE_N2: u32 = 0x410f_d490;
const COBALT_100: u32 = 0x6d0f_d490;

/// Why a TRBE cannot be used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unsupported {
    /// A higher exception level owns it.
    Owned,
    /// It reports an alignment that the architecture reserves.
    Alignment,
    /// Erratum 1902691: it corrupts trace.
    Corrupts,
}

/// The errata that have a workaround.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Errata {
    /// 2119858, 2139208: at the limit it goes on writing at the base. 2224489, 2253138, on the same
    /// cores: it may write to the page after the limit.
    pub(crate) overruns: bool,
    /// 2054223, 2067961: one `TSB` may not flush it.
    pub(crate) needs_second_flush: bool,
    /// 2038923: an enable needs two context synchronisations.
    pub(crate) slow_to_settle: bool,
}

/// The properties of a TRBE.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Caps {
    /// The alignment of the write pointer, a power of two.
    pub(crate) align: usize,
    /// The alignment of the limit: the CPU's smallest translation granule, whichever is in use.
    pub(crate) granule: usize,
    /// Whether it updates the access and dirty flags of pages.
    pub(crate) updates_flags: bool,
    /// Its errata.
    pub(crate) errata: Errata,
}

impl Caps {
    /// Identifies a TRBE by `TRBIDR_EL1` and its CPU's `MIDR_EL1`.
    pub(crate) fn probe(trbidr: u64, midr: u32, granule: usize) -> Result<Self, Unsupported> {
        if trbidr & TRBIDR_OWNED != 0 {
            return Err(Unsupported::Owned);
        }
        if trbidr & TRBIDR_ALIGN > MAX_ALIGN_SHIFT {
            return Err(Unsupported::Alignment);
        }
        let revision = ((midr >> 20) & 0xf, midr & 0xf);
        let errata = match midr & MODEL {
            CORTEX_A510 if revision <= (0, 1) => return Err(Unsupported::Corrupts),
            CORTEX_A510 => Errata {
                slow_to_settle: revision <= (0, 2),
                ..Errata::default()
            },
            CORTEX_X2 => Errata {
                overruns: revision <= (2, 0),
                ..Errata::default()
            },
            CORTEX_A710 | NEOVERSE_N2 | COBALT_100 => Errata {
                overruns: true,
                needs_second_flush: true,
                slow_to_settle: false,
            },
            _ => Errata::default(),
        };
        Ok(Self {
            align: 1 << (trbidr & TRBIDR_ALIGN),
            granule,
            updates_flags: trbidr & TRBIDR_UPDATES_FLAGS != 0,
            errata,
        })
    }

    /// Returns whether the trigger counter can serve as a watermark. Nothing says how it behaves
    /// on the cores that overrun their buffer.
    pub(crate) fn has_watermark(&self) -> bool {
        !self.errata.overruns
    }
}
