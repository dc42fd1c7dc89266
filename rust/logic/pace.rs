// SPDX-License-Identifier: GPL-2.0

//! When the drain timer fires, and when a capture is due.

use super::port::Nanos;

/// The rate, in bytes per microsecond, up to which the timer alone loses nothing. It applies to
/// the sink, since all sources share one trace bus.
pub(crate) const PEAK_RATE: u64 = 2_500;

/// About the cost of a tick.
pub(crate) const MIN_PERIOD: Nanos = 5_000;

/// What the peak rate writes in the shortest period.
pub(crate) const MIN_HEADROOM: usize = (MIN_PERIOD * PEAK_RATE / 1_000) as usize;

/// The period while the sink is stuck, and each tick only looks whether it still is.
pub(crate) const RETRY_PERIOD: Nanos = 1_000_000;

/// How long the trace of a slow producer may wait in the sink.
const MAX_AGE: Nanos = 100_000_000;

/// After this many ticks at one instruction, a CPU is given time to run.
const MAX_STANDSTILL: u8 = 6;

/// The most that is added to a period for the sake of kernel code.
const MAX_RELIEF: Nanos = 1_000_000;

/// The length that a loud program's captures are kept to, since each is copied with interrupts off.
const COPY_TARGET: usize = 320 << 10;

/// The tracing time over which a loud phase is forgotten.
const LOUDNESS_MEMORY: Nanos = 16_000_000;

/// The highest recent rate of trace, in bytes per microsecond. It only ever shortens a period.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loudness(u64);

impl Default for Loudness {
    fn default() -> Self {
        Self(PEAK_RATE)
    }
}

impl Loudness {
    /// Notes a capture that took `age` to reach `len` bytes.
    pub(crate) fn hear(&mut self, len: usize, age: Nanos) {
        let forgotten = self.0.saturating_mul(age) / LOUDNESS_MEMORY;
        let rate = (len as u64).saturating_mul(1_000).checked_div(age);
        self.0 = (self.0.saturating_sub(forgotten)).max(rate.unwrap_or(0).min(PEAK_RATE));
    }

    /// Returns the time in which a capture of `fill` bytes would reach the target.
    pub(crate) fn period(self, fill: usize) -> Nanos {
        let left = COPY_TARGET.saturating_sub(fill) as u64;
        let period = left.saturating_mul(1_000).checked_div(self.0);
        period.unwrap_or(Nanos::MAX).max(MIN_PERIOD)
    }
}

/// Keeps the timer from starving its CPU.
///
/// Where the way out of the interrupt takes longer than the period, the next tick is due before the
/// interrupted code has run at all. Each such tick is late by more than the period lacks, so adding
/// that lateness to a period is enough. If the code was only spinning, it adds one interrupt
/// latency, which the ring's reserve allows for. A slow CPU is late in every standstill, unlike one
/// that had interrupts off, so no more is added than the last standstill lacked too.
///
/// That leaves the code a small share of its CPU, too small for the kernel to keep up with its own
/// interrupts. So starved kernel code gets *relief* in every period, twice as much each time, which
/// fades as the code moves on. Kernel code also waits at one instruction; its ticks are on time.
///
/// User code must not run in so long a period, so relief sends the task through a hold. The way
/// from there to user code is kernel code too, and to relieve it would hold the task again, for
/// ever. Whenever it stands still it gets an *allowance* instead: just what the period was last seen
/// to lack, and the latency.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ticker {
    due: Option<Nanos>,
    /// The delay that `due` came from.
    delay: Nanos,
    /// The instruction that the last tick interrupted.
    address: usize,
    /// How many ticks have interrupted it since.
    standstill: u8,
    /// The two greatest latenesses among them. The second counts: the greatest may be a one-off,
    /// and the least is that of a tick that the timer core ran without leaving the interrupt.
    latest: (Nanos, Nanos),
    /// The lateness that counted in the last full standstill, at whatever instruction.
    lacked: Nanos,
    relief: Nanos,
    /// The addition to a period that would have let the starved kernel code run.
    enough: Nanos,
    allowance: Nanos,
}

impl Ticker {
    /// Notes a tick, or a kick, that has interrupted the instruction at `address`.
    #[allow(clippy::disallowed_methods, reason = "the divisor is a constant")]
    pub(crate) fn tick(&mut self, now: Nanos, address: usize) {
        if address != self.address {
            let kept = if is_in_kernel(address) {
                *self
            } else {
                Self::default()
            };
            *self = Self {
                address,
                lacked: self.lacked,
                relief: kept.relief.saturating_sub(kept.relief.div_ceil(8)),
                enough: kept.enough,
                allowance: kept.allowance,
                ..Self::default()
            };
        } else if let Some(lateness) = self.due.take().and_then(|due| now.checked_sub(due)) {
            self.standstill = self.standstill.saturating_add(1);
            let (first, second) = self.latest;
            self.latest = (first.max(lateness), second.max(first.min(lateness)));
            let is_starved = self.standstill >= MAX_STANDSTILL && self.latest.1 >= self.delay / 4;
            if is_starved && is_in_kernel(address) {
                let lateness = core::mem::take(&mut self.latest).1;
                self.enough = self.addition().saturating_add(lateness).min(MAX_RELIEF);
                self.standstill = 0;
                self.relief = self.relief.saturating_mul(2).max(lateness).min(MAX_RELIEF);
            }
        }
    }

    /// Ends the relief, for a task that may be about to run user code.
    pub(crate) fn end_relief(&mut self) {
        *self = Self {
            lacked: self.lacked,
            enough: self.enough,
            allowance: self.enough,
            ..Self::default()
        };
    }

    fn addition(&self) -> Nanos {
        match self.standstill {
            0 => self.relief,
            _ => self.relief.max(self.allowance),
        }
    }

    /// Returns whether periods are too long for user code to run in.
    pub(crate) fn is_relieving(&self) -> bool {
        self.relief > 0
    }

    /// Returns the delay for a tick that is wanted after `period`.
    pub(crate) fn delay(&mut self, now: Nanos, mut period: Nanos) -> Nanos {
        if self.standstill >= MAX_STANDSTILL {
            self.standstill = 0;
            let lateness = core::mem::take(&mut self.latest).1;
            period = period.saturating_add(lateness.min(self.lacked));
            self.lacked = lateness;
        }
        period = period.saturating_add(self.addition());
        self.delay = period;
        self.due = Some(now.saturating_add(period));
        period
    }

    /// Forgets the standstill of user code, which has shown that it runs.
    pub(crate) fn note_progress(&mut self) {
        if !is_in_kernel(self.address) {
            *self = Self {
                lacked: self.lacked,
                ..Self::default()
            };
        }
    }
}

fn is_in_kernel(address: usize) -> bool {
    (address as isize) < 0
}

/// Returns the time until the next tick: the time in which the peak rate fills `headroom` bytes.
///
/// The rate seen so far cannot lengthen it, because a quiet program can turn loud between two ticks.
pub(crate) fn period(headroom: usize) -> Nanos {
    ((headroom as u64).saturating_mul(1_000) / PEAK_RATE).max(MIN_PERIOD)
}

/// Returns whether a capture of `fill` bytes that began `age` ago should become a record.
pub(crate) fn is_due(fill: usize, quantum: usize, age: Nanos) -> bool {
    fill >= quantum || (fill > 0 && age >= MAX_AGE)
}
