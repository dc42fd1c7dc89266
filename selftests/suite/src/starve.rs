// SPDX-License-Identifier: GPL-2.0

//! Makes chosen allocations of the kernel fail.
//!
//! Only those made under the driver count. perf's `rb_alloc_aux` leaks memory if its first page
//! fails, and `coresight_build_path` leaks module references, with any driver.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use crate::ktap::{note, skip_unless};
use crate::system::{self, Setting};

/// The addresses from the first to the last function whose line in kallsyms ends with `suffix`.
fn code(suffix: &str) -> Result<Range<u64>> {
    let symbols = system::read("/proc/kallsyms")?;
    let addresses = symbols.lines().filter_map(|line| {
        let (address, rest) = line.strip_suffix(suffix)?.split_once(' ')?;
        let is_code = rest.starts_with(['t', 'T']);
        u64::from_str_radix(address, 16).ok().filter(|_| is_code)
    });
    let range = addresses.clone().min().zip(addresses.max());
    let (first, last) = range.with_context(|| format!("no symbol ends with {suffix}"))?;
    Ok(first..last)
}

pub fn driver_code() -> Result<Range<u64>> {
    code("[coresight_sluice]")
}

/// Wherever the driver may be after a reload: all on its side of the kernel's image.
pub fn module_space() -> Result<Range<u64>> {
    let kernel = code(" _stext")?.start;
    Ok(match driver_code()?.start < kernel {
        true => 1 << 63..kernel,
        false => code(" _einittext")?.start..u64::MAX,
    })
}

/// Lets a task's `fail-nth` count each allocation that has one of `callers` on its stack.
pub fn allow_failures(callers: impl Fn() -> Result<Range<u64>>) -> Result<Vec<Setting>> {
    let file = |name: &str| format!("/sys/kernel/debug/{name}");
    skip_unless(
        fs::exists(file("failslab/require-start"))? && fs::exists(file("fail_page_alloc"))?,
        "needs CONFIG_FAILSLAB, CONFIG_FAIL_PAGE_ALLOC and CONFIG_FAULT_INJECTION_STACKTRACE_FILTER",
    )?;
    let callers = callers()?;
    let mut settings = vec![
        Setting::new(file("fail_page_alloc/ignore-gfp-highmem"), 0)?,
        Setting::new(file("fail_page_alloc/min-order"), 0)?,
    ];
    for allocator in ["failslab", "fail_page_alloc"] {
        for (name, value) in [
            ("ignore-gfp-wait", 0),
            ("verbose", 0),
            ("require-start", callers.start),
            ("require-end", callers.end),
        ] {
            settings.push(Setting::new(file(&format!("{allocator}/{name}")), value)?);
        }
    }
    Ok(settings)
}

/// Calls `attempt` with 1, 2 and so on, until it says that no allocation had that number.
pub fn each_allocation(mut attempt: impl FnMut(u64) -> Result<bool>) -> Result<()> {
    let mut nth = 1;
    while attempt(nth).with_context(|| format!("with allocation {nth} failing"))? {
        nth += 1;
    }
    note(format!("{} allocations failed in turn", nth - 1));
    Ok(())
}

/// Runs `action` with this thread's `nth` allocation failing. Also returns whether it got that far.
pub fn failing<R>(nth: u64, action: impl FnOnce() -> R) -> Result<(R, bool)> {
    let mut options = File::options();
    let mut knob = (options.read(true).write(true)).open("/proc/thread-self/fail-nth")?;
    knob.write_all(nth.to_string().as_bytes())?;
    let result = action();
    let mut left = [0; 16];
    knob.read_at(&mut left, 0)?;
    knob.write_all(b"0")?;
    Ok((result, left.starts_with(b"0\n")))
}
