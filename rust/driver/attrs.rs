// SPDX-License-Identifier: GPL-2.0

//! `flow/` and `stats/` in sysfs. See `Documentation/ABI/sysfs-bus-coresight-devices-sluice`.

use super::{
    ports::ThisCpu,
    sink::{Kind, SinkDrain},
};
use crate::{
    logic::flow::{BadValue, Setting},
    os::sysfs::{Attribute, Group, Value},
};
use kernel::prelude::*;

macro_rules! setting {
    ($name:literal, $setting:expr) => {
        Attribute {
            name: $name,
            show: |sink: &Self| {
                Value::Number(sink.configure(|drain, _| drain.flow()).get($setting).into())
            },
            store: Some(|sink: &Self, text| sink.set($setting, text)),
        }
    };
}

macro_rules! counter {
    ($field:ident) => {
        Attribute {
            name: kernel::c_str!(stringify!($field)),
            show: |sink: &Self| Value::Number(sink.configure(|drain, _| drain.stats()).$field),
            store: None,
        }
    };
}

/// A sink as sysfs sees it.
pub(super) trait Controls: Sized + 'static {
    type Kind: Kind;

    /// Returns the value of `flow/mode`.
    fn mode(&self) -> &'static str;

    /// Runs `f` with the sink locked.
    fn configure<R>(
        &self,
        f: impl FnOnce(&mut SinkDrain<Self::Kind>, &mut ThisCpu<'_, Self::Kind>) -> R,
    ) -> R;

    /// Has every held task look at its ring again.
    fn wake_held_tasks(&self);

    fn set(&self, setting: Setting, text: &[u8]) -> Result {
        self.configure(|drain, cpu| drain.set(cpu, setting, text))
            .map_err(|BadValue| EINVAL)?;
        self.wake_held_tasks();
        Ok(())
    }

    const FLOW: Group<Self> = Group {
        name: Some(c"flow"),
        attributes: &[
            Attribute {
                name: c"mode",
                show: |sink: &Self| Value::Word(sink.mode()),
                store: None,
            },
            setting!(c"throttle", Setting::Throttle),
            setting!(c"throttle_timeout_ms", Setting::ThrottleTimeoutMs),
            setting!(c"drain_period_us", Setting::DrainPeriodUs),
        ],
    };

    const STATS: Group<Self> = Group {
        name: Some(c"stats"),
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
            counter!(throttles),
            counter!(throttle_timeouts),
            Attribute {
                name: c"throttled_us",
                show: |sink: &Self| {
                    Value::Number(sink.configure(|drain, _| drain.stats()).throttled / 1_000)
                },
                store: None,
            },
        ],
    };
}
