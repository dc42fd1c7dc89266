// SPDX-License-Identifier: GPL-2.0

//! The TMC registers that the logic uses, from Arm DDI 0461 and the SoC-600 manual (100806).

/// Sizes and levels count 32-bit words.
pub(crate) const WORD: usize = 4;

/// Status.
pub(crate) const STS: usize = 0x00c;
/// A circular buffer has wrapped, or a FIFO has reached its watermark.
pub(crate) const STS_FULL: u32 = 1 << 0;
/// Capture has stopped, and every write to memory has been answered.
pub(crate) const STS_READY: u32 = 1 << 2;
/// A write to memory failed. Capture has stopped, and the pointers are unknown.
pub(crate) const STS_MEM_ERR: u32 = 1 << 5;

/// How many words to capture after a trigger.
pub(crate) const TRG: usize = 0x01c;

/// Control.
pub(crate) const CTL: usize = 0x020;
pub(crate) const CTL_CAPTURE: u32 = 1 << 0;

/// Buffer mode.
pub(crate) const MODE: usize = 0x028;
pub(crate) const MODE_CIRCULAR: u32 = 0;
/// A FIFO that is meant to be read through a register.
pub(crate) const MODE_SOFTWARE_FIFO_1: u32 = 1;
/// A FIFO that is meant to be read from memory. SoC-600 only.
pub(crate) const MODE_SOFTWARE_FIFO_2: u32 = 3;

/// The current fill level. Unlike the write pointer, it is defined during a circular capture.
pub(crate) const CBUFLEVEL: usize = 0x030;

/// The free space at which a FIFO signals FULL.
pub(crate) const BUFWM: usize = 0x034;

/// The attributes of writes to memory.
pub(crate) const AXICTL: usize = 0x110;
pub(crate) const AXICTL_NON_SECURE: u32 = 1 << 1;
/// Write-back, read- and write-allocate.
pub(crate) const AXICTL_WRITE_CACHE: u32 = 0xf << 2;
/// The same for reads. SoC-600 only.
pub(crate) const AXICTL_READ_CACHE: u32 = 0xf << 16;
pub(crate) const AXICTL_BURST_SHIFT: u32 = 8;
/// One less than the most transfers in a burst.
pub(crate) const AXICTL_BURST_MAX: u32 = 0xf;

/// Formatter and flush control.
pub(crate) const FFCR: usize = 0x304;
/// Formatting with trigger insertion: the continuous mode that decoders expect.
pub(crate) const FFCR_FORMAT: u32 = 0b11;
/// Flush on the FLUSHIN input and after a trigger, and mark the TRIGIN input in the trace.
pub(crate) const FFCR_CROSS_TRIGGERS: u32 = (1 << 4) | (1 << 5) | (1 << 8);
pub(crate) const FFCR_FLUSH: u32 = 1 << 6;
pub(crate) const FFCR_STOP_ON_FLUSH: u32 = 1 << 12;

/// Software lock.
pub(crate) const LAR: usize = 0xfb0;
pub(crate) const LAR_KEY: u32 = 0xc5ac_ce55;

/// Authentication status.
pub(crate) const AUTHSTATUS: usize = 0xfb8;
/// Non-secure invasive debug is implemented and allowed. Writing to memory needs it.
pub(crate) const AUTHSTATUS_NS_INVASIVE: u32 = 0b11;

/// Configuration.
pub(crate) const DEVID: usize = 0xfc8;
pub(crate) const DEVID_TYPE: u32 = 0b11 << 6;
pub(crate) const DEVID_TYPE_ETR: u32 = 0b01 << 6;
/// The base-2 logarithm of the data path's width in bytes.
pub(crate) const DEVID_WIDTH_SHIFT: u32 = 8;
pub(crate) const DEVID_WIDTH_MASK: u32 = 0b111;
pub(crate) const DEVID_NO_SCATTER_GATHER: u32 = 1 << 24;
pub(crate) const DEVID_ADDRESS_BITS_VALID: u32 = 1 << 16;
pub(crate) const DEVID_ADDRESS_BITS_SHIFT: u32 = 17;
pub(crate) const DEVID_ADDRESS_BITS_MASK: u32 = 0x7f;
