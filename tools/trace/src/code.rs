// SPDX-License-Identifier: GPL-2.0

//! The programs, the libraries and the kernel that ran.
//!
//! A [`Finder`] looks for the file that a recording names, and makes an [`Image`] of it.

mod elf;
mod finder;
mod image;
mod kernel;
mod plt;
mod unwind;

pub use finder::{Absence, Finder, Wanted};
pub use image::{Function, Image, Role};

/// Whether `address` is one of the kernel's.
pub fn is_kernel(address: u64) -> bool {
    address >> 63 != 0
}
