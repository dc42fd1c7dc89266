// SPDX-License-Identifier: GPL-2.0

//! The built-in program, and the path that it must take.
//!
//! It is a table of like blocks. Each steps a random number generator, and jumps to the block that
//! the number's top bits name. So every step leaves an address in the trace, and no stretch of the
//! trace is like another.

use std::iter;

const BLOCK_BITS: u32 = 6;
/// In instructions, with the padding.
const BLOCK_STRIDE: u64 = 16;
const BLOCK_LEN: u64 = 12;
/// How often a whole block steps the generator. Each waits for the last, which paces the trace.
const ROUNDS: u64 = 7;
pub const INSTRUCTION: u64 = 4;

/// Knuth's 64-bit linear congruential generator.
const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
const INCREMENT: u64 = 1_442_695_040_888_963_407;

#[derive(Clone, Copy)]
pub struct Walk {
    /// Each makes about four bytes of trace.
    pub steps: u64,
    pub seed: u64,
    /// It makes trace as fast as it can: it skips rounds, and takes a path that a CPU can predict.
    pub is_dense: bool,
}

impl Walk {
    /// The first instruction of a block that it runs, and the generator's two constants.
    fn shape(&self) -> (u64, u64, u64) {
        match self.is_dense {
            true => (ROUNDS - 1, 1, 9 << (u64::BITS - BLOCK_BITS)),
            false => (0, MULTIPLIER, INCREMENT),
        }
    }

    /// The offset in the table of each instruction that it runs.
    pub fn path(&self) -> impl Iterator<Item = u64> {
        let (first, multiplier, increment) = self.shape();
        let round = move |state: u64, _| state.wrapping_mul(multiplier).wrapping_add(increment);
        let next = move |&state: &u64| Some((first..ROUNDS).fold(state, round));
        let states = iter::successors(Some(self.seed), next).take(self.steps as usize);
        states.flat_map(move |state| {
            let block = (state >> (u64::BITS - BLOCK_BITS)) * BLOCK_STRIDE;
            (first..BLOCK_LEN).map(move |index| (block + index) * INSTRUCTION)
        })
    }
}

#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
mod machine {
    use super::*;
    use std::arch::{asm, global_asm};
    use std::sync::atomic::AtomicU64;

    const BLOCKS: u64 = 1 << BLOCK_BITS;
    const CODE_SIZE: u64 = BLOCKS * BLOCK_STRIDE * INSTRUCTION;

    global_asm!(
        ".pushsection .text.sluice_walk, \"ax\"",
        ".balign {size}",
        ".global sluice_walk",
        "sluice_walk:",
        ".rept {blocks}",
        ".rept {rounds}",
        "madd x1, x1, x2, x3",
        ".endr",
        "lsr x5, x1, #(64 - {bits})",
        "add x5, x4, x5, lsl #{shift}",
        "subs x0, x0, #1",
        "csel x5, x5, x6, ne",
        "br x5",
        ".balign (1 << {shift})",
        ".endr",
        ".popsection",
        size = const CODE_SIZE,
        blocks = const BLOCKS,
        rounds = const ROUNDS,
        bits = const BLOCK_BITS,
        shift = const (BLOCK_STRIDE * INSTRUCTION).ilog2(),
    );

    extern "C" {
        static sluice_walk: [u8; CODE_SIZE as usize];
    }

    pub fn code() -> Option<&'static [u8]> {
        // SAFETY: the table has this size, and code is never written.
        Some(unsafe { &sluice_walk })
    }

    /// Runs the walk, stores how many nanoseconds it took, and ends the process. No library code
    /// runs after it, so a trace that ends too soon lacks some of the walk.
    pub fn run(walk: Walk, elapsed_ns: &AtomicU64) -> ! {
        let (first, multiplier, increment) = walk.shape();
        let base = &raw const sluice_walk as u64 + first * INSTRUCTION;
        let block = (walk.seed >> (u64::BITS - BLOCK_BITS)) * BLOCK_STRIDE * INSTRUCTION;
        // SAFETY: the table touches no memory, and comes back to the label after `steps` blocks.
        unsafe {
            asm!(
                "adr x6, 2f",
                "mrs x9, cntvct_el0",
                "br x5",
                "2: mrs x10, cntvct_el0",
                "mrs x11, cntfrq_el0",
                "sub x10, x10, x9",
                "mul x10, x10, x12",
                "udiv x10, x10, x11",
                "str x10, [x7]",
                "mov x0, #0",
                "svc #0",
                in("x0") walk.steps.max(1),
                in("x1") walk.seed,
                in("x2") multiplier,
                in("x3") increment,
                in("x4") base,
                in("x5") base + block,
                in("x7") elapsed_ns.as_ptr(),
                in("x8") libc::SYS_exit_group,
                in("x12") 1_000_000_000_u64,
                options(noreturn, nostack),
            )
        }
    }
}

#[cfg(not(target_arch = "aarch64"))]
mod machine {
    pub fn code() -> Option<&'static [u8]> {
        None
    }

    pub fn run(_: super::Walk, _: &std::sync::atomic::AtomicU64) -> ! {
        std::process::abort()
    }
}

pub use machine::{code, run};
