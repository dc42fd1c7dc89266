// SPDX-License-Identifier: GPL-2.0

//! What can be known of a straight run of instructions before it executes.

use crate::symbols::{Role, Symbols};

const SMALLEST_PAGE: u64 = 0x1000;
const VECTOR_SIZE: u64 = 0x80;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    User,
    Function(Role),
    Trap,
    Interrupt,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    Call,
    Return,
    ExceptionReturn,
    Other,
}

pub struct Block {
    address: u64,
    pub(crate) start: Start,
    pub(crate) end: End,
    pub(crate) length: u64,
    /// An index into the symbols. It means nothing in user code.
    pub(crate) function: usize,
    /// The positions of the instructions that read or write a trace system register.
    trace_accesses: Box<[u64]>,
}

impl Block {
    pub fn new(symbols: &Symbols, address: u64, code: &[u32]) -> Self {
        let function = symbols.find(address);
        let offset = address.wrapping_sub(symbols.functions[function].address);
        let start = match symbols.functions[function].role {
            _ if address >> 63 == 0 => Start::User,
            // The first of each four is for synchronous exceptions.
            Some(Role::Vectors) if offset % (4 * VECTOR_SIZE) == 0 => Start::Trap,
            Some(Role::Vectors) if offset % VECTOR_SIZE == 0 => Start::Interrupt,
            Some(role) if offset == 0 => Start::Function(role),
            _ => Start::Other,
        };
        let accesses = (0..).zip(code).filter(|(_, &word)| is_trace_access(word));
        Self {
            address,
            start,
            end: code.last().map_or(End::Other, |&word| classify(word)),
            length: code.len() as u64,
            function,
            trace_accesses: accesses.map(|(position, _)| position).collect(),
        }
    }

    /// How many instructions precede the one at `address`. A block lies in one page, and may run
    /// at any address to which that is mapped.
    pub(crate) fn position_of(&self, address: u64) -> u64 {
        (address.wrapping_sub(self.address) % SMALLEST_PAGE / 4).min(self.length)
    }

    pub(crate) fn trace_accesses_in_first(&self, instructions: u64) -> u64 {
        self.trace_accesses.partition_point(|&at| at < instructions) as u64
    }
}

fn classify(word: u32) -> End {
    match (word >> 25, (word >> 21) & 7) {
        // Branches to a register, with or without pointer authentication.
        (0x6b, 1) => End::Call,
        (0x6b, 2) => End::Return,
        (0x6b, 4) => End::ExceptionReturn,
        _ if word >> 26 == 0x25 => End::Call,
        _ => End::Other,
    }
}

/// An `MRS` or `MSR` of a register of the trace unit, of the TRBE, or of `TRFCR`.
fn is_trace_access(word: u32) -> bool {
    let field = |shift: u32, bits: u32| (word >> shift) & ((1 << bits) - 1);
    let (op0, op1, op2) = (field(19, 2), field(16, 3), field(5, 3));
    let (crn, crm) = (field(12, 4), field(8, 4));
    word >> 22 == 0x354
        && matches!(
            (op0, op1, crn, crm, op2),
            (2, 1, ..) | (3, 0, 9, 11, _) | (3, _, 1, 2, 1)
        )
}
