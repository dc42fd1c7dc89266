// SPDX-License-Identifier: GPL-2.0

//! The TRBE's system registers and their fields.

use crate::sysreg::number;

pub const LIMITR: u32 = number(3, 0, 9, 11, 0);
pub const PTR: u32 = number(3, 0, 9, 11, 1);
pub const BASER: u32 = number(3, 0, 9, 11, 2);
pub const SR: u32 = number(3, 0, 9, 11, 3);
pub const MAR: u32 = number(3, 0, 9, 11, 4);
pub const TRG: u32 = number(3, 0, 9, 11, 6);
pub const IDR: u32 = number(3, 0, 9, 11, 7);
pub const ALL: [u32; 7] = [LIMITR, PTR, BASER, SR, MAR, TRG, IDR];

/// The address in TRBLIMITR or TRBBASER.
pub const PAGE_MASK: u64 = !0xfff;

pub const ENABLE: u64 = 1;
pub const FILL_MODE: u64 = 3 << 1;
pub const FILL: u64 = 0;
pub const WRAP: u64 = 1 << 1;
pub const CIRCULAR: u64 = 3 << 1;
pub const TRIGGER_MODE: u64 = 3 << 3;
pub const STOP_ON_TRIGGER: u64 = 0;
pub const IRQ_ON_TRIGGER: u64 = 1 << 3;
pub const IGNORE_TRIGGER: u64 = 3 << 3;
pub const PHYSICAL: u64 = 1 << 5;

pub const SR_STOPPED: u64 = 1 << 17;
pub const SR_EXTERNAL_ABORT: u64 = 1 << 18;
pub const SR_WRAPPED: u64 = 1 << 20;
pub const SR_TRIGGERED: u64 = 1 << 21;
pub const SR_IRQ: u64 = 1 << 22;
/// EC and MSS, which say why collection stopped.
pub const SR_CAUSE: u64 = (0x3f << 26) | 0xffff;
pub const CAUSE_FILLED: u64 = 1;
pub const CAUSE_TRIGGER: u64 = 2;
pub const CAUSE_STAGE_1_ABORT: u64 = 0x24 << 26;
pub const CAUSE_EXTERNAL_ABORT: u64 = CAUSE_STAGE_1_ABORT | 0x10;

pub const IDR_OWNED_ELSEWHERE: u64 = 1 << 4;
pub const IDR_UPDATES_FLAGS: u64 = 1 << 5;

pub(super) fn name(register: u32) -> &'static str {
    match register {
        LIMITR => "TRBLIMITR",
        PTR => "TRBPTR",
        BASER => "TRBBASER",
        SR => "TRBSR",
        MAR => "TRBMAR",
        TRG => "TRBTRG",
        IDR => "TRBIDR",
        _ => "an unknown register",
    }
}
