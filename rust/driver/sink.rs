// SPDX-License-Identifier: GPL-2.0

//! What every sink has: a name, and `flow/` and `stats/` in sysfs.
//!
//! See `Documentation/ABI/sysfs-bus-coresight-devices-sluice`.

use crate::{
    logic::{
        context::Controls,
        settings::{BadValue, Setting, Settings},
        stats::Stats,
    },
    os::{
        irqs_off::IrqsOff,
        sync::{new_raw_lock, RawLock},
        sysfs::{Attribute, Group, Value},
    },
};
use kernel::{c_str, prelude::*, str::CString, sync::Arc};

/// Logs, at a limited rate, a cause and its cure. perf shows most failures as `ENOMEM`.
macro_rules! sink_warn {
    (is_advice: $is_advice:literal, $sink:expr, $($format:tt)*) => {
        if $crate::os::log::ratelimit($is_advice) {
            kernel::pr_warn!("{}: {}\n", &*$sink.name, kernel::prelude::fmt!($($format)*));
        }
    };
    ($sink:expr, $($format:tt)*) => {
        sink_warn!(is_advice: false, $sink, $($format)*)
    };
}
pub(super) use sink_warn;

/// What sysfs and the log know of one sink.
pub(super) struct SinkInfo {
    pub(super) name: CString,
    pub(super) controls: RawLock<Controls>,
}

impl SinkInfo {
    pub(super) fn new(name: CString, max_rate_mbps: u32) -> Result<Arc<Self>> {
        let controls = Controls {
            settings: Settings::new(max_rate_mbps),
            stats: Stats::default(),
        };
        let controls = new_raw_lock!(controls, "sluice_controls")?;
        Ok(Arc::new(Self { name, controls }, GFP_KERNEL)?)
    }

    pub(super) fn settings(&self) -> Settings {
        self.with(|controls| controls.settings)
    }

    fn with<R>(&self, f: impl FnOnce(&mut Controls) -> R) -> R {
        IrqsOff::with(|irqs_off| self.controls.with(irqs_off, f))
    }
}

macro_rules! setting {
    ($name:literal, $setting:expr) => {
        Attribute::rw(
            c_str!($name),
            |this| Value::Number(this.sink().settings().get($setting).into()),
            |this, text| this.set($setting, text),
        )
    };
}

macro_rules! counter {
    ($field:ident) => {
        Attribute::ro(c_str!(stringify!($field)), |this| {
            Value::Number(this.sink().with(|controls| controls.stats.$field))
        })
    };
}

/// A sink's device, as sysfs sees it.
pub(super) trait Attributes: Sized + 'static {
    fn sink(&self) -> &SinkInfo;

    /// Returns the name of its watermark interrupt, if it has one.
    fn watermark(&self) -> Option<&'static str>;

    /// Returns the size of the smallest ring that it takes, other than for snapshots.
    fn min_ring(&self) -> usize;

    /// Has every stream and every throttled task look at the settings again.
    fn settings_changed(&self);

    /// Returns the value of `flow/mode`.
    fn mode(&self) -> &'static str {
        let is_wanted = !self.sink().settings().forces_timer();
        self.watermark().filter(|_| is_wanted).unwrap_or("timer")
    }

    fn set(&self, setting: Setting, text: &[u8]) -> Result {
        let set = |controls: &mut Controls| controls.settings.set(setting, text);
        self.sink().with(set).map_err(|BadValue| EINVAL)?;
        self.settings_changed();
        Ok(())
    }

    const FLOW: Group<Self> = Group {
        name: Some(c_str!("flow")),
        attributes: &[
            Attribute::ro(c_str!("mode"), |this| Value::Word(this.mode())),
            Attribute::ro(c_str!("min_ring_kb"), |this| {
                Value::Number(this.min_ring() as u64 >> 10)
            }),
            setting!("throttle", Setting::Throttle),
            setting!("throttle_timeout_ms", Setting::ThrottleTimeoutMs),
            setting!("drain_period_us", Setting::DrainPeriodUs),
            setting!("max_rate_mbps", Setting::MaxRateMbps),
            setting!("force_timer", Setting::ForceTimer),
        ],
    };

    const STATS: Group<Self> = Group {
        name: Some(c_str!("stats")),
        attributes: &[
            counter!(bytes),
            counter!(records),
            counter!(switches),
            counter!(partial_records),
            counter!(truncated_records),
            counter!(lost_bytes),
            counter!(wraps),
            counter!(flush_timeouts),
            counter!(bus_errors),
            counter!(forced_switches),
            counter!(perf_throttles),
            counter!(suspends),
            counter!(diversions),
            counter!(internal_errors),
            counter!(throttles),
            counter!(throttle_timeouts),
            counter!(throttle_escapes),
            Attribute::ro(c_str!("throttled_us"), |this| {
                Value::Number(this.sink().with(|controls| controls.stats.throttled) / 1_000)
            }),
        ],
    };
}
