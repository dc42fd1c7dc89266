// SPDX-License-Identifier: GPL-2.0

//! Compares each record with what the sources sent, and its flags and counters with what is missing.
//!
//! It learns what happened from the hardware and the rings. Of the driver it knows only the claims.

use std::ops::Range;

use super::{
    frames,
    packet::{self, Run, IGNORE},
};
use crate::logic::{
    record::{Flags, NULL_FRAME},
    ring::FRAME,
    stats::Stats,
};

/// The packets of one source, by serial number.
#[derive(Clone, Default)]
struct Stream {
    sent: usize,
    /// Those before this were delivered or are known to be lost.
    settled: usize,
    /// Where the capture under way began.
    started: usize,
    /// Where the capture that was last stopped began.
    stopped: usize,
    kernel: Vec<Range<usize>>,
    /// Where the source was off while its task ran on, and no flag says so yet.
    breaks: Vec<usize>,
}

/// The trace of an ETR, or all that TRBEs write to one ring.
#[derive(Default)]
pub struct Ledger {
    /// Whether it comes in frames, with a stream for each CPU.
    formatted: bool,
    streams: Vec<Stream>,
    capturing: bool,
    /// The bytes of a sound capture that are neither in a ring nor counted as lost yet.
    unaccounted: Option<usize>,
    /// The hardware or a forced switch has cast doubt on the trace since the last bytes delivered.
    doubt: bool,
    /// The last capture did not fit in its ring.
    overflow: bool,
    /// Since the last bytes delivered, trace was lost, or a loss was counted.
    lost: bool,
    counted: bool,
    last_flagged: bool,
    /// Packets of user code that no decoder will see.
    pub lost_user_packets: usize,
    /// What the counters of records should read.
    pub expected: Stats,
}

impl Ledger {
    pub fn formatted(cpus: usize) -> Self {
        Self {
            formatted: true,
            streams: vec![Stream::default(); cpus],
            ..Self::default()
        }
    }

    pub fn raw() -> Self {
        Self {
            formatted: false,
            ..Self::formatted(1)
        }
    }

    /// Returns the next `count` serial numbers for the source of `cpu`.
    pub fn send(&mut self, cpu: usize, count: usize, kernel: bool) -> Range<usize> {
        let stream = &mut self.streams[if self.formatted { cpu } else { 0 }];
        let serials = stream.sent..stream.sent + count;
        stream.sent = serials.end;
        if kernel {
            stream.kernel.push(serials.clone());
        }
        serials
    }

    /// Returns whether a decoder discards all of `bytes`.
    pub fn is_filler(&self, bytes: &[u8]) -> bool {
        if self.formatted {
            bytes.chunks(FRAME).all(|frame| frame == NULL_FRAME)
        } else {
            bytes.iter().all(|&byte| byte == IGNORE)
        }
    }

    pub fn capture_started(&mut self) {
        self.capturing = true;
        for stream in &mut self.streams {
            stream.started = stream.sent;
        }
    }

    pub fn capture_stopped(&mut self) {
        self.check_bytes();
        (self.capturing, self.overflow) = (false, false);
        for stream in &mut self.streams {
            stream.stopped = stream.started;
        }
    }

    /// Notes that code runs untraced, once the source of `cpu` has sent the packets `in_fifo`.
    pub fn break_off(&mut self, cpu: usize, in_fifo: usize) {
        let stream = &mut self.streams[if self.formatted { cpu } else { 0 }];
        if stream.settled < stream.sent + in_fifo || !self.last_flagged {
            stream.breaks.push(stream.sent + in_fifo);
        }
        self.cast_doubt();
    }

    pub fn cast_doubt(&mut self) {
        self.doubt = true;
    }

    /// Notes a capture of `len` bytes, for a ring in which a record can take `room`.
    pub fn capture_retired(&mut self, len: usize, room: usize) {
        self.overflow = len + FRAME > room;
        let has_packets = (self.streams.iter()).any(|stream| stream.sent > stream.stopped);
        self.unaccounted = (has_packets && !self.doubt).then_some(len);
    }

    pub fn loss_counted(&mut self, bytes: usize) {
        assert!(
            self.doubt || self.overflow,
            "a loss counted without a cause"
        );
        self.counted = true;
        self.lost |= bytes > 0;
        self.account(bytes);
    }

