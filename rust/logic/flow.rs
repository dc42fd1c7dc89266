// SPDX-License-Identifier: GPL-2.0

//! The settings under `flow/` in sysfs.

use super::port::Nanos;

/// A setting.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Setting {
    /// 1 to hold tasks while their ring is short, 0 to let them run.
    Throttle,
    /// How long to hold tasks for a reader that frees nothing.
    ThrottleTimeoutMs,
    /// The period of the drain timer, or 0 to derive it from the headroom.
    DrainPeriodUs,
}

/// Text that is not a valid value of its [`Setting`].
#[derive(Debug, PartialEq)]
pub(crate) struct BadValue;

/// The settings of one sink.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flow {
    throttle: u32,
    throttle_timeout_ms: u32,
    drain_period_us: u32,
}

impl Default for Flow {
    fn default() -> Self {
        Self {
            throttle: 1,
            throttle_timeout_ms: 2_000,
            drain_period_us: 0,
        }
    }
}

impl Flow {
    /// Returns the value of `setting`.
    pub(crate) fn get(&self, setting: Setting) -> u32 {
        match setting {
            Setting::Throttle => self.throttle,
            Setting::ThrottleTimeoutMs => self.throttle_timeout_ms,
            Setting::DrainPeriodUs => self.drain_period_us,
        }
    }

    /// Changes `setting` to the decimal number in `text`, or fails and changes nothing.
    pub(crate) fn set(&mut self, setting: Setting, text: &[u8]) -> Result<(), BadValue> {
        let digits = text.strip_suffix(b"\n").unwrap_or(text);
        let digits = core::str::from_utf8(digits).map_err(|_| BadValue)?;
        let value = digits.parse().map_err(|_| BadValue)?;
        match (setting, value) {
            (Setting::Throttle, 0..=1) => self.throttle = value,
            (Setting::ThrottleTimeoutMs, 1..=600_000) => self.throttle_timeout_ms = value,
            (Setting::DrainPeriodUs, 0 | 10..=10_000_000) => self.drain_period_us = value,
            _ => return Err(BadValue),
        }
        Ok(())
    }

    /// Returns whether tasks may be held.
    pub(crate) fn throttles(&self) -> bool {
        self.throttle != 0
    }

    /// Returns how long to hold tasks for a reader that frees nothing.
    pub(crate) fn throttle_timeout(&self) -> Nanos {
        Nanos::from(self.throttle_timeout_ms).saturating_mul(1_000_000)
    }

    /// Returns the period of the drain timer, if the user has set one.
    pub(crate) fn drain_period(&self) -> Option<Nanos> {
        (self.drain_period_us != 0).then(|| Nanos::from(self.drain_period_us).saturating_mul(1_000))
    }
}
