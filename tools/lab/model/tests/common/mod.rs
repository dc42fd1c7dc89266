// SPDX-License-Identifier: GPL-2.0

//! The management registers that tests of memory-mapped devices need.

pub const LAR: u32 = 0xfb0;
pub const UNLOCK_KEY: u32 = 0xc5ac_ce55;
