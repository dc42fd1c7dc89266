// SPDX-License-Identifier: GPL-2.0

//! Misbehaviour that a test can ask of the hardware.

use std::str::FromStr;

use crate::ConfigError;

const KNOWN: &str = "flush-delay=MICROSECONDS, flush-hang[=N], bus-error[=BYTES], \
    stop-padding=FRAMES, irq-delay=MICROSECONDS, irq-latency=NANOSECONDS, irq-lost[=N], \
    irq-stuck[=N], irq-spurious=MICROSECONDS, source-overflow=BYTES, debugger-claim[=DEVICE], \
    timestamp-period=NANOSECONDS, trbe-abort[=BYTES], trbe-abort-every=BYTES, trbe-owned[=CPU], \
    trbe-padding, idle-power-down, random=SEED, stale-level, stale-memory[=N], flush-short, \
    fifo-unreadable, no-restart-sync, dead-clock";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// Added to the time that each ETR flush takes.
    pub flush_delay_ns: u64,
    /// Every Nth ETR flush never ends.
    pub flush_hang_every: Option<u64>,
    /// An ETR write fails each time that this many bytes have been written.
    pub bus_error_after: Option<u64>,
    /// Null frames that the ETR adds at each stop, beyond what alignment needs.
    pub stop_padding_frames: u8,
    /// Added to the time that each interrupt takes to reach the GIC.
    pub irq_delay_ns: u64,
    /// Replaces the usual time that an interrupt takes.
    pub irq_latency_ns: Option<u64>,
    /// Every Nth assertion of an interrupt line never reaches the GIC.
    pub irq_lost_every: Option<u64>,
    /// An interrupt line never falls after its Nth assertion.
    pub irq_stuck_after: Option<u64>,
    /// Each interrupt line rises for a moment this often, without a cause.
    pub irq_spurious_ns: Option<u64>,
    /// After each this many bytes from a source, its trace bus stalls until it has overflowed.
    pub source_overflow_after: Option<u64>,
    /// Devices that an external debugger has claimed.
    pub debugger_claims: Vec<String>,
    /// The timestamp clock advances only this often.
    pub timestamp_period_ns: Option<u64>,
    /// One TRBE write fails, when all CPUs together have written this many bytes.
    pub trbe_abort_after: Option<u64>,
    /// A TRBE write fails each time that they have written this many.
    pub trbe_abort_every: Option<u64>,
    /// A bit for each CPU whose TRBE belongs to a higher exception level.
    pub trbe_owned: u64,
    /// A TRBE fills its last line with Ignore packets at each flush.
    pub trbe_padding: bool,
    /// The device tree offers idle states that power a CPU down, and the trace system.
    pub idle_power_down: bool,
    /// What strikes every Nth time does so at random instead, once in N on average.
    pub random_seed: Option<u64>,
    /// A sink's fill level does not move while it runs.
    pub stale_level: bool,
    /// Every Nth write of a sink never becomes visible to the CPUs.
    pub stale_memory_every: Option<u64>,
    /// A sink's last flush ends without the last of the trace.
    pub short_flush: bool,
    /// An ETR that runs as a FIFO does not leave its trace in memory.
    pub unreadable_fifo: bool,
    /// A trace unit sends a sync when it starts only if it has been programmed since it stopped.
    pub no_restart_sync: bool,
}

impl Faults {
    fn add(&mut self, name: &str, value: Option<&str>) -> Option<()> {
        let number = |default: Option<u64>| match value {
            Some(text) => text.parse::<u32>().ok().filter(|&n| n > 0).map(u64::from),
            None => default,
        };
        let from_zero = || value?.parse::<u32>().ok();
        match name {
            "flush-delay" => self.flush_delay_ns = number(None)? * 1000,
            "flush-hang" => self.flush_hang_every = Some(number(Some(1))?),
            "bus-error" => self.bus_error_after = Some(number(Some(1 << 20))?),
            "stop-padding" => self.stop_padding_frames = number(None)?.try_into().ok()?,
            "irq-delay" => self.irq_delay_ns = u64::from(from_zero()?) * 1000,
            "irq-latency" => self.irq_latency_ns = Some(from_zero()?.into()),
            "irq-lost" => self.irq_lost_every = Some(number(Some(1))?),
            "irq-stuck" => self.irq_stuck_after = Some(number(Some(1))?),
            "irq-spurious" => self.irq_spurious_ns = Some(number(None)? * 1000),
            "source-overflow" => self.source_overflow_after = Some(number(None)?),
            "random" => self.random_seed = Some(number(None)?),
            "trbe-abort-every" => self.trbe_abort_every = Some(number(None)?),
            "debugger-claim" => self.debugger_claims.push(value.unwrap_or("cti-sys").into()),
            "timestamp-period" => self.timestamp_period_ns = Some(number(None)?),
            "dead-clock" if value.is_none() => self.timestamp_period_ns = Some(u64::MAX),
            "trbe-abort" => self.trbe_abort_after = Some(number(Some(1 << 20))?),
            "trbe-owned" if value.is_none() => self.trbe_owned = u64::MAX,
            "trbe-owned" => self.trbe_owned |= 1u64.checked_shl(from_zero()?)?,
            "trbe-padding" if value.is_none() => self.trbe_padding = true,
            "idle-power-down" if value.is_none() => self.idle_power_down = true,
            "stale-level" if value.is_none() => self.stale_level = true,
            "stale-memory" => self.stale_memory_every = Some(number(Some(16))?),
            "flush-short" if value.is_none() => self.short_flush = true,
            "fifo-unreadable" if value.is_none() => self.unreadable_fifo = true,
            "no-restart-sync" if value.is_none() => self.no_restart_sync = true,
            _ => return None,
        }
        Some(())
    }

