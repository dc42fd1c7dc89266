// SPDX-License-Identifier: GPL-2.0

//! When a CPU rests from the driver's interrupts.

use crate::{logic::overload::Load, MICROSECOND, MILLISECOND, SECOND};

/// Repeats `visits`, with `gap` after each, and returns how many come before a rest.
fn visits_until_rest(visits: &[u64], gap: u64) -> Option<usize> {
    let (mut load, mut now) = (Load::default(), 0);
    let rests = visits.iter().cycle().take(1000).position(|length| {
        load.visit(now, now + length);
        now += length + gap;
        load.rest(now - gap).is_some()
    });
    rests.map(|index| index + 1)
}

#[test]
fn a_cpu_that_never_leaves_the_driver_rests() {
    assert_eq!(visits_until_rest(&[SECOND], 0), Some(3));
    assert_eq!(visits_until_rest(&[SECOND], 100 * MICROSECOND), Some(4));
    assert_eq!(visits_until_rest(&[2 * MILLISECOND], 0), Some(15));
    assert_eq!(visits_until_rest(&[SECOND, MICROSECOND], 0), Some(5));
}

#[test]
fn short_visits_bring_no_rest_however_close() {
    assert_eq!(visits_until_rest(&[2 * MILLISECOND - 1], 0), None);
}

#[test]
fn long_visits_bring_no_rest_while_other_code_runs() {
    assert_eq!(visits_until_rest(&[8 * MILLISECOND], MILLISECOND), None);
    assert_eq!(visits_until_rest(&[SECOND], 2 * MILLISECOND), None);
}

#[test]
fn a_rest_ends_and_leaves_no_debt() {
    let mut load = Load::default();
    (0..3).for_each(|visit| load.visit(visit * SECOND, (visit + 1) * SECOND));
    let end = 3 * SECOND + 30 * MILLISECOND;
    assert_eq!([end - 5, end].map(|now| load.rest(now)), [Some(5), None]);
    load.visit(end, end + SECOND);
    assert_eq!(load.rest(end + SECOND), None);
}
