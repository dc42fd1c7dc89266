// SPDX-License-Identifier: GPL-2.0

//! What `sluice record` decides. The selftests try it on a kernel.

mod command;
mod history;
mod sample;
mod windows;