    /// The name of a fault that was asked for and needs an ETR.
    pub(crate) fn needing_etr(&self) -> Option<&'static str> {
        first_asked([
            ("flush-delay", self.flush_delay_ns > 0),
            ("flush-hang", self.flush_hang_every.is_some()),
            ("bus-error", self.bus_error_after.is_some()),
            ("stop-padding", self.stop_padding_frames > 0),
            ("fifo-unreadable", self.unreadable_fifo),
        ])
    }

    /// The name of a fault that was asked for and needs a TRBE.
    pub(crate) fn needing_trbe(&self) -> Option<&'static str> {
        first_asked([
            ("trbe-abort", self.trbe_abort_after.is_some()),
            ("trbe-abort-every", self.trbe_abort_every.is_some()),
            ("trbe-owned", self.trbe_owned != 0),
            ("trbe-padding", self.trbe_padding),
        ])
    }
}

fn first_asked<const N: usize>(faults: [(&'static str, bool); N]) -> Option<&'static str> {
    faults
        .into_iter()
        .find_map(|(name, asked)| asked.then_some(name))
}

/// Parses `NAME[=VALUE]`, any number of times, joined by `+`.
impl FromStr for Faults {
    type Err = ConfigError;

    fn from_str(specs: &str) -> Result<Self, ConfigError> {
        let mut faults = Self::default();
        for spec in specs.split_terminator('+') {
            let (name, value) = match spec.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => (spec, None),
            };
            faults.add(name, value).ok_or_else(|| {
                ConfigError(format!(
                    "bad fault '{spec}'; the faults, whose counts start at 1, are {KNOWN}"
                ))
            })?;
        }
        Ok(faults)
    }
}

/// Picks every Nth occasion, or none.
pub(crate) struct Every {
    period: Option<u64>,
    /// The state of the generator, if the intervals are random.
    random: Option<u64>,
    /// The occasions up to and including the next that is picked.
    left: u64,
}

impl Every {
    pub fn new(period: Option<u64>, faults: &Faults) -> Self {
        let mut every = Self {
            period,
            random: faults.random_seed,
            left: 0,
        };
        every.left = period.map_or(0, |period| every.interval(period));
        every
    }

    /// Counts `occasions` more, and says whether a picked one was among them.
    pub fn strikes(&mut self, mut occasions: u64) -> bool {
        let Some(period) = self.period else {
            return false;
        };
        let strikes = occasions >= self.left;
        while occasions >= self.left {
            occasions -= self.left;
            self.left = self.interval(period);
        }
        self.left -= occasions;
        strikes
    }

    fn interval(&mut self, period: u64) -> u64 {
        let Some(state) = &mut self.random else {
            return period;
        };
        // Knuth's 64-bit linear congruential generator, whose high bits are the good ones.
        *state =
            (state.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1_442_695_040_888_963_407);
        1 + (*state >> 24) % (2 * period - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(specs: &str) -> Vec<u64> {
        let mut every = Every::new(Some(10), &specs.parse().unwrap());
        (1..=10_000).filter(|_| every.strikes(1)).collect()
    }

    #[test]
    fn random_intervals_vary_and_keep_their_mean() {
        assert_eq!(picked("")[..3], [10, 20, 30]);
        let random = picked("random=1");
        assert!((900..1100).contains(&random.len()));
        assert!(random.windows(2).any(|pair| pair[1] - pair[0] == 1));
        assert_eq!(random, picked("random=1"));
        assert_ne!(random, picked("random=2"));
    }
}
