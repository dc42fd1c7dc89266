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

/// The settings of one sink, in the order of [`Setting`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings([u32; 5]);

impl Settings {
    /// Returns the defaults for a sink that can receive `max_rate_mbps`.
    pub(crate) fn new(max_rate_mbps: u32) -> Self {
        let (throttle, throttle_timeout_ms) = (1, 2_000);
        Self([throttle, throttle_timeout_ms, 0, max_rate_mbps, 0])
    }

    /// Returns the value of `setting`.
    pub(crate) fn get(&self, setting: Setting) -> u32 {
        self.0.get(setting as usize).copied().unwrap_or(0)
    }

    /// Changes `setting` to the decimal number in `text`, or fails and changes nothing.
    pub(crate) fn set(&mut self, setting: Setting, text: &[u8]) -> Result<(), BadValue> {
        let value = line(text)?.parse().map_err(|_| BadValue)?;
        let is_valid = match setting {
            Setting::Throttle | Setting::ForceTimer => matches!(value, 0..=1),
            Setting::ThrottleTimeoutMs => matches!(value, 1..=600_000),
            Setting::DrainPeriodUs => matches!(value, 0 | 10..=10_000_000),
            Setting::MaxRateMbps => matches!(value, 1..=100_000),
        };
        let slot = self.0.get_mut(setting as usize).filter(|_| is_valid);
        slot.map(|slot| *slot = value).ok_or(BadValue)
    }

    /// Returns whether tasks may be throttled.
    pub(crate) fn throttles(&self) -> bool {
        self.get(Setting::Throttle) != 0
    }

    /// Returns how long to throttle tasks for a reader that frees nothing.
    pub(crate) fn throttle_timeout(&self) -> Nanos {
        Nanos::from(self.get(Setting::ThrottleTimeoutMs)).saturating_mul(1_000_000)
    }

    /// Returns the period of the drain timer, if the user has set one.
    pub(crate) fn drain_period(&self) -> Option<Nanos> {
        let period_us = self.get(Setting::DrainPeriodUs);
        (period_us != 0).then(|| Nanos::from(period_us).saturating_mul(1_000))
    }

    /// Returns the most that the sink can receive, in MB/s.
    pub(crate) fn max_rate(&self) -> u64 {
        self.get(Setting::MaxRateMbps).into()
    }

    /// Returns whether the watermark interrupt is not to be used.
    pub(crate) fn forces_timer(&self) -> bool {
        self.get(Setting::ForceTimer) != 0
    }
}
