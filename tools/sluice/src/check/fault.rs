// SPDX-License-Identifier: GPL-2.0

//! What a recording of the walk can show to be wrong with a board.

use super::judge::Match;

/// The trials, in order. Each adds a little to what the last has shown to work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// A run that fits in one record.
    OneRecord,
    /// A run of many rings, which the timer drains.
    Timer,
    /// The same with the watermark interrupt.
    Watermark,
    /// The same on two CPUs at once.
    TwoCpus,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    NoTrace,
    Stall,
    BusError,
    SourceOverflow,
    FlushSlow,
    FlushShort,
    Coherence,
    FillLevel,
    RestartSync,
    InterruptLost,
    InterruptLate,
    InterruptStuck,
    InterruptDamages,
    FifoReadout,
    SharedSink,
}

/// What is known of one recording.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub is_etr: bool,
    pub has_stalled: bool,
    pub records: u64,
    pub bytes: u64,
    pub is_flagged: bool,
    pub bus_errors: u64,
    pub flush_timeouts: u64,
    pub sink_interrupts: u64,
    pub path: Match,
    pub overflows: u64,
    pub bad_packets: u64,
    /// Trace that a record has before its first sync.
    pub skipped_bytes: u64,
}

/// Names what is wrong, given that every earlier stage has passed.
pub fn diagnose(stage: Stage, seen: &Evidence) -> Option<Fault> {
    let is_damaged = seen.path != Match::Exact;
    Some(match stage {
        _ if seen.bus_errors > 0 => Fault::BusError,
        _ if seen.flush_timeouts > 0 => Fault::FlushSlow,
        _ if seen.has_stalled => Fault::Stall,
        Stage::OneRecord if seen.bytes == 0 => Fault::NoTrace,
        // Damaged trace can look like an Overflow packet, but then has bad packets too.
        _ if seen.overflows > seen.bad_packets && !seen.is_flagged => Fault::SourceOverflow,

        Stage::OneRecord if seen.path == Match::EndsEarly => Fault::FlushShort,
        Stage::OneRecord if is_damaged => Fault::Coherence,
        Stage::OneRecord | Stage::Timer if seen.is_flagged => Fault::FillLevel,
        Stage::Timer if is_damaged && seen.skipped_bytes > 0 => Fault::RestartSync,
        Stage::Timer if is_damaged => Fault::Coherence,

        Stage::Watermark if seen.sink_interrupts == 0 => Fault::InterruptLost,
        Stage::Watermark if seen.is_flagged => Fault::InterruptLate,
        Stage::Watermark if is_damaged && seen.is_etr => Fault::FifoReadout,
        Stage::Watermark if is_damaged => Fault::InterruptDamages,
        // One ends each record, and another may come after the timer has done that.
        Stage::Watermark if seen.sink_interrupts > 2 * seen.records => Fault::InterruptStuck,

        Stage::TwoCpus if is_damaged || seen.is_flagged => Fault::SharedSink,
        _ => return None,
    })
}

const USE_TIMER: &str =
    "write 1 to its flow/force_timer, and check the interrupt in firmware's description";
const REPORT: &str =
    "none is known: use the stock driver, and report it with sluice check --bundle";

impl Fault {
    /// The ID of its finding, the cause, and the cure.
    pub fn describe(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::NoTrace => (
                "no_trace",
                "the trace of a CPU does not reach it",
                "check that firmware allows tracing, that every device on the path is powered, and that no debugger has claimed one",
            ),
            Self::Stall => ("stall", "the traced program did not end", REPORT),
            Self::BusError => (
                "bus_error",
                "a write to memory has failed",
                "check its IOMMU and dma-ranges in firmware's description",
            ),
            Self::SourceOverflow => (
                "source_overflow",
                "the trace unit overflows even without timestamps, so the trace bus is too slow for one CPU",
                "raise the trace clock, lower the CPU's, or trace less with --filter",
            ),
            Self::FlushSlow => (
                "flush",
                "a flush takes more than the millisecond that Sluice waits",
                "check that every device on the path is powered and clocked",
            ),
            Self::FlushShort => ("flush", "a flush ends before the last trace has arrived", REPORT),
            Self::Coherence => (
                "cache_coherence",
                "the CPU reads other bytes than the sink wrote, as from a stale cache",
                "firmware must not describe the sink as coherent: see dma-coherent, or _CCA in ACPI",
            ),
            Self::FillLevel => (
                "fill_level",
                "the timer did not drain it in time: its fill level reads wrongly while it runs, or interrupts are off for long",
                "check again on an idle machine; if it stays, report it with sluice check --bundle",
            ),
            Self::RestartSync => ("restart_sync", "a trace unit that restarts sends no sync, so each record loses its start", REPORT),
            Self::InterruptLost => ("watermark_interrupt", "its watermark interrupt never comes", USE_TIMER),
            Self::InterruptLate => ("watermark_interrupt", "its watermark interrupt comes too late, or not every time", USE_TIMER),
            Self::InterruptStuck => ("watermark_interrupt", "its watermark interrupt keeps coming without a cause", USE_TIMER),
            Self::InterruptDamages => ("watermark_interrupt", "its watermark interrupt damages the trace", USE_TIMER),
            Self::FifoReadout => (
                "fifo_readout",
                "its trace cannot be read from memory in the FIFO mode that the watermark needs",
                "write 1 to its flow/force_timer",
            ),
            Self::SharedSink => ("shared_sink", "it loses trace when two CPUs send at once", REPORT),
        }
    }
}

impl Stage {
    /// The IDs of the assumptions that it tries.
    pub fn assumptions(self, is_etr: bool) -> &'static [&'static str] {
        match (self, is_etr) {
            (Self::OneRecord, _) => &["flush", "cache_coherence"],
            (Self::Timer, _) => &["fill_level", "restart_sync"],
            (Self::Watermark, true) => &["watermark_interrupt", "fifo_readout"],
            (Self::Watermark, false) => &["watermark_interrupt"],
            (Self::TwoCpus, true) => &["shared_sink"],
            (Self::TwoCpus, false) => &[],
        }
    }
}
