// SPDX-License-Identifier: GPL-2.0

//! Asks kmemleak, if the kernel has it, what the command has left behind.

use anyhow::{ensure, Context, Result};
use std::time::Duration;
use std::{fs, thread};

const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";
/// kmemleak says nothing of an object that is under five seconds old.
const OLD_ENOUGH: Duration = Duration::from_secs(6);

pub fn expect_none() -> Result<()> {
    if !fs::exists(KMEMLEAK)? {
        return Ok(());
    }
    thread::sleep(OLD_ENOUGH);
    // An object counts as leaked once two scans have found it unchanged.
    for _ in 0..2 {
        fs::write(KMEMLEAK, "scan").context("kmemleak has stopped working")?;
    }
    let report = String::from_utf8_lossy(&fs::read(KMEMLEAK)?).into_owned();
    let leaks = report.matches("unreferenced object").count();
    ensure!(
        leaks == 0,
        "kmemleak found {leaks} leaked objects\n{report}"
    );
    Ok(())
}
