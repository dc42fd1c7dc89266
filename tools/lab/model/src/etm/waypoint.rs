// SPDX-License-Identifier: GPL-2.0

//! What a core tells its trace unit.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    pub el: u8,
    pub context_id: u32,
    /// CONTEXTIDR_EL2, which an ETMv4.0 cannot trace.
    pub virtual_context_id: u32,
    pub aarch64: bool,
    /// The core forbids trace here, whatever the unit's own filters say.
    pub prohibited: bool,
}

/// What the trace unit can ask of its core while it handles a waypoint.
pub trait Core {
    /// The context after the waypoint.
    fn context(&self) -> Context;
    fn timestamp(&self) -> u64;
}

/// The kinds of exception, by their number in the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    Call = 2,
    Trap = 3,
    SystemError = 4,
    InstructionDebug = 6,
    DataDebug = 7,
    Alignment = 10,
    InstructionFault = 11,
    DataFault = 12,
    Irq = 14,
    Fiq = 15,
}

impl Exception {
    /// Classifies a synchronous exception by its ESR value.
    pub fn from_syndrome(syndrome: u32) -> Self {
        match syndrome >> 26 {
            0x11..=0x13 | 0x15..=0x17 => Self::Call,
            0x20 | 0x21 => Self::InstructionFault,
            0x22 | 0x26 => Self::Alignment,
            0x24 | 0x25 => Self::DataFault,
            0x30..=0x33 | 0x38 | 0x3c => Self::InstructionDebug,
            0x34 | 0x35 => Self::DataDebug,
            _ => Self::Trap,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    NotTaken,
    Direct,
    Indirect,
    Isb,
    ExceptionReturn,
    Exception(Exception),
}

impl Flow {
    /// Whether the core's context, and what it sees of its system registers, can change here.
    pub fn synchronises(self) -> bool {
        !matches!(self, Self::NotTaken | Self::Direct | Self::Indirect)
    }
}

/// The end of a block of instructions: a branch, an ISB or an exception.
#[derive(Clone, Copy, Debug)]
pub struct Waypoint {
    /// The address after the last instruction that ran. For an exception, its return address.
    pub end: u64,
    /// Where execution goes on.
    pub target: u64,
    pub flow: Flow,
}
