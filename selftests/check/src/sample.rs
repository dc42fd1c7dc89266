// SPDX-License-Identifier: GPL-2.0

//! One line of `perf script --itrace=i1i -F tid,cpu,[time,]flags,ip`.

/// The flags of an exception, and of a return from one. ETE has no packet for the return.
const EXCEPTION_FLAGS: [&str; 4] = ["int", "syscall", "iret", "sysret"];

/// One decoded instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub tid: i32,
    pub cpu: u32,
    pub time_ns: Option<u64>,
    /// Set on every instruction of the first range after a discontinuity.
    pub trace_start: bool,
    /// The same after traced kernel code, which perf skips for want of the kernel's image.
    pub follows_kernel: bool,
    pub address: u64,
}

impl Sample {
    pub fn parse(line: &str) -> Option<Self> {
        let (tid, rest) = line.split_once('[')?;
        let (cpu, rest) = rest.split_once(']')?;
        let (rest, address) = rest.trim_ascii_end().rsplit_once(' ')?;
        let (time_ns, flags) = match rest.split_once(':') {
            Some((time, flags)) => (Some(parse_time(time.trim_ascii_start())?), flags),
            None => (None, rest),
        };
        Some(Self {
            tid: tid.trim_ascii().parse().ok()?,
            cpu: cpu.parse().ok()?,
            time_ns,
            trace_start: flags.trim_ascii_start().starts_with("tr strt"),
            follows_kernel: (flags.split_ascii_whitespace())
                .any(|flag| EXCEPTION_FLAGS.contains(&flag)),
            address: u64::from_str_radix(address, 16).ok()?,
        })
    }

    pub fn is_kernel(&self) -> bool {
        self.address >> 63 == 1
    }
}

fn parse_time(time: &str) -> Option<u64> {
    let (seconds, nanoseconds) = time.split_once('.')?;
    let seconds: u64 = seconds.parse().ok()?;
    seconds
        .checked_mul(1_000_000_000)?
        .checked_add(nanoseconds.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_lines_with_and_without_times() {
        let sample = Sample {
            tid: 211,
            cpu: 3,
            time_ns: None,
            trace_start: false,
            follows_kernel: false,
            address: 0x40_2008,
        };
        assert_eq!(
            Sample::parse("    211 [003]   jcc      402008\n"),
            Some(sample)
        );
        assert_eq!(
            Sample::parse("    211 [003]  2.000000017:   tr strt      402008\n"),
            Some(Sample {
                time_ns: Some(2_000_000_017),
                trace_start: true,
                ..sample
            })
        );
        assert_eq!(Sample::parse("instruction trace error"), None);
    }

    #[test]
    fn an_exception_or_its_return_stands_for_kernel_code() {
        for flags in ["hw int", "int", "iret", "sysret"] {
            let sample = Sample::parse(&format!("211 [003]   {flags}   402008"));
            assert!(sample.unwrap().follows_kernel, "{flags}");
        }
    }
}
