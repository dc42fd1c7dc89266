// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for the kernel facilities that the `kernel` crate lacks.
//!
//! This is the only module with `unsafe` code, and it holds no policy. Where the logic has a
//! trait for a facility, the wrapper implements it. What must run on one CPU
//! with interrupts off asks for an [`irqs_off::IrqsOff`].

#![allow(unsafe_code)]

pub(crate) mod amba;
pub(crate) mod bus;
pub(crate) mod catu;
pub(crate) mod clock;
pub(crate) mod compat;
pub(crate) mod coresight;
pub(crate) mod cpu_call;
pub(crate) mod cti;
pub(crate) mod device_file;
mod dma;
mod etf;
pub(crate) mod etr_buf;
pub(crate) mod event;
mod ffi;
pub(crate) mod firmware;
pub(crate) mod helper;
pub(crate) mod hotplug;
pub(crate) mod hrtimer;
pub(crate) mod irq;
pub(crate) mod irqs_off;
pub(crate) mod log;
pub(crate) mod mapping;
pub(crate) mod mmio;
pub(crate) mod percpu;
pub(crate) mod platform;
pub(crate) mod ring_view;
pub(crate) mod sched_hook;
mod source;
pub(crate) mod suspend;
pub(crate) mod sync;
pub(crate) mod sysfs;
pub(crate) mod task;
pub(crate) mod task_work;
pub(crate) mod tmc;
pub(crate) mod trace;
pub(crate) mod trbe;
pub(crate) mod wait_queue;

use kernel::prelude::*;

/// Collects `items`, which the `kernel` crate's vector cannot do by itself.
fn try_collect<T>(items: impl Iterator<Item = Result<T>>) -> Result<KVec<T>> {
    let mut all = KVec::with_capacity(items.size_hint().0, GFP_KERNEL)?;
    for item in items {
        all.push(item?, GFP_KERNEL)?;
    }
    Ok(all)
}
