// SPDX-License-Identifier: GPL-2.0

//! The settings in sysfs.

use crate::{
    logic::flow::{BadValue, Flow, Setting, Setting::*},
    MICROSECOND, MILLISECOND, SECOND,
};

const SETTINGS: [Setting; 3] = [Throttle, ThrottleTimeoutMs, DrainPeriodUs];
const DEFAULTS: [u32; 3] = [1, 2000, 0];

fn values(flow: &Flow) -> [u32; 3] {
    SETTINGS.map(|setting| flow.get(setting))
}

#[track_caller]
fn assert_refused(setting: Setting, text: &[u8]) {
    let mut flow = Flow::default();
    assert_eq!(flow.set(setting, text), Err(BadValue), "{text:?}");
    assert_eq!(values(&flow), DEFAULTS);
}

#[test]
fn the_defaults_are_those_of_the_abi() {
    let flow = Flow::default();
    assert_eq!(values(&flow), DEFAULTS);
    assert!(flow.throttles());
    assert_eq!(flow.throttle_timeout(), 2 * SECOND);
    assert_eq!(flow.drain_period(), None);
}

#[test]
fn each_limit_is_accepted_and_changes_only_its_setting() {
    let limits: [&[u32]; 3] = [&[0, 1], &[1, 600_000], &[0, 10, 10_000_000]];
    for (index, limits) in limits.into_iter().enumerate() {
        for (&limit, end) in limits.iter().flat_map(|n| [(n, ""), (n, "\n")]) {
            let (mut flow, mut expected) = (Flow::default(), DEFAULTS);
            expected[index] = limit;
            let text = format!("{limit}{end}");
            assert_eq!(flow.set(SETTINGS[index], text.as_bytes()), Ok(()));
            assert_eq!(values(&flow), expected);
        }
    }
}

#[test]
fn values_are_converted_from_their_units() {
    let mut flow = Flow::default();
    for (setting, text) in SETTINGS.into_iter().zip(["0", "7", "50"]) {
        flow.set(setting, text.as_bytes()).unwrap();
    }
    assert!(!flow.throttles());
    assert_eq!(flow.throttle_timeout(), 7 * MILLISECOND);
    assert_eq!(flow.drain_period(), Some(50 * MICROSECOND));
}

#[test]
fn a_value_out_of_range_changes_nothing() {
    assert_refused(Throttle, b"2");
    assert_refused(ThrottleTimeoutMs, b"0");
    assert_refused(ThrottleTimeoutMs, b"600001");
    assert_refused(DrainPeriodUs, b"9");
    assert_refused(DrainPeriodUs, b"10000001");
}

#[test]
fn text_that_is_no_number_changes_nothing() {
    for setting in SETTINGS {
        for text in ["", "\n", "-1", " 1", "1\n\n", "0x1", "1\0", "4294967297"] {
            assert_refused(setting, text.as_bytes());
        }
        assert_refused(setting, b"\xff");
    }
}
