// SPDX-License-Identifier: GPL-2.0

//! Tests of the driver's logic, on the host. See `Documentation/host-tests.md`.
//!
//! The logic exports nothing beyond its crate, so it is compiled into this one.

#![cfg(test)]

// Naming the directory lets `logic.rs` find its submodules. The module's own build checks its
// format and its dead code.
#[path = "../../../rust"]
#[rustfmt::skip]
#[allow(dead_code, unused_imports)]
mod module {
    pub(crate) mod logic;
}
use module::logic;

mod aux_ring;
mod cost;
mod data_ring;
mod exhaustive;
mod hardware;
mod machine;
mod scenario;
mod simulation;
mod trace_buffer;
mod unit;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;

fn from_environment<T: std::str::FromStr>(name: &str) -> Option<T> {
    let value = std::env::var(name).ok()?.parse().ok();
    Some(value.unwrap_or_else(|| panic!("{name} is not a whole number")))
}
