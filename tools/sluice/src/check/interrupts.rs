// SPDX-License-Identifier: GPL-2.0

//! The counts in /proc/interrupts.

use std::ops::Sub;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interrupts {
    /// Of any kind, on one CPU.
    pub on_cpu: u64,
    /// Those of Sluice's sinks, on any CPU.
    pub of_sinks: u64,
}

impl Interrupts {
    pub fn parse(table: &str, cpu: u32) -> Self {
        let mut lines = table.lines();
        let columns: Vec<_> = lines.next().unwrap_or("").split_whitespace().collect();
        let own = columns.iter().position(|&name| name == format!("CPU{cpu}"));
        let mut total = Self::default();
        for line in lines {
            let words = line.split_whitespace().skip(1).take(columns.len());
            let counts: Vec<u64> = words.map_while(|word| word.parse().ok()).collect();
            if counts.len() == columns.len() {
                total.on_cpu += own.map_or(0, |own| counts[own]);
            }
            if line.ends_with(" sluice") {
                total.of_sinks += counts.iter().sum::<u64>();
            }
        }
        total
    }
}

impl Sub for Interrupts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            on_cpu: self.on_cpu.saturating_sub(earlier.on_cpu),
            of_sinks: self.of_sinks.saturating_sub(earlier.of_sinks),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_go_by_name_since_offline_cpus_have_none() {
        let table = "      CPU0   CPU2\n 11:  5  70  GICv3  27 Level  arch_timer\n \
                     23:  1   2  GICv3  22 Level  sluice\nIPI0:  0  400  Rescheduling\nErr:  9\n";
        let (on_cpu, of_sinks) = (472, 3);
        assert_eq!(Interrupts::parse(table, 2), Interrupts { on_cpu, of_sinks });
    }
}
