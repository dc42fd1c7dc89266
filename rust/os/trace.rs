// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `include/sluice_trace.h`.

use super::{event::perf_flags, ffi};
use crate::logic::{chunk::Loss, stats::Stat};
use kernel::{c_str, prelude::*};

/// Emits the tracepoint for `stat`, if it has one.
pub(crate) fn emit(sink: &CStr, stat: Stat) {
    let sink = sink.as_char_ptr();
    // SAFETY: The strings are terminated, and are copied before the call returns.
    unsafe {
        match stat {
            Stat::Switch { sources, paused } => {
                ffi::sluice_trace_switch(sink, sources as u32, paused)
            }
            Stat::Commit { len, flags, room } => {
                ffi::sluice_trace_commit(sink, len, perf_flags(flags), room)
            }
            Stat::Throttle { duration } => ffi::sluice_trace_throttle(sink, duration),
            Stat::Loss { cause, bytes } => {
                ffi::sluice_trace_loss(sink, name(cause).as_char_ptr(), bytes)
            }
            Stat::Sleep | Stat::ThrottleTimeout | Stat::ThrottleEscape => {}
        }
    }
}

fn name(cause: Loss) -> &'static CStr {
    match cause {
        Loss::Wrap => c_str!("wrap"),
        Loss::FlushTimeout => c_str!("flush_timeout"),
        Loss::BusError => c_str!("bus_error"),
        Loss::RingFull => c_str!("ring_full"),
        Loss::ForcedSwitch => c_str!("forced_switch"),
        Loss::PerfThrottle => c_str!("perf_throttle"),
        Loss::Suspend => c_str!("suspend"),
        Loss::Diverted => c_str!("diverted"),
        Loss::Bug => c_str!("internal_error"),
    }
}
