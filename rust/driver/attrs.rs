// SPDX-License-Identifier: GPL-2.0

//! `flow/` and `stats/` in sysfs. See `Documentation/ABI/sysfs-bus-coresight-devices-sluice`.

use super::{recorder::Recorder, watermark::Watermark};
use crate::{
    logic::{
        flow::{BadValue, Setting},
        stats::Stats,
    },
    os::sysfs::{Attribute, Group, Value},
};
use kernel::prelude::*;

impl Recorder {
    fn setting(&self, setting: Setting) -> Value {
        Value::Number(
            self.sink
                .configure(|drain, _| drain.flow())
                .get(setting)
                .into(),
        )
    }

    fn set(&self, setting: Setting, text: &[u8]) -> Result {
        self.sink
            .configure(|drain, cpu| drain.set(cpu, setting, text))
            .map_err(|BadValue| EINVAL)?;
        self.sink.holder.wake_all();
        Ok(())
    }

    fn stats(&self) -> Stats {
        self.sink.configure(|drain, _| drain.stats())
    }
}

macro_rules! setting {
    ($name:literal, $setting:expr) => {
        Attribute {
            name: $name,
            show: |recorder| recorder.setting($setting),
            store: Some(|recorder, text| recorder.set($setting, text)),
        }
    };
}

macro_rules! counter {
    ($field:ident) => {
        Attribute {
            name: kernel::c_str!(stringify!($field)),
            show: |recorder| Value::Number(recorder.stats().$field),
            store: None,
        }
    };
}

pub(super) const GROUPS: &[Group<Recorder>] = &[
    Group {
        name: c"flow",
        attributes: &[
            Attribute {
                name: c"mode",
                show: |recorder| Value::Word(Watermark::mode(recorder.sink.watermark.as_ref())),
                store: None,
            },
            setting!(c"throttle", Setting::Throttle),
            setting!(c"throttle_timeout_ms", Setting::ThrottleTimeoutMs),
            setting!(c"drain_period_us", Setting::DrainPeriodUs),
        ],
    },
    Group {
        name: c"stats",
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
            counter!(throttles),
            counter!(throttle_timeouts),
            Attribute {
                name: c"throttled_us",
                show: |recorder| Value::Number(recorder.stats().throttled / 1_000),
                store: None,
            },
        ],
    },
];
