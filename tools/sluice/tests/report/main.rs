// SPDX-License-Identifier: GPL-2.0

//! `sluice report`, on recordings that the tests build.

mod bad_files;
mod counts;
mod cures;
mod findings;
mod fuzz;
mod output;
mod recording;
mod trace;
