// SPDX-License-Identifier: GPL-2.0

//! Numbers of system registers, as in bits 20:5 of an MRS instruction.

pub const fn number(op0: u32, op1: u32, crn: u32, crm: u32, op2: u32) -> u32 {
    (op0 << 14) | (op1 << 11) | (crn << 7) | (crm << 3) | op2
}

pub const OSLAR_EL1: u32 = number(2, 0, 1, 0, 4);
pub const ID_AA64DFR0_EL1: u32 = number(3, 0, 0, 5, 0);
pub const TRFCR_EL1: u32 = number(3, 0, 1, 2, 1);
pub const HCR_EL2: u32 = number(3, 4, 1, 1, 0);
pub const MDCR_EL2: u32 = number(3, 4, 1, 1, 1);
pub const TRFCR_EL2: u32 = number(3, 4, 1, 2, 1);
pub const TRFCR_EL12: u32 = number(3, 5, 1, 2, 1);

pub const HCR_TGE: u64 = 1 << 27;
pub const HCR_E2H: u64 = 1 << 34;
/// Zero gives the trace buffer to EL2.
pub const MDCR_E2TB: u64 = 3 << 24;

/// Allows trace at EL0.
pub const TRFCR_USER: u64 = 1 << 0;
/// Allows trace at the register's own level.
pub const TRFCR_KERNEL: u64 = 1 << 1;
/// Allows CONTEXTIDR_EL2 into the trace.
pub const TRFCR_CX: u64 = 1 << 3;
pub const TRFCR_TIMESTAMP_SOURCE: u64 = 3 << 5;
