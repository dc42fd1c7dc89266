// SPDX-License-Identifier: GPL-2.0

//! The raw bindings: those of the `kernel` crate, and ours on top.

#![allow(
    clippy::all,
    clippy::pedantic,
    clippy::restriction,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

pub(super) use kernel::bindings::*;
use kernel::ffi;

include!(env!("SLUICE_BINDINGS"));
