// SPDX-License-Identifier: GPL-2.0

//! Register offsets of the trace unit, its ID registers, and storage for its settings.

use super::Architecture;

pub const PRGCTLR: u32 = 0x004;
pub const STATR: u32 = 0x00c;
pub const CONFIGR: u32 = 0x010;
pub const EVENTCTL0R: u32 = 0x020;
pub const EVENTCTL1R: u32 = 0x024;
pub const RSR: u32 = 0x028;
pub const TSCTLR: u32 = 0x030;
pub const SYNCPR: u32 = 0x034;
pub const TRACEIDR: u32 = 0x040;
pub const VICTLR: u32 = 0x080;
pub const VIIECTLR: u32 = 0x084;
pub const VISSCTLR: u32 = 0x088;
pub const SEQEVR: u32 = 0x100;
pub const SEQRSTEVR: u32 = 0x118;
pub const SEQSTR: u32 = 0x11c;
pub const CNTRLDVR: u32 = 0x140;
pub const CNTCTLR: u32 = 0x150;
pub const CNTVR: u32 = 0x160;
pub const RSCTLR: u32 = 0x200;
pub const OSLAR: u32 = 0x300;
pub const OSLSR: u32 = 0x304;
pub const PDCR: u32 = 0x310;
pub const PDSR: u32 = 0x314;
pub const ACVR: u32 = 0x400;
pub const ACATR: u32 = 0x480;

pub const CONFIGR_CONTEXT_ID: u32 = 1 << 6;
pub const CONFIGR_VIRTUAL_CONTEXT_ID: u32 = 1 << 7;
pub const CONFIGR_TIMESTAMPS: u32 = 1 << 11;
pub const CONFIGR_VMID_IS_CONTEXT_ID: u32 = 1 << 15;
pub const VICTLR_STARTED: u32 = 1 << 9;

pub(super) const COMPARATORS: usize = 8;
pub(super) const COUNTERS: usize = 2;
pub(super) const SELECTORS: usize = 16;
pub(super) const SEQUENCER_STATES: usize = 4;

const SETTINGS_END: u32 = ACATR + 8 * COMPARATORS as u32;

pub(super) fn id_register(architecture: Architecture, offset: u32) -> Option<u32> {
    let ete = architecture == Architecture::Ete;
    let vhe = architecture == Architecture::Etm4Vhe;
    Some(match offset {
        // The version is in TRCDEVARCH.
        0x1e4 if ete => 0x4100_fff0,
        // As below, with CONTEXTIDR_EL2 as a 32-bit VMID.
        0x1e8 if ete => (2 << 29) | (4 << 10) | (4 << 5) | 8,
        // ETMv4.2, where TRCCONFIGR chooses CONTEXTIDR_EL2 as the VMID.
        0x1e4 if vhe => 0x4100_f420,
        0x1e8 if vhe => (1 << 29) | (4 << 10) | (4 << 5) | 8,
        // 64-bit timestamps. No return stack, cycle counts or branch broadcast.
        0x1e0 => (8 << 24) | 1,
        // ETMv4.0, by Arm.
        0x1e4 => 0x4100_f400,
        // 64-bit addresses and 32-bit context IDs. No VMID.
        0x1e8 => (4 << 5) | 8,
        // Non-secure EL0 to EL2. It cannot stall the core.
        0x1ec => 0b111 << 20,
        0x1f0 => ((SELECTORS as u32 / 2 - 1) << 16) | (COMPARATORS as u32 / 2),
        // With 7-bit trace IDs.
        0x1f4 => ((COUNTERS as u32) << 28) | ((SEQUENCER_STATES as u32) << 25) | (7 << 16),
        _ => return None,
    })
}

/// The bits that a setting keeps. Those of absent features keep none, but may be written.
pub(super) fn setting_mask(architecture: Architecture, offset: u32) -> Option<u32> {
    let ete = architecture == Architecture::Ete;
    let among = |first: u32, count: usize| (first..first + 4 * count as u32).contains(&offset);
    Some(match offset {
        CONFIGR if architecture != Architecture::Etm4 => {
            CONFIGR_CONTEXT_ID
                | CONFIGR_VIRTUAL_CONTEXT_ID
                | CONFIGR_TIMESTAMPS
                | CONFIGR_VMID_IS_CONTEXT_ID
        }
        RSR if ete => 1 << 12,
        CONFIGR => CONFIGR_CONTEXT_ID | CONFIGR_TIMESTAMPS,
        EVENTCTL0R | TSCTLR | SEQRSTEVR => 0x8f,
        EVENTCTL1R => 1,
        SYNCPR => 0x1f,
        TRACEIDR => 0x7f,
        VICTLR => 0x70_008f | VICTLR_STARTED,
        VIIECTLR => 0x0f_000f,
        VISSCTLR => 0xff_00ff,
        SEQSTR => 3,
        // TRCAUXCTLR, TRCCCCTLR, TRCBBCTLR, and the context comparators' masks.
        0x018 | 0x038 | 0x03c | 0x680..=0x68c => 0,
        _ if among(SEQEVR, SEQUENCER_STATES - 1) => 0x8f8f,
        _ if among(CNTRLDVR, COUNTERS) || among(CNTVR, COUNTERS) => 0xffff,
        _ if among(CNTCTLR, COUNTERS) => 0x3_8f8f,
        _ if among(RSCTLR + 8, SELECTORS - 2) => 0x3f_ffff,
        _ if among(ACVR, 2 * COMPARATORS) => u32::MAX,
        _ if among(ACATR, 2 * COMPARATORS) => 0x7000,
        _ => return None,
    })
}

pub(super) struct Settings([u32; SETTINGS_END as usize / 4]);

impl Settings {
    pub fn new() -> Self {
        Self([0; SETTINGS_END as usize / 4])
    }

    pub fn get(&self, offset: u32) -> u32 {
        self.nth(offset, 0)
    }

    /// The word `index` words after `first`.
    pub fn nth(&self, first: u32, index: usize) -> u32 {
        self.0.get(first as usize / 4 + index).copied().unwrap_or(0)
    }

    pub fn set(&mut self, offset: u32, value: u32) {
        if let Some(word) = self.0.get_mut(offset as usize / 4) {
            *word = value;
        }
    }
}
