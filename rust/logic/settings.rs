// SPDX-License-Identifier: GPL-2.0

//! The settings under `flow/` in sysfs.

use super::time::Nanos;

/// The rate that is assumed where the board gives none: a 2.5 GHz core at one byte a cycle.
pub(crate) const DEFAULT_MAX_RATE: u32 = 2_500;

/// A setting.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Setting {
    /// 1 to throttle tasks while their ring is low, 0 to let them run.
    Throttle,
    /// How long to throttle tasks for a reader that frees nothing.
    ThrottleTimeoutMs,
    /// The period of the drain timer, or 0 to derive it from the headroom.
    DrainPeriodUs,
    /// The most that the sink can receive.
    MaxRateMbps,
    /// 1 to do without the watermark interrupt.
    ForceTimer,
}

/// Text that is not a valid value of its [`Setting`].
#[derive(Debug, PartialEq)]
pub(crate) struct BadValue;

/// Returns what was written to a file in sysfs, without its newline.
pub(super) fn line(text: &[u8]) -> Result<&str, BadValue> {
    core::str::from_utf8(text.strip_suffix(b"\n").unwrap_or(text)).map_err(|_| BadValue)
}

/// The settings of one sink.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    throttle: u32,
    throttle_timeout_ms: u32,
    drain_period_us: u32,
    max_rate_mbps: u32,
    force_timer: u32,
}

impl Settings {
    /// Returns the defaults for a sink that can receive `max_rate_mbps`.
    pub(crate) fn new(max_rate_mbps: u32) -> Self {
        Self {
            throttle: 1,
            throttle_timeout_ms: 2_000,
            drain_period_us: 0,
            max_rate_mbps,
            force_timer: 0,
        }
    }

    /// Returns the value of `setting`.
    pub(crate) fn get(&self, setting: Setting) -> u32 {
        match setting {
            Setting::Throttle => self.throttle,
            Setting::ThrottleTimeoutMs => self.throttle_timeout_ms,
            Setting::DrainPeriodUs => self.drain_period_us,
            Setting::MaxRateMbps => self.max_rate_mbps,
            Setting::ForceTimer => self.force_timer,
        }
    }

    /// Changes `setting` to the decimal number in `text`, or fails and changes nothing.
    pub(crate) fn set(&mut self, setting: Setting, text: &[u8]) -> Result<(), BadValue> {
        let value = line(text)?.parse().map_err(|_| BadValue)?;
        match (setting, value) {
            (Setting::Throttle, 0..=1) => self.throttle = value,
            (Setting::ThrottleTimeoutMs, 1..=600_000) => self.throttle_timeout_ms = value,
            (Setting::DrainPeriodUs, 0 | 10..=10_000_000) => self.drain_period_us = value,
            (Setting::MaxRateMbps, 1..=100_000) => self.max_rate_mbps = value,
            (Setting::ForceTimer, 0..=1) => self.force_timer = value,
            _ => return Err(BadValue),
        }
        Ok(())
    }

    /// Returns whether tasks may be throttled.
    pub(crate) fn throttles(&self) -> bool {
        self.throttle != 0
    }

    /// Returns how long to throttle tasks for a reader that frees nothing.
    pub(crate) fn throttle_timeout(&self) -> Nanos {
        Nanos::from(self.throttle_timeout_ms).saturating_mul(1_000_000)
    }

    /// Returns the period of the drain timer, if the user has set one.
    pub(crate) fn drain_period(&self) -> Option<Nanos> {
        (self.drain_period_us != 0).then(|| Nanos::from(self.drain_period_us).saturating_mul(1_000))
    }

    /// Returns the most that the sink can receive, in MB/s.
    pub(crate) fn max_rate(&self) -> u64 {
        self.max_rate_mbps.into()
    }

    /// Returns whether the watermark interrupt is not to be used.
    pub(crate) fn forces_timer(&self) -> bool {
        self.force_timer != 0
    }
}
