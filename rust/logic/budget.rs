// SPDX-License-Identifier: GPL-2.0

//! When to switch, when to throttle, and when to look again. Every margin is in this file.
//!
//! The one rule is that **a CPU runs user code only while its own ring can take the pending bytes,
//! and all that can arrive before it next looks.** Margins are multiples of one *quantum*:
//!
//! ```text
//!  head                        watermark               limit     end of room
//!   v                              v                     v           v
//!   | at least 1 quantum ......... | at least 1 quantum  | 1 quantum |
//!     the chunk grows                it is switched        the reserve
//! ```
//!
//! The reserve takes what no timer can bound: interrupt latency and the trace of kernel code. A
//! ring with less than three quanta of room is *low*.

use super::{
    chunk::Fill,
    ring::{whole_frames, Ring, FRAME},
    time::Nanos,
};

/// The smallest ring that is accepted. Its quantum lasts a few microseconds.
pub(crate) const MIN_RING: usize = 64 << 10;

/// A larger reserve would buy nothing: this one covers 100 µs at the default rate.
const MAX_QUANTUM: usize = 256 << 10;

/// The most that is copied in one interrupt.
pub(crate) const MAX_COPY: usize = 336 << 10;

/// How long the trace of a slow producer may stay in the sink.
pub(crate) const MAX_AGE: Nanos = 100_000_000;

/// How often a sink that is stuck, or a ring that is full, is tried again.
const RETRY_PERIOD: Nanos = 1_000_000;

/// A sink, as one CPU sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    /// How full the chunk is.
    pub(crate) fill: Fill,
    /// When it began.
    pub(crate) started: Nanos,
    /// The most that it can hold.
    pub(crate) capacity: usize,
    /// The room of a CPU that it may have to be left to, while that copies the previous chunk.
    pub(crate) copier_room: Option<usize>,
    /// The most that this CPU's ring can take.
    pub(crate) room: usize,
    /// The length at which the sink would like it to end.
    pub(crate) wanted: usize,
    /// The sink has a watermark interrupt.
    pub(crate) has_watermark: bool,
    /// The length at which that will come, if this CPU can count on that.
    pub(crate) irq_at: Option<usize>,
    /// The sink needs a switch, whatever the length.
    pub(crate) must_switch: bool,
    /// Other CPUs have begun that switch, and may make it before this one next looks.
    pub(crate) may_miss_switch: bool,
    /// A switch would have to wait for a CPU that does not answer.
    pub(crate) is_blocked: bool,
    /// It is this CPU's job to look even while it is at rest. One CPU is enough for that.
    pub(crate) polls_at_rest: bool,
    /// The sink has more for this CPU to do.
    pub(crate) has_work: bool,
    /// The sink has been told that this CPU runs traced code.
    pub(crate) is_producing: bool,
}

impl Level {
    /// Returns how many bytes the chunk may have to deliver.
    pub(crate) fn pending(&self) -> usize {
        self.fill.pending(self.capacity)
    }
}

/// What sets the pace. Rates are in MB/s, which is bytes per microsecond.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    /// The most that the sink can receive.
    pub(crate) max_rate: u64,
    /// What it has been receiving.
    pub(crate) recent_rate: u64,
    /// The period that the user has chosen, if any.
    pub(crate) period: Option<Nanos>,
}

/// When to look again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    /// After this long, or trace may be lost.
    Poll(Nanos),
    /// After this long, only to deliver old trace.
    AgeOut(Nanos),
}

/// What to do about a [`Level`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Plan {
    /// The chunk should end.
    pub(crate) switch: bool,
    /// This CPU's task must add nothing to it.
    pub(crate) is_full: bool,
    /// The ring has too little room for any chunk.
    pub(crate) is_low: bool,
    /// When to look again if this CPU runs user code.
    pub(crate) next: Next,
    /// The same if it is idle, or its task is throttled.
    pub(crate) next_at_rest: Next,
}

/// Returns the unit of the margins in `ring`.
pub(crate) fn quantum(ring: &Ring) -> usize {
    (ring.size / 8).min(MAX_QUANTUM)
}

fn quanta(ring: &Ring, count: usize) -> usize {
    quantum(ring).saturating_mul(count)
}

/// Returns the least watermark.
fn shortest_chunk(ring: &Ring) -> usize {
    match ring.overwrite {
        true => snapshot_watermark(ring, 1),
        false => quantum(ring),
    }
}

/// Returns whether `room` is too little to let producers run.
pub(crate) fn is_low(ring: &Ring, room: usize) -> bool {
    room < quanta(ring, 3)
}

/// Returns whether `room` takes `pending` bytes, and the little that a source sends as it stops.
pub(crate) fn takes(ring: &Ring, room: usize, pending: usize) -> bool {
    room >= pending
        .saturating_add(quantum(ring) / 2)
        .saturating_add(FRAME)
}

