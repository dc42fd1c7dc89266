// SPDX-License-Identifier: GPL-2.0

//! The path of `workload/walk.S`, in both directions: the address at a position, and the position
//! of a decoded step. A position counts the instructions that a walker executed in the walk.

use crate::manifest::{Code, Manifest, Walker};

const MULTIPLIER: u32 = 0x9e37_79b1;
const INVERSE: u32 = 0x0e8b_2f51;
const _: () = assert!(MULTIPLIER.wrapping_mul(INVERSE) == 1);

const PADS: u64 = 1024;
/// Instructions in the loop's text.
const LOOP_LEN: u64 = 23;
/// Instructions that a step executes before the filler.
const HEAD_LEN: u64 = 21;
/// Instructions that a step executes after the filler.
const TAIL_LEN: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct WalkPath {
    code: Code,
    first: u32,
    steps: u32,
    round_steps: u32,
}

impl Code {
    /// Whether `address` belongs to the walk.
    pub fn contains(&self, address: u64) -> bool {
        let filler_end = self.filler_end();
        (self.step..self.step + 4 * LOOP_LEN).contains(&address)
            || address == self.leaf
            || (filler_end - 4 * u64::from(self.filler)..=filler_end).contains(&address)
            || (self.pads..self.pads + 4 * PADS).contains(&address)
    }
}

impl WalkPath {
    pub fn new(manifest: &Manifest, walker: &Walker) -> Self {
        Self {
            code: manifest.code,
            first: walker.first,
            steps: manifest.rounds * manifest.steps,
            round_steps: manifest.steps,
        }
    }

    /// Instructions in one step.
    pub fn step_len(&self) -> u64 {
        HEAD_LEN + u64::from(self.code.filler) + TAIL_LEN
    }

    /// Instructions in the whole path.
    pub fn executed(&self) -> u64 {
        u64::from(self.steps) * self.step_len()
    }

    /// Whether the walker runs other code just before `position`.
    pub fn is_between_rounds(&self, position: u64) -> bool {
        position % (u64::from(self.round_steps) * self.step_len()) == 0
    }

    /// The address executed at `position`, if the path is that long.
    pub fn address(&self, position: u64) -> Option<u64> {
        let step = u32::try_from(position / self.step_len()).ok();
        let step = step.filter(|&step| step < self.steps)?;
        let product = self.first.wrapping_add(step).wrapping_mul(MULTIPLIER);
        let word = u64::from(product ^ (product >> 16));

        let line = |line: u64| self.code.step + 4 * line;
        let pad = |shift: u64| self.code.pads + 4 * ((word >> shift) % PADS);
        let arm =
            |bit: u64, set: u64, clear: u64| line(if (word >> bit) & 1 == 1 { set } else { clear });
        let leaf = HEAD_LEN + u64::from(self.code.filler);
        Some(match position % self.step_len() {
            n @ 0..=4 => line(n),
            5 => pad(0),
            n @ 6..=8 => line(n - 1),
            9 => pad(10),
            n @ 10..=12 => line(n - 2),
            13 => pad(20),
            14 => line(11),
            15 => arm(30, 12, 13),
            16 => line(14),
            17 => arm(31, 15, 17),
            18 => self.code.leaf,
            19 => arm(31, 16, 18),
            20 => line(19),
            n if n <= leaf => self.code.filler_end() - 4 * (leaf - n),
            n => line(19 + n - leaf),
        })
    }

    /// Whether the walker executed exactly `addresses`, starting at `position`.
    pub fn matches(&self, position: u64, addresses: &[u64]) -> bool {
        (position..)
            .zip(addresses)
            .all(|(position, &address)| self.address(position) == Some(address))
    }

    /// The position of `step`, if it is one whole step of this walker.
    pub fn locate(&self, step: &[u64]) -> Option<u64> {
        if step.len() as u64 != self.step_len() || step[0] != self.code.step {
            return None;
        }
        let pad = |n: usize| (step[n].wrapping_sub(self.code.pads) / 4 % PADS) as u32;
        let is_line = |n: usize, line: u64| u32::from(step[n] == self.code.step + 4 * line);
        let word = pad(5)
            | (pad(9) << 10)
            | (pad(13) << 20)
            | (is_line(15, 12) << 30)
            | (is_line(17, 15) << 31);
        let counter = (word ^ (word >> 16)).wrapping_mul(INVERSE);
        let position = u64::from(counter.wrapping_sub(self.first)) * self.step_len();
        self.matches(position, step).then_some(position)
    }
}
