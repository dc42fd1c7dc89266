// SPDX-License-Identifier: GPL-2.0

//! `sluice export`, on recordings that the tests build.

mod clang;
mod command;
mod fuzz;
mod program;
#[allow(dead_code)]
#[path = "../report/recording.rs"]
mod recording;
mod stacks;
#[allow(dead_code)]
#[path = "../report/trace.rs"]
mod trace;