    pub fn record(&mut self, bytes: &[u8], flags: Flags) {
        let trace = self.strip_trailer(bytes, flags);
        self.account(trace.len());
        if self.formatted {
            for (cpu, trace) in frames::split(trace, self.streams.len()).iter().enumerate() {
                self.settle(cpu, packet::decode(trace), flags.any(), !bytes.is_empty());
            }
        } else {
            self.settle(0, packet::decode(bytes), flags.any(), !bytes.is_empty());
        }
        if flags.any() {
            assert!(self.lost || self.doubt, "a flag without a loss");
            assert!(self.counted, "a flag without a counter");
        }
        if flags.truncated {
            assert!(self.overflow, "TRUNCATED on a ring with room");
            assert!(!bytes.is_empty(), "TRUNCATED on an empty record");
        }
        if !bytes.is_empty() {
            (self.doubt, self.lost, self.counted) = (false, false, false);
        }
        self.last_flagged = flags.any();
        self.expected.records += 1;
        self.expected.bytes += bytes.len() as u64;
        self.expected.partial_records += u64::from(flags.gap);
        self.expected.truncated_records += u64::from(flags.truncated);
    }

    /// Gives up on whatever has not been delivered. Without `can_flag`, no ring was left to say so.
    pub fn close(&mut self, can_flag: bool) {
        self.check_bytes();
        for cpu in 0..self.streams.len() {
            let Stream { settled, sent, .. } = self.streams[cpu];
            self.lose(cpu, settled..sent, !can_flag, "at the end");
            self.streams[cpu].settled = sent;
            let breaks = std::mem::take(&mut self.streams[cpu].breaks);
            assert!(breaks.is_empty() || !can_flag, "unflagged break at the end");
        }
    }

    fn strip_trailer<'a>(&self, record: &'a [u8], flags: Flags) -> &'a [u8] {
        let mut len = (record.len()).saturating_sub(if self.formatted { FRAME } else { 1 });
        if flags.any() && !self.formatted {
            // A capture that was cut has no trailer.
            len = record.len().min(self.unaccounted.unwrap_or(usize::MAX));
        }
        let (trace, trailer) = record.split_at(len);
        assert!(self.is_filler(trailer), "no filler at the end");
        trace
    }

    fn settle(&mut self, cpu: usize, run: Option<Run>, flagged: bool, has_bytes: bool) {
        let stream = &self.streams[cpu];
        let settled = stream.settled;
        let due = if self.capturing {
            stream.started
        } else {
            stream.sent
        };
        // An empty record may stand for any number of captures.
        let begun = if has_bytes { stream.stopped } else { due };
        let Run { first, synced, end } = run.unwrap_or(Run {
            first: due,
            synced: due,
            end: due,
        });
        assert!(settled <= first && end <= due, "stale or repeated trace");
        self.streams[cpu].settled = due;
        let breaks = &mut self.streams[cpu].breaks;
        breaks.retain(|&at| at > due || !flagged);
        assert!(
            breaks.iter().all(|&at| at >= due),
            "unflagged break in stream {cpu}"
        );

        self.lose(cpu, settled..begun, flagged, "in an earlier capture");
        self.lose(cpu, first..synced, flagged, "for want of a sync");
        for cut in [begun.max(settled)..first, end..due] {
            assert!(cut.is_empty() || flagged, "unflagged cut in stream {cpu}");
            self.lose(cpu, cut, flagged, "at an edge");
        }
    }

    /// Notes a loss, which either of the records beside it may flag.
    fn lose(&mut self, cpu: usize, serials: Range<usize>, flagged: bool, how: &str) {
        if serials.is_empty() {
            return;
        }
        let flagged = flagged || self.last_flagged;
        assert!(flagged, "unflagged loss {how}: {serials:?} of stream {cpu}");
        let kernel = (self.streams[cpu].kernel.iter())
            .map(|burst| (burst.start.max(serials.start)..burst.end.min(serials.end)).len());
        self.lost_user_packets += serials.len() - kernel.sum::<usize>();
        self.lost = true;
    }

    fn account(&mut self, bytes: usize) {
        if let Some(left) = &mut self.unaccounted {
            *left = left.checked_sub(bytes).expect("more bytes than captured");
        }
    }

    fn check_bytes(&mut self) {
        let left = self.unaccounted.take().unwrap_or(0);
        assert_eq!(left, 0, "bytes neither delivered nor counted as lost");
    }
}
