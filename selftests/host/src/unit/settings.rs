// SPDX-License-Identifier: GPL-2.0

//! The settings in sysfs.

use crate::{
    logic::settings::{BadValue, Setting, Setting::*, Settings},
    MICROSECOND, MILLISECOND, SECOND,
};

const SETTINGS: [Setting; 5] = [
    Throttle,
    ThrottleTimeoutMs,
    DrainPeriodUs,
    MaxRateMbps,
    ForceTimer,
];
const DEFAULTS: [u32; 5] = [1, 2000, 0, 1000, 0];

fn values(settings: &Settings) -> [u32; 5] {
    SETTINGS.map(|setting| settings.get(setting))
}

#[track_caller]
fn assert_refused(setting: Setting, text: &[u8]) {
    let mut settings = Settings::new(1000);
    assert_eq!(settings.set(setting, text), Err(BadValue), "{text:?}");
    assert_eq!(values(&settings), DEFAULTS);
}

#[test]
fn the_defaults_are_those_of_the_abi() {
    let settings = Settings::new(1000);
    assert_eq!(values(&settings), DEFAULTS);
    assert!(settings.throttles());
    assert_eq!(settings.throttle_timeout(), 2 * SECOND);
    assert_eq!(settings.drain_period(), None);
}

#[test]
fn each_limit_is_accepted_and_changes_only_its_setting() {
    let limits: [&[u32]; 5] = [
        &[0, 1],
        &[1, 600_000],
        &[0, 10, 10_000_000],
        &[1, 100_000],
        &[0, 1],
    ];
    for (index, limits) in limits.into_iter().enumerate() {
        for (&limit, end) in limits.iter().flat_map(|n| [(n, ""), (n, "\n")]) {
            let (mut settings, mut expected) = (Settings::new(1000), DEFAULTS);
            expected[index] = limit;
            let text = format!("{limit}{end}");
            assert_eq!(settings.set(SETTINGS[index], text.as_bytes()), Ok(()));
            assert_eq!(values(&settings), expected);
        }
    }
}

#[test]
fn values_are_converted_from_their_units() {
    let mut settings = Settings::new(1000);
    for (setting, text) in SETTINGS.into_iter().zip(["0", "7", "50", "400", "1"]) {
        settings.set(setting, text.as_bytes()).unwrap();
    }
    assert!(!settings.throttles());
    assert_eq!(settings.throttle_timeout(), 7 * MILLISECOND);
    assert_eq!(settings.drain_period(), Some(50 * MICROSECOND));
    assert_eq!((settings.max_rate(), settings.forces_timer()), (400, true));
}

#[test]
fn a_value_out_of_range_changes_nothing() {
    assert_refused(Throttle, b"2");
    assert_refused(ThrottleTimeoutMs, b"0");
    assert_refused(ThrottleTimeoutMs, b"600001");
    assert_refused(DrainPeriodUs, b"9");
    assert_refused(DrainPeriodUs, b"10000001");
    assert_refused(MaxRateMbps, b"0");
    assert_refused(MaxRateMbps, b"100001");
    assert_refused(ForceTimer, b"2");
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
