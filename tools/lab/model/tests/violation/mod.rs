// SPDX-License-Identifier: GPL-2.0

//! Checks what the model complained of.

/// Takes the only violation, which must mention `text`.
#[track_caller]
pub fn expect_violation(violations: &mut Vec<String>, text: &str) {
    let seen = std::mem::take(violations);
    assert!(
        seen.len() == 1 && seen[0].contains(text),
        "wanted one violation about {text:?}, got {seen:?}"
    );
}
