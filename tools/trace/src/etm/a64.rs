// SPDX-License-Identifier: GPL-2.0

//! The A64 instructions at which a trace unit makes an atom.

/// How a block of instructions ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// With its function, or with the code that is known. It has no atom.
    Open,
    /// With a branch over this many bytes, which may be conditional. A barrier counts as one to
    /// the next instruction.
    Jump(i32),
    Call(i32),
    IndirectJump,
    IndirectCall,
    Return,
    ExceptionReturn,
}

/// Some units also make an atom for each instruction that `waits`.
pub fn classify(word: u32, waits: bool) -> End {
    let offset =
        |lowest: u32, width: u32| ((word << (32 - lowest - width)) as i32 >> (32 - width)) * 4;
    match word >> 24 {
        0x14..=0x17 => End::Jump(offset(0, 26)),
        0x94..=0x97 => End::Call(offset(0, 26)),
        // B.cond, CBZ and CBNZ.
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => End::Jump(offset(5, 19)),
        // TBZ and TBNZ.
        0x36 | 0x37 | 0xb6 | 0xb7 => End::Jump(offset(5, 14)),
        // The compares and branches of FEAT_CMPBR.
        0x74 | 0x75 | 0xf4 | 0xf5 => End::Jump(offset(5, 9)),
        // RETAASPPC and RETABSPPC.
        0x55 if word & 0x00c0_001f == 0x1f => End::Return,
        // With pointer authentication or without.
        0xd6 | 0xd7 if word & 0x001f_0000 == 0x001f_0000 => match (word >> 21) & 7 {
            0 => End::IndirectJump,
            1 => End::IndirectCall,
            2 => End::Return,
            4 => End::ExceptionReturn,
            _ => End::Open,
        },
        // ISB.
        0xd5 if word & 0xffff_f0ff == 0xd503_30df => End::Jump(4),
        // WFE and WFI, and their forms with a timeout.
        0xd5 if waits && (word & !0x20 == 0xd503_205f || word & !0x3f == 0xd503_1000) => {
            End::Jump(4)
        }
        _ => End::Open,
    }
}

/// The number that `word` moves into x8, which selects a system call.
pub fn system_call_number(word: u32) -> Option<u16> {
    (word & 0x7fe0_001f == 0x5280_0008).then_some((word >> 5) as u16)
}
