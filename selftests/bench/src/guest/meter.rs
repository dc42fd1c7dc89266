// SPDX-License-Identifier: GPL-2.0

//! The guest's end of the plugin's protocol.

use anyhow::{ensure, Context, Result};
use sluice_meter::protocol::{COUNTS_FILE, START_HINT, STOP_HINT, SYMBOLS_FILE};
use sluice_meter::Counts;
use std::fs;

pub fn publish_symbols() -> Result<()> {
    Ok(fs::write(SYMBOLS_FILE, fs::read("/proc/kallsyms")?)?)
}

/// Counts what every CPU does during `work`.
pub fn measure<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Counts)> {
    hint::<START_HINT>();
    let result = work()?;
    hint::<STOP_HINT>();
    let counts = fs::read(COUNTS_FILE).context("the meter's plugin did not answer")?;
    fs::remove_file(COUNTS_FILE)?;
    let counts: Counts = serde_json::from_slice(&counts)?;
    ensure!(
        counts.unseen_exceptions == 0,
        "the meter does not know this kernel's exception vectors"
    );
    Ok((result, counts))
}

#[allow(unsafe_code)]
fn hint<const NUMBER: u32>() {
    // SAFETY: An unallocated hint does nothing.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("hint #{}", const NUMBER, options(nostack, preserves_flags));
    }
}
