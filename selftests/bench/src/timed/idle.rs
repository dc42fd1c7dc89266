// SPDX-License-Identifier: GPL-2.0

//! How long the CPUs are awake, from the tracepoints on either side of `WFI`.
//!
//! `/proc/stat` will not do: Debian's kernel counts an idle CPU's interrupts as idle time.

use anyhow::{ensure, Context, Result};
use std::fs;
use std::ops::Range;

const TRACING: &str = "/sys/kernel/tracing";
const SWITCH: &str = "events/power/cpu_idle/enable";
const WAKING: &str = "state=4294967295";

/// Enabling the tracepoint interrupts every CPU, so each reports its next sleep.
pub fn watch() -> Result<()> {
    // Setting the clock also empties the buffers.
    for (file, value) in [("trace_clock", "mono"), (SWITCH, "1")] {
        fs::write(format!("{TRACING}/{file}"), value)?;
    }
    Ok(())
}

/// Ends the watch.
pub fn awake_ns(cpus: u8, window: &Range<u64>) -> Result<u64> {
    fs::write(format!("{TRACING}/{SWITCH}"), "0")?;
    let mut awake = 0;
    for cpu in 0..cpus {
        let read = |file| fs::read_to_string(format!("{TRACING}/per_cpu/cpu{cpu}/{file}"));
        let is_whole = read("stats")?.contains("\noverrun: 0\n");
        ensure!(is_whole, "CPU {cpu} woke too often for ftrace's buffer");
        awake += window.end - window.start - asleep_ns(&read("trace")?, window)?;
    }
    Ok(awake)
}

fn asleep_ns(trace: &str, window: &Range<u64>) -> Result<u64> {
    let (mut asleep, mut since) = (0, None);
    for (before, fields) in trace.lines().filter_map(|l| l.split_once(": cpu_idle: ")) {
        let seconds = before.rsplit(' ').next().context("an event has no time")?;
        let microseconds: u64 = seconds.replace('.', "").parse()?;
        let time = (1000 * microseconds).clamp(window.start, window.end);
        asleep += since.map_or(0, |since| time - since);
        since = (!fields.starts_with(WAKING)).then_some(time);
    }
    Ok(asleep + since.map_or(0, |since| window.end - since))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sleep_within_the_window_counts() {
        let event = |(microseconds, state)| {
            format!("<idle>-0 [001] d..1. 1.{microseconds:06}: cpu_idle: {state} cpu_id=1\n")
        };
        let events = [(5, "state=1"), (30, WAKING), (37, "state=1")];
        let window = 1_000_010_000..1_000_110_000;
        assert_eq!(
            asleep_ns(&events.map(event).concat(), &window).unwrap(),
            93_000
        );
        assert_eq!(asleep_ns("# tracer: nop\n", &window).unwrap(), 0);
    }
}
