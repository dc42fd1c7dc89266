// SPDX-License-Identifier: GPL-2.0

//! The fields of the TRBE's system registers that the logic uses, from Arm DDI 0601.

/// The base-2 logarithm of the write pointer's alignment.
pub(super) const TRBIDR_ALIGN: u64 = 0xf;
/// Programming is not allowed.
pub(super) const TRBIDR_OWNED: u64 = 1 << 4;
pub(super) const TRBIDR_UPDATES_FLAGS: u64 = 1 << 5;

/// At the limit, stop and interrupt.
pub(super) const TRBLIMITR_FILL: u64 = 0b00 << 1;
/// When the trigger counter runs out, interrupt and go on.
pub(super) const TRBLIMITR_TRIGGER_INTERRUPTS: u64 = 0b01 << 3;
pub(super) const TRBLIMITR_TRIGGER_IGNORED: u64 = 0b11 << 3;

/// Collection has stopped.
pub(super) const TRBSR_STOPPED: u64 = 1 << 17;
pub(super) const TRBSR_EXTERNAL_ABORT: u64 = 1 << 18;
/// The write pointer has reached the limit.
pub(super) const TRBSR_WRAPPED: u64 = 1 << 20;
/// The trigger counter runs.
pub(super) const TRBSR_TRIGGERED: u64 = 1 << 21;
pub(super) const TRBSR_INTERRUPT: u64 = 1 << 22;
/// The class of the last event, which is 0 unless that was a fault.
pub(super) const TRBSR_CLASS: u64 = 0x3f << 26;