/// Returns the length at which a chunk ends if it can have `space` bytes, and `wanted` is best.
pub(crate) fn watermark(ring: &Ring, space: usize, wanted: usize) -> usize {
    let wanted = whole_frames(wanted.saturating_add(FRAME - 1));
    wanted
        .min(space.saturating_sub(quanta(ring, 2)))
        .max(shortest_chunk(ring))
}

/// Returns the best length for a chunk that is copied. That of one source takes one interrupt, with
/// its overshoot. Each further source makes a switch dearer, and so the chunk longer.
pub(crate) fn copy_watermark(sources: usize) -> usize {
    sources.saturating_mul(24 << 10).saturating_add(232 << 10)
}

/// The same for a snapshot. perf drops the record that it cuts, so these are short.
pub(crate) fn snapshot_watermark(ring: &Ring, sources: usize) -> usize {
    let length = sources.saturating_mul(8 << 10).saturating_add(56 << 10);
    length.min(quantum(ring))
}

/// Returns the smallest ring that a CPU can guard if its polls are `period` apart.
pub(crate) fn ring_for(max_rate: u64, period: Nanos) -> usize {
    let between_polls = (max_rate.saturating_mul(period) / 1_000) as usize;
    (between_polls.saturating_mul(8) / 3)
        .checked_next_power_of_two()
        .unwrap_or(usize::MAX)
}

/// Returns whether `rate` is further above `max_rate` than the reserve makes up for.
pub(crate) fn outruns(rate: u64, max_rate: u64) -> bool {
    rate.saturating_sub(max_rate) > max_rate / 8
}

fn time_for(bytes: usize, rate: u64) -> Nanos {
    let time = (bytes as u64).saturating_mul(1_000).checked_div(rate);
    time.unwrap_or(Nanos::MAX)
}

/// Decides what a CPU that writes to `ring` does about `level`.
pub(crate) fn plan(ring: &Ring, level: &Level, pace: &Pace, now: Nanos) -> Plan {
    let (quantum, pending) = (quantum(ring), level.pending());
    let space = level.room.min(level.capacity);
    let safe_space = level.copier_room.unwrap_or(space).min(space);
    let limit = safe_space.saturating_sub(quantum);
    let awaits_copy = level.copier_room.is_some_and(|room| is_low(ring, room));
    let watermark = watermark(ring, space, level.wanted);
    let is_low = is_low(ring, space);
    let age = now.saturating_sub(level.started);

    let switch = level.must_switch
        || matches!(level.fill, Fill::Overflowed | Fill::Stuck)
        || pending >= watermark
        || ((pending > 0 || level.fill == Fill::Unwatched) && age >= MAX_AGE)
        // The chunk is confined to what was free when it began.
        || (is_low && level.room > level.capacity);

    let until_old = MAX_AGE.checked_sub(age).filter(|&left| left > 0);
    let until_old = until_old.unwrap_or(MAX_AGE);
    // A little past the watermark, so that one poll is enough at a steady rate.
    let aim = watermark.saturating_add(shortest_chunk(ring) / 4);
    let until_due = match switch {
        true => until_old,
        false => time_for(aim.saturating_sub(pending), pace.recent_rate).min(until_old),
    };
    // The recent rate cannot lengthen this, because a quiet program can turn loud at any time.
    // It stops falling once the ring is low: a faster timer makes no room.
    let least = quantum.min(level.capacity / 2);
    let until_limit = time_for(limit.saturating_sub(pending).max(least), pace.max_rate);

    let poll = until_due.min(until_limit);
    let has_irq = level.irq_at.is_some();
    let is_guarded = (level.irq_at).is_some_and(|at| at <= limit.saturating_sub(quantum));

    let both = |next| (next, next);
    let (next, next_at_rest) = match pace.period {
        _ if level.fill == Fill::Stuck => both(Next::Poll(pace.period.unwrap_or(RETRY_PERIOD))),
        _ if level.has_work || (switch && !level.is_blocked) => both(Next::Poll(0)),
        _ if level.fill == Fill::Unwatched => both(Next::Poll(RETRY_PERIOD)),
        // With a watermark no period may lose trace, and the interrupt guards only one CPU.
        Some(period) if level.has_watermark && !is_guarded => {
            (Next::Poll(period.min(poll)), Next::Poll(period))
        }
        Some(period) => both(Next::Poll(period)),
        None if is_guarded => both(Next::AgeOut(until_old)),
        None if has_irq || until_due == until_old || !level.polls_at_rest => {
            (Next::Poll(poll), Next::AgeOut(until_old))
        }
        None => (Next::Poll(poll), Next::Poll(until_due)),
    };
    Plan {
        switch,
        is_full: awaits_copy
            || level.may_miss_switch
            || pending > limit.saturating_sub(quantum).max(quantum),
        is_low,
        next,
        next_at_rest,
    }
}
