// SPDX-License-Identifier: GPL-2.0

//! The timer's period, and when a capture is due.

use crate::{
    logic::pace::{is_due, period, MIN_PERIOD},
    MICROSECOND, MILLISECOND, SECOND,
};

#[test]
fn the_period_is_headroom_over_the_peak_rate_rounded_down() {
    assert_eq!(period(250_000), 100 * MICROSECOND);
    assert_eq!(period(249_999), 100 * MICROSECOND - 1);
}

#[test]
fn the_period_has_a_floor_and_does_not_overflow() {
    assert_eq!([0, 12_500].map(period), [MIN_PERIOD; 2]);
    assert!(period(usize::MAX) > SECOND);
}

#[test]
fn a_capture_is_due_at_a_quantum() {
    assert!(!is_due(4095, 4096, 0));
    assert!(is_due(4096, 4096, 0));
}

#[test]
fn an_old_capture_is_due_unless_it_is_empty() {
    assert!(!is_due(16, 4096, 100 * MILLISECOND - 1));
    assert!(is_due(16, 4096, 100 * MILLISECOND));
    assert!(!is_due(0, 4096, u64::MAX));
}
