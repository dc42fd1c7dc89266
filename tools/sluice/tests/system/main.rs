// SPDX-License-Identifier: GPL-2.0

//! `sluice status`, `attach` and `detach`, on a board that is a directory.

mod board;
mod status;
mod swap;
