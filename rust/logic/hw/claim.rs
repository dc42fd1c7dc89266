// SPDX-License-Identifier: GPL-2.0

//! The claim tags, by which the kernel and an external debugger keep off each other's components.

use super::port::Regs;

const CLAIMSET: usize = 0xfa0;
const CLAIMCLR: usize = 0xfa4;
const DEBUGGER: u32 = 1 << 0;
const SELF_HOSTED: u32 = 1 << 1;
const LAR: usize = 0xfb0;
const LAR_KEY: u32 = 0xc5ac_ce55;

/// The registers that this file writes.
pub(crate) const REGISTERS: [usize; 3] = [CLAIMSET, CLAIMCLR, LAR];

/// Returns whether a debugger has claimed `component`.
pub(crate) fn is_debugged(component: &impl Regs) -> bool {
    component.read(CLAIMCLR) & DEBUGGER != 0
}

/// Allows writes, which a power-down forbids again.
pub(crate) fn unlock(component: &impl Regs) {
    component.write(LAR, LAR_KEY);
}

/// Unlocks it and sets our tag, unless a debugger has it. Returns whether it is ours. A tag that is
/// set already is stale, since no other driver is bound.
pub(crate) fn claim(component: &impl Regs) -> bool {
    unlock(component);
    component.write(CLAIMSET, SELF_HOSTED);
    let is_ours = !is_debugged(component);
    if !is_ours {
        disclaim(component);
    }
    is_ours
}

/// Undoes [`claim`].
pub(crate) fn disclaim(component: &impl Regs) {
    unlock(component);
    component.write(CLAIMCLR, SELF_HOSTED);
    component.write(LAR, 0);
}
