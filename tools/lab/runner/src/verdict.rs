// SPDX-License-Identifier: GPL-2.0

//! Finds what went wrong in the logs of a run.

use lab_protocol::GUEST_ERROR;

const VIOLATION: &str = "coresight: violation: ";

/// How the kernel begins a complaint. Most are followed by a panic, which says less.
const COMPLAINTS: [&str; 16] = [
    "BUG: ",
    "DMA-API: debugging out of memory",
    "Freezing user space processes failed ",
    "INFO: task ",
    "INFO: trying to register non-static key",
    "Internal error: ",
    "Kernel panic ",
    "Unable to handle kernel ",
    "WARNING: ",
    "[ BUG: ",
    "kernel BUG at ",
    "kmemleak: Kernel memory leak detector disabled",
    "rcu: INFO: ",
    "rust_kernel: panicked ",
    "watchdog: BUG: ",
    "watchdog: Watchdog detected ",
];

/// lockdep objects to any lock in an NMI, even one that is held with NMIs masked, and the stock
/// funnel driver takes one when perf stops an event there. lockdep reports only once in a boot.
const LOCK_IN_NMI: [&str; 3] = [
    "WARNING: inconsistent lock state",
    "inconsistent {INITIAL USE} -> {IN-NMI} usage",
    "at: funnel_disable+",
];

/// The first thing that the kernel, or the guest's init, complained of.
pub fn console_complaint(console: &str) -> Option<&str> {
    let [title, usage, place] = LOCK_IN_NMI;
    let excused = (console.contains(usage) && console.contains(place)).then_some(title);
    console.lines().map(str::trim_end).find_map(|line| {
        if let Some((_, error)) = line.split_once(GUEST_ERROR) {
            return Some(error);
        }
        let (_timestamp, message) = line.split_once("] ")?;
        let complains = COMPLAINTS.iter().any(|start| message.starts_with(start));
        (complains && Some(message) != excused).then_some(message)
    })
}

/// The model's first violation, and how many followed it.
pub fn violation(qemu_log: &str) -> Option<String> {
    let mut violations = qemu_log.lines().filter(|line| line.starts_with(VIOLATION));
    let first = violations.next()?;
    Some(match violations.count() {
        0 => first.to_owned(),
        more => format!("{first} (and {more} more)"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_named_rather_than_the_panic() {
        let console = "[    1.0] ------------[ cut here ]------------\r\n\
            [    1.1] WARNING: kernel/events/core.c:1 at perf_event_exit+0x4/0x8\r\n\
            [    1.2] Kernel panic - not syncing: kernel: panic_on_warn set ...\r\n";
        assert_eq!(
            console_complaint(console),
            Some("WARNING: kernel/events/core.c:1 at perf_event_exit+0x4/0x8")
        );
    }

    #[test]
    fn ordinary_messages_are_not_complaints() {
        let console = "[    0.0] Kernel command line: panic=-1 oops=panic\r\n\
            [    0.5] coresight_sluice: loading out-of-tree module taints kernel.\r\n\
            [    0.6] DEBUG: a message that only contains BUG: \r\n";
        assert_eq!(console_complaint(console), None);
    }

    #[test]
    fn of_lockdeps_reports_only_the_funnels_lock_in_an_nmi_is_excused() {
        let title = "[    1.0] WARNING: inconsistent lock state\r\n";
        let other_lock =
            format!("{title}[    1.1] inconsistent {{INITIAL USE}} -> {{IN-NMI}} usage.\r\n");
        let in_nmi =
            format!("{other_lock}[    1.2] (&drvdata->spinlock), at: funnel_disable+0x64\r\n");
        assert_eq!(console_complaint(&other_lock), Some(LOCK_IN_NMI[0]));
        let in_irq =
            format!("{title}[    1.1] inconsistent {{HARDIRQ-ON-W}} -> {{IN-HARDIRQ-W}}\r\n");
        assert_eq!(console_complaint(&in_nmi), None);
        assert_eq!(console_complaint(&in_irq), Some(LOCK_IN_NMI[0]));
        assert_eq!(
            console_complaint(&format!("{in_nmi}[    2.0] BUG: KASAN\r\n")),
            Some("BUG: KASAN")
        );
    }

    #[test]
    fn violations_are_counted_and_other_lines_ignored() {
        assert_eq!(violation("qemu: warning: something\n"), None);
        assert_eq!(
            violation("noise\ncoresight: violation: a\ncoresight: violation: b\n").as_deref(),
            Some("coresight: violation: a (and 1 more)")
        );
    }
}
