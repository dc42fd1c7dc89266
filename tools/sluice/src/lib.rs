// SPDX-License-Identifier: GPL-2.0

//! The `sluice` command. See Documentation/sluice.md.

pub mod check;
pub mod cli;
pub mod export;
pub mod record;
pub mod report;
pub mod system;
mod table;
