// SPDX-License-Identifier: GPL-2.0

//! Register offsets and fields of the Trace Memory Controller.

pub const RSZ: u32 = 0x004;
pub const STS: u32 = 0x00c;
pub const RRD: u32 = 0x010;
pub const RRP: u32 = 0x014;
pub const RWP: u32 = 0x018;
pub const TRG: u32 = 0x01c;
pub const CTL: u32 = 0x020;
pub const MODE: u32 = 0x028;
pub const LBUFLEVEL: u32 = 0x02c;
pub const CBUFLEVEL: u32 = 0x030;
pub const BUFWM: u32 = 0x034;
pub const RRPHI: u32 = 0x038;
pub const RWPHI: u32 = 0x03c;
pub const AXICTL: u32 = 0x110;
pub const DBALO: u32 = 0x118;
pub const DBAHI: u32 = 0x11c;
pub const RURP: u32 = 0x120;
pub const FFSR: u32 = 0x300;
pub const FFCR: u32 = 0x304;
pub const PSCR: u32 = 0x308;

pub const STS_FULL: u32 = 1 << 0;
pub const STS_TRIGGERED: u32 = 1 << 1;
pub const STS_READY: u32 = 1 << 2;
pub const STS_FT_EMPTY: u32 = 1 << 3;
pub const STS_EMPTY: u32 = 1 << 4;
pub const STS_MEM_ERR: u32 = 1 << 5;

pub const MODE_MASK: u32 = 3;
pub const MODE_CIRCULAR: u32 = 0;
pub const MODE_SOFTWARE_FIFO_1: u32 = 1;
pub const MODE_HARDWARE_FIFO: u32 = 2;
pub const MODE_SOFTWARE_FIFO_2: u32 = 3;
pub const MODE_STALL_ON_STOP: u32 = 1 << 4;

pub const AXICTL_SCATTER_GATHER: u32 = 1 << 7;

pub const FFSR_FLUSHING: u32 = 1 << 0;
pub const FFSR_STOPPED: u32 = 1 << 1;

pub const FFCR_FORMAT: u32 = 1 << 0;
pub const FFCR_INSERT_TRIGGERS: u32 = 1 << 1;
pub const FFCR_FLUSH_ON_FLUSHIN: u32 = 1 << 4;
pub const FFCR_FLUSH_ON_TRIGGER_EVENT: u32 = 1 << 5;
pub const FFCR_FLUSH_MANUALLY: u32 = 1 << 6;
pub const FFCR_MARK_TRIGIN: u32 = 1 << 8;
pub const FFCR_MARK_TRIGGER_EVENT: u32 = 1 << 9;
pub const FFCR_MARK_FLUSH: u32 = 1 << 10;
pub const FFCR_STOP_ON_FLUSH: u32 = 1 << 12;
pub const FFCR_STOP_ON_TRIGGER_EVENT: u32 = 1 << 13;

/// What RRD returns when there is nothing to read.
pub const RRD_EMPTY: u32 = u32::MAX;
