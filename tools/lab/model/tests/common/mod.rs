// SPDX-License-Identifier: GPL-2.0

//! The management registers that every test needs.

pub const LAR: u32 = 0xfb0;
pub const UNLOCK_KEY: u32 = 0xc5ac_ce55;

/// Takes the only violation, which must mention `text`.
#[track_caller]
pub fn expect_violation(violations: &mut Vec<String>, text: &str) {
    let seen = std::mem::take(violations);
    assert!(
        seen.len() == 1 && seen[0].contains(text),
        "wanted one violation about {text:?}, got {seen:?}"
    );
}
