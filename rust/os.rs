// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for the kernel facilities that the `kernel` crate lacks.
//!
//! This is the only module with `unsafe` code, and it holds no policy. What must run on one CPU
//! with interrupts off asks for a [`kernel::interrupt::LocalInterruptDisabled`].

#![allow(unsafe_code)]

pub(crate) mod amba;
pub(crate) mod arrivals;
pub(crate) mod aux_ring;
pub(crate) mod bus;
pub(crate) mod capture_buf;
pub(crate) mod clock;
pub(crate) mod coresight;
pub(crate) mod cti;
pub(crate) mod device_file;
mod dma;
pub(crate) mod doorbell;
mod ffi;
pub(crate) mod firmware;
pub(crate) mod hotplug;
pub(crate) mod irq;
pub(crate) mod links;
pub(crate) mod log;
pub(crate) mod mmio;
pub(crate) mod percpu_irq;
pub(crate) mod platform;
pub(crate) mod raw_lock;
mod ring_table;
pub(crate) mod ring_view;
mod source;
pub(crate) mod sysfs;
pub(crate) mod task;
pub(crate) mod task_hold;
pub(crate) mod tmc;
pub(crate) mod trace;
pub(crate) mod trbe;
